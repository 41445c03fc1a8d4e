"""The commands that read tables."""

import typer


def register(app: typer.Typer) -> None:
    """Add this module's commands."""
