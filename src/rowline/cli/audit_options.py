"""What the row audit's commands share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Annotated

from typer import Option

from rowline.audit.api import Track

Where = Annotated[
    list[str] | None,
    Option("--where", metavar="COL=VALUE", help="A value that the row had at some time."),
]
RowId = Annotated[list[int] | None, Option("--row-id", metavar="N", help="The row's id.")]
Run = Annotated[str | None, Option("--run", metavar="RUN_ID", help="Only this run's commits.")]
Evidence = Annotated[
    str | None,
    Option(
        "--evidence",
        metavar="DIR",
        help="The watcher's evidence.",
        show_default="evidence in the state folder",
    ),
]


@contextmanager
def tracking(*, printing: bool = False) -> Iterator[Track]:
    """One line of progress for each pass over the commits."""
    from rowline.cli.progress import track

    with ExitStack() as stack:

        def tracked(numbers: Sequence[int]) -> Iterable[int]:
            stack.close()
            line = track(numbers, "commits", numbers.__len__, printing=printing)
            return stack.enter_context(line)

        yield tracked
