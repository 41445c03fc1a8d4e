"""The commands and the Python in the docs, and the examples in the help, do work.

Each page's commands run in order, on a copy of the example lake and against a local endpoint.
Those that need more than that are parsed here, and run for real by their own part's tests.
The output shown under a `$` line must be the real one, where `…` stands for the rest of a word.
"""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
import typer.main

from rowline.cli import app
from support.command import LAKE, ROWLINE
from support.endpoint import Endpoint, wait_until
from support.processes import Server, environment, records
from support.shared import REPOSITORY
from support.system_tables import TABLE_ROWS, as_csv

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
ROOT = typer.main.get_command(app)

_NEEDS_MORE = re.compile(
    r"kafka:|unity|prod\.|rowline (dbt|flush|dlq (show|drop))|lake/delta|--engine|--host"
    r"|monday|\./orders|https://|demo --port"
    r"|check \./lake|SELECT job_name, operation"
)
_COMMAND = re.compile(r"^(?:    |\$ )((?:[A-Z_]+=(?:'.*'|\S+) )*rowline [a-z-].*)", re.MULTILINE)


def commands(page):
    return _COMMAND.findall(re.sub(r" \\\n +", " ", page.read_text()))


def parse(line):
    for part in (each for each in line.split(" | ") if "rowline " in each):
        words = shlex.split(part.removesuffix(" &").partition(" > ")[0], comments=True)
        command, words = ROOT, words[words.index("rowline") + 1 :]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def leaves(command):
    children = getattr(command, "commands", {}).values()
    return [leaf for child in children for leaf in leaves(child)] or [command]


@pytest.mark.parametrize("command", leaves(ROOT), ids=lambda command: command.name)
def test_each_commands_help_has_an_example_that_parses(command):
    [example, *_] = re.findall(r"Examples?: +(rowline .*)", f"{command.help}\n{command.epilog}")
    assert f" {command.name}" in example
    parse(example)


def in_shell(line, folder):
    """A command that goes on is stopped once it has started."""
    variables = environment({"PATH": f"{ROWLINE.rpartition('/')[0]}:/usr/bin:/bin"})
    goes_on = re.search(r"rowline (serve|forward|watch)", line) and "--once" not in line
    if goes_on:
        line = line.replace("rowline serve", "rowline serve --port 0")
        line = line.replace("rowline watch", "rowline watch --metrics-port 0")
        line = line.replace("rowline ", "exec rowline ", 1)
    options = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "text": True}
    with (
        (log := folder / "stderr.log").open("w") as errors,
        subprocess.Popen(["bash", "-o", "pipefail", "-c", line], stderr=errors, **options) as child,
    ):
        try:
            if goes_on:
                wait_until(lambda: "listening" in log.read_text() or child.poll() is not None, line)
                child.send_signal(signal.SIGTERM)
            output = child.communicate(timeout=120)[0]
        finally:
            child.kill()
    found_something = "rowline locate" in line and "Found in" in log.read_text()
    assert child.returncode == int(found_something), f"{line}\n{output}\n{log.read_text()}"
    return output + log.read_text()


def serving(line, folder):
    """`rowline serve ... &` on a free port, with the default store that `Server` switches off."""
    return Server("--store", "sqlite:.rowline/store.db", *shlex.split(line)[2:-1], cwd=folder)


def is_as_shown(output, shown):
    pattern = re.escape(shown).replace("…", r"\S+")
    return re.fullmatch(pattern, re.sub(r" +$", "", output, flags=re.MULTILINE))


@pytest.fixture
def folder(tmp_path):
    for place in ("examples/lake", "lake"):
        shutil.copytree(LAKE, tmp_path / place)
    (tmp_path / "table_lineage.csv").write_text(as_csv(TABLE_ROWS))
    return tmp_path


@pytest.mark.parametrize("page", [each for each in PAGES if commands(each)], ids=lambda p: p.name)
def test_the_commands_run(page, folder, outside_programs):
    text = page.read_text()
    with Endpoint() as endpoint, ExitStack() as running:
        collector = endpoint.url
        for line in commands(page):
            parse(line)
            if _NEEDS_MORE.search(line):
                continue
            local = line.replace("http://localhost:5000", endpoint.url)
            local = local.replace("http://localhost:5050", collector)
            if line.endswith(" &"):
                collector = running.enter_context(serving(local, folder)).url
                continue
            if line == "rowline status":
                wait_until(lambda: not any(e["lag"] for e in records("status", cwd=folder)), line)
                running.close()
            output = in_shell(re.sub(r"s3://lake(/warehouse)?", "lake", local), folder)
            if shown := re.search(rf"^\$ {re.escape(line)}\n(.*?)^(\$|```)", text, re.M | re.S):
                assert is_as_shown(output, shown[1]), output


def test_the_python_on_the_example_lake_runs(folder):
    blocks = [
        b for page in PAGES for b in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    ]
    for block in blocks:
        compile(block, "docs", "exec")
    runnable = [block for block in blocks if "examples/lake" in block]
    assert runnable
    subprocess.run([sys.executable, "-c", "\n".join(runnable)], cwd=folder, check=True)


def test_every_link_leads_somewhere():
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)
    listed = set(re.findall(r"docs/(\w+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
