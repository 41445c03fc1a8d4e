"""Run benchmarks, and end with the table for docs/speed.md.

A benchmark is a module here with `run(full)`. A name that starts with `_` is a helper.
"""

import argparse
import ast
import importlib
import os
import sys
import time
import traceback
from pathlib import Path

from benchmarks import _report


def summaries():
    """By name, without the time that importing them all would take."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_text())
        if any(getattr(statement, "name", "") == "run" for statement in module.body):
            found[path.stem] = ast.get_docstring(module).partition("\n")[0]
    return found


def main():
    known = summaries()
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__.partition("\n")[0],
        epilog="\n".join(f"{name:<20}{summary}" for name, summary in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--full", action="store_true", help="add the largest sizes")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in known]:
        parser.error(f"no benchmark is named {unknown[0]}; there are {', '.join(known)}")
    load, failed = os.getloadavg()[0], []
    for name in given.names or known:
        print(f"{name}: {known[name]}", flush=True)
        began, rows = time.monotonic(), len(_report.ROWS)
        try:
            importlib.import_module(f"benchmarks.{name}").run(given.full)
        except Exception:
            traceback.print_exc()
            # A figure whose check failed is no result.
            del _report.ROWS[rows:]
            failed.append(name)
        print(f"  took {time.monotonic() - began:.0f} s", flush=True)
    print(f"\n{_report.hardware()}; load average {load:.1f} at the start.\n\n{_report.markdown()}")
    sys.exit(f"\nfailed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
