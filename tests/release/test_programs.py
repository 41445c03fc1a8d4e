"""A program for each release, in programs/, prints what that release itself printed."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.command import LAKE
from support.processes import environment

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_an_earlier_releases_program_still_works(program, tmp_path):
    options = {"cwd": tmp_path, "env": environment(), "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, program, LAKE], **options)
    assert done.returncode == 0, done.stderr
    assert done.stdout == program.with_suffix(".txt").read_text()
