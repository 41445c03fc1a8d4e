"""A function's cost once its imports are done and its files are in the page cache."""

from functools import partial

from benchmarks._measure import function, medians, timed


def warm(call, *arguments, repeats=3):
    """The median of some calls in a new process, after one that does not count."""
    return function(_repeat, partial(call, *arguments), repeats).answer


def _repeat(call, repeats):
    call()
    return medians(partial(timed, call), repeats=repeats)[0]
