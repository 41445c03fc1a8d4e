"""Lets a process that answers for somebody else open only the tables that they may read."""

from collections.abc import Callable

_checks: list[Callable[[str], None]] = []


def guard_with(check: Callable[[str], None]) -> None:
    """For the rest of the process's life. The check gets a table's folder, and raises to refuse."""
    _checks.append(check)


def require_permission(root: str) -> None:
    for check in _checks:
        check(root)
