"""Settings from rowline.yml and ROWLINE_* variables, for the command and for the Python API."""

import difflib
import logging
import os
import re
from collections.abc import Callable, Collection
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from rowline._core.arguments import Options, as_list, checked_options
from rowline._core.errors import RowlineError
from rowline._core.text import did_you_mean

DEFAULT_STATE = Path(".rowline")
# The Python API cannot ask the commands for their names. A test keeps these lists equal to them.
OPTIONS = """access-file after alert-wait alias allow-root anchor artifacts as-of at base branch by
    capture capture-days changed column columns count-columns cursor cursors depth downstream
    dry-run engine evidence exclude exit-code format from head host idle-interval include instead-of
    interval keep-days key log-level mask-sql max-queue-size metrics-port namespace net no-auth
    no-lineage older-than once out page-url port query-memory query-timeout queue read-token-file
    replay-timeout row-id rule run server shard show-values since sink skip-ended state store
    summary table table-alias table-key tag timeout tls-cert tls-key to until values-token-file
    warehouse watch when where where-file write-token-file"""
COMMANDS = """alerts backup blame changes check dbt declare demo diff dlq doctor downstream drop
    emit erase flush forget forward graph impact import list locate log mcp migration-order prune
    rebuild replay report resend restore revert send serve show sql status tables tagged trace
    upstream verify watch why"""

# These are no options, and hold lists and mappings, which `rowline.rules` reads.
_STRUCTURED = ("rules", "notify")
_DEFAULT_FILE = Path("rowline.yml")
_TOKENS = ("ROWLINE_WRITE_TOKEN", "ROWLINE_READ_TOKEN", "ROWLINE_VALUES_TOKEN")
_OTHER_VARIABLES = ("ROWLINE_CONFIG", *_TOKENS)
# The test suite's switches, and what Kubernetes sets for a Service whose name starts with rowline.
_NOT_OURS = re.compile(r"ROWLINE_TEST_|.*_SERVICE_(HOST|PORT)|.*_PORT_\d+_(TCP|UDP)")
# What the audit's functions take from the settings. The range of commits is always the caller's.
_SINGLE, _REPEATED = ("state", "store", "evidence", "by", "server"), ("allow_root", "key")

Section = tuple[str, ...]
"""A command, such as ("dlq", "list"). The top of the file is ()."""
KnownNames = Callable[[Section], tuple[Collection[str], Collection[str]]]
"""Gives the options and the subcommands that a section may name."""

log = logging.getLogger("rowline")


class Setting(NamedTuple):
    value: str | list[str]
    origin: str
    """Where it was written, for error messages."""
    in_variable: bool = False

    def one(self) -> str:
        if isinstance(self.value, list):
            raise RowlineError(f"{self.origin} takes one value, not a list")
        return _at_home(self.value)

    def many(self) -> list[str]:
        values = str(self.value).split() if self.in_variable else as_list(self.value)
        return list(map(_at_home, values))


class Settings:
    """An argument wins over a variable, that over the command's section, and that over the top."""

    def __init__(
        self,
        command: str = "",
        /,
        config: Path | None = None,
        known: KnownNames = lambda _: (OPTIONS.split(), COMMANDS.split()),
        **arguments: object,
    ) -> None:
        """Never raises. Whatever cannot be used is left out, and noted in the two attributes."""
        self.problems: list[str] = []
        self.file_error: RowlineError | None = None
        self.file: Path | None = None
        self.structured: dict[str, Any] = {}
        """The YAML nodes of `rules` and `notify`."""
        self._command, self._known, self._arguments = tuple(command.split()), known, arguments
        self._in_file: dict[Section, Setting] = {}
        self._in_variables: dict[str, Setting] = {}
        try:
            self._read_file(config or os.environ.get("ROWLINE_CONFIG"))
        except RowlineError as error:
            self.file_error = error
        self._read_variables()

    def of_command(self, command: str, /, **arguments: object) -> Self:
        """The same file and variables, as they hold for another command."""
        other = copy(self)
        other._command, other._arguments = (command,), arguments
        return other

    def checked(self) -> Self:
        """Raise if the file cannot be read. A bad name is only logged, so that programs go on."""
        if self.file_error:
            raise self.file_error
        for problem in self.problems:
            log.warning("rowline: %s", problem)
        return self

    def find(self, name: str, section: Section) -> Setting | None:
        name = name.replace("_", "-")
        above = (self._in_file.get((*section[:n], name)) for n in range(len(section), -1, -1))
        return self._in_variables.get(name) or next(filter(None, above), None)

    def value(self, name: str) -> Any:
        if (given := self._arguments.get(name)) not in (None, ""):
            return given
        setting = self.find(name, self._command)
        return setting and setting.one()

    def is_on(self, name: str) -> bool:
        return str(self.value(name) or "0").lower() not in ("0", "false", "f", "no", "n", "off")

    def values(self, name: str) -> list[str]:
        setting = self.find(name, self._command)
        return as_list(cast(Any, self._arguments.get(name))) or (setting.many() if setting else [])

    def _read_variables(self) -> None:
        names = {f"ROWLINE_{name.upper().replace('-', '_')}": name for name in self._known(())[0]}
        for variable, value in os.environ.items():
            from_kubernetes = variable.endswith("_PORT") and value.startswith("tcp://")
            if from_kubernetes or not variable.startswith("ROWLINE_"):
                continue
            if variable not in names and not _is_allowed(variable):
                self.problems.append(_unknown(variable, [*names, *_OTHER_VARIABLES]))
            elif variable in names and value:
                self._in_variables[names[variable]] = Setting(value, variable, in_variable=True)

    def _read_file(self, named: str | Path | None) -> None:
        if named or _DEFAULT_FILE.exists():
            from rowline._core.yaml_files import read_yaml

            self.file = path = Path(named or _DEFAULT_FILE)
            if (document := read_yaml(path)) is not None:
                self._read_section((), document, path)
        elif (misnamed := _DEFAULT_FILE.with_suffix(".yaml")).exists():
            self.problems.append(
                f"{misnamed} is not read; rename it to rowline.yml, or use --config"
            )

    def _read_section(self, section: Section, node: Any, path: Path) -> None:
        if _is_empty(node):
            return
        if node.id != "mapping" or any(key.id != "scalar" for key, _ in node.value):
            line = node.start_mark.line + 1
            raise RowlineError(f"{path}, line {line}: write settings as NAME: VALUE")
        (options, commands), seen = self._known(section), set()
        for key, value in node.value:
            name, where = key.value.replace("_", "-"), f"{path}, line {key.start_mark.line + 1}"
            if name in seen:
                self.problems.append(f"{where}: {name} is set twice")
            seen.add(name)
            if name in _STRUCTURED and section:
                self.problems.append(f"{where}: {name} belongs at the top of the file")
            elif name in _STRUCTURED:
                self.structured |= {} if _is_empty(value) else {name: value}
            elif name in commands and (value.id == "mapping" or name not in options):
                self._read_section((*section, name), value, path)
            elif name not in options:
                self.problems.append(
                    f"{where}: {_unknown(name, [*options, *commands, *_STRUCTURED])}"
                )
            elif not _is_empty(value):
                origin = f"{where}: {name}"
                self._in_file[*section, name] = Setting(_text(value, origin), origin)


def with_settings(command: str, options: Options, accepted: type) -> Options:
    """A function's keyword arguments, with those that were left out taken from the settings."""
    checked_options(options, accepted)
    settings = Settings(command).checked()
    found = {name: settings.value(name) for name in _SINGLE}
    found |= {name: settings.values(name) for name in _REPEATED}
    return cast(Options, found | {k: v for k, v in options.items() if v is not None})


def _unknown(name: str, known: Collection[str]) -> str:
    return "; ".join(filter(None, (f"unknown setting {name!r}", did_you_mean(name, known))))


def _is_allowed(variable: str) -> bool:
    """Users may name their own secrets ROWLINE_..._TOKEN, unless that looks like a typo of ours."""
    is_secret = variable.endswith(("_TOKEN", "_PASSWORD"))
    own = is_secret and not difflib.get_close_matches(variable, _TOKENS, cutoff=0.92)
    return own or variable in _OTHER_VARIABLES or bool(_NOT_OURS.match(variable))


def _is_empty(node: Any) -> bool:
    return bool(node.tag.endswith(":null") or (node.tag.endswith(":str") and not node.value))


def _text(node: Any, origin: str) -> str | list[str]:
    if node.id == "scalar":
        return str(node.value)
    if node.id == "sequence" and all(item.id == "scalar" for item in node.value):
        return [item.value for item in node.value]
    raise RowlineError(f"{origin} must be a value or a list of values; quote one that ends in ':'")


def _at_home(value: str) -> str:
    """Expand `~/`, as a shell would have done on the command line."""
    return os.path.expanduser(value) if value.startswith("~/") else value
