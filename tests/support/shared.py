"""The public test data, which lies beside the checkout and not in it."""

from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def corpus(name, folder="corpus"):
    """The path of a corpus file or folder. Skips the test where the corpus is missing."""
    path = REPOSITORY.parent / "shared" / folder / name
    if not path.exists():
        pytest.skip(f"needs the public test data in ../shared/{folder}/{name}")
    return path
