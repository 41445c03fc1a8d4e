"""The base class of questions, and the parts of an answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from msgspec import Meta, Struct, structs

from rowline._core.arguments import Progress

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline._core.settings import Settings
    from rowline.audit.stream import RecordStream


class Setup(NamedTuple):
    """Where the answer is worked out. None of it travels to a server."""

    options: Mapping[str, Any]
    """`state`, `store`, `evidence` and `allow_root`."""
    progress: Progress = iter
    settings: Settings | None = None
    is_guest: bool = False
    """Whether the question came to a server."""


class Ending(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """What is known once all the records have been given."""

    gaps: list[str] = []
    """Why a part of the answer is not known."""
    notices: list[str] = []
    lines: list[str] = []
    """For people."""
    position: str | None = None
    """Where a change feed goes on."""
    next: int | None = None
    warnings: list[str] = []
    error: str | None = None


class Answer(NamedTuple):
    records: RecordStream
    ending: Callable[[], Ending] = Ending
    """Call it after the records have been read."""
    lines: tuple[str, ...] = ()
    """For people, before the records."""


class Question(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    needs_values: ClassVar[bool] = True

    limit: (
        Annotated[int, Meta(ge=0, le=1 << 40, description="The most records to give.")] | None
    ) = None
    offset: Annotated[int, Meta(ge=0, le=1 << 40, description="The `next` of the page before.")] = 0

    def answer(self, setup: Setup) -> AbstractContextManager[Answer]:
        raise NotImplementedError

    def options(self, setup: Setup) -> Any:
        """Its fields are named as the options of the audit's functions are."""
        return {**setup.options, **structs.asdict(self)}

    @contextmanager
    def page(self, setup: Setup) -> Iterator[Answer]:
        """The answer within `offset` and `limit`."""
        following = None

        def within(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
            nonlocal following
            start, end = 0, self.offset + (1 << 62 if self.limit is None else self.limit)
            for table in tables if self.limit != 0 else ():
                yield table.slice(0, max(0, end - start)).slice(max(0, self.offset - start))
                if (start := start + len(table)) > end:
                    following = end
                    return

        def ending() -> Ending:
            own = whole.ending()
            position = own.position if following is None and self.limit != 0 else None
            return structs.replace(own, next=following, position=position)

        with self.answer(setup) as whole:
            tables = within(iter(whole.records.tables))
            yield Answer(whole.records._replace(tables=tables), ending, whole.lines)
