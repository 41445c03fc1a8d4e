"""Records on stdout, as a table or as JSON Lines, and notices on stderr."""

import json
import os
import stat
import sys
from collections.abc import Iterable, Mapping

from rowline._core.errors import RowlineError
from rowline._core.text import printable
from rowline.cli.options import Format


def print_notice(text: str) -> None:
    print(f"rowline: {printable(text)}", file=sys.stderr)


def print_records(records: Iterable[Mapping[str, object]], form: Format, *, empty: str) -> None:
    if form is Format.jsonl:
        for record in records:
            print(json.dumps(record))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for record in records:
        if not table.columns:
            for name, value in record.items():
                table.add_column(
                    name, justify="right" if isinstance(value, int) else "left", overflow="fold"
                )
        table.add_row(*(Text("" if v is None else printable(str(v))) for v in record.values()))
    if table.columns:
        Console(width=None if sys.stdout.isatty() else 1000).print(table)
    else:
        print(empty, file=sys.stderr)


def write_lines(lines: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(line + b"\n" for line in lines)
    sys.stdout.buffer.flush()


def write_json(values: Iterable[object]) -> None:
    import msgspec

    write_lines(map(msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode, values))


def refuse_terminal(format: str) -> None:
    name = {"parquet": "Parquet", "html": "HTML"}.get(format)
    if name and sys.stdout.isatty():
        raise RowlineError(f"{name} is not for a terminal; add > FILE.{format}")


def sync_output() -> None:
    """Return once stdout has all that was written to it, and a file has it on disk."""
    sys.stdout.flush()
    if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        os.fsync(sys.stdout.fileno())
