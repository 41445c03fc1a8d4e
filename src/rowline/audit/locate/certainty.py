"""How sure it is that a row with some key is the person's."""

from collections.abc import Iterable, Mapping
from enum import IntEnum, auto
from typing import NamedTuple


class Basis(IntEnum):
    """The surest comes first."""

    GIVEN = auto()
    TAGGED = auto()
    """Only the person has the value in its source, though another may have had it."""
    GUESSED = auto()


class Certainty(NamedTuple):
    basis: Basis
    reason: str = ""

    def unless(self, uncertain_reason: str | None) -> "Certainty":
        return Certainty(Basis.GUESSED, uncertain_reason) if uncertain_reason else self


Certainties = Mapping[tuple[str, ...], Certainty]
"""By the columns of each key."""


def unsure(keys: Certainties) -> dict[tuple[str, ...], str]:
    """The keys that may match somebody else's rows, each with the reason.

    A guessed key always may. A tagged value counts only if the table also has the given key.
    """
    best = min((each.basis for each in keys.values()), default=Basis.GIVEN)
    return {names: x.reason for names, x in keys.items() if x.basis > min(best, Basis.TAGGED)}


def warnings(table: str, keys: Certainties) -> Iterable[str]:
    relied_on = (keys[names] for names in sorted(keys.keys() - unsure(keys).keys()))
    return (f"Note that in {table}, {each.reason}." for each in relied_on if each.reason)
