"""What dbt does, and where it finds its project, given its command line."""

import os
from collections.abc import Sequence
from pathlib import Path

PROJECT_FILE = "dbt_project.yml"
BUILDING = ("build", "run", "seed", "snapshot", "test")
_OTHER_COMMANDS = (
    *("clean", "clone", "compile", "debug", "deps", "docs", "init", "list", "ls", "parse"),
    *("run-operation", "show", "source"),
)


def builds(arguments: Sequence[str]) -> bool:
    """Options can come before the command, and `test` is also a value of many that follow it."""
    reported = (*BUILDING, "retry")
    command = next((each for each in arguments if each in (*reported, *_OTHER_COMMANDS)), None)
    return command in reported and not {"-h", "--help"} & {*arguments}


def option(arguments: Sequence[str], name: str) -> str | None:
    """As dbt reads `--name`: its last use, else DBT_ENGINE_NAME, else DBT_NAME."""
    flag, variable = f"--{name}", name.upper().replace("-", "_")
    value = os.environ.get(f"DBT_ENGINE_{variable}") or os.environ.get(f"DBT_{variable}")
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before == flag:
            value = argument
        elif argument.startswith(f"{flag}="):
            value = argument.partition("=")[2]
    return value or None


def project_folder(arguments: Sequence[str] = ()) -> Path:
    if named := option(arguments, "project-dir"):
        return Path(named)
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if (each / PROJECT_FILE).exists()), here)


def profiles_folder() -> Path:
    if named := option((), "profiles-dir"):
        return Path(named)
    return Path.cwd() if Path("profiles.yml").exists() else Path.home() / ".dbt"
