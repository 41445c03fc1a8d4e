"""What `emit` and `log` show on a terminal while a commit is slow to come."""

import os
import pty
import select
import signal
import subprocess

import pytest

from support.command import ROWLINE
from support.delta_by_hand import HandWrittenTable

HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


@pytest.mark.parametrize(("command", "words"), [("emit", b"4 of 6 events"), ("log", b"2 of 3 com")])
def test_progress_shows_and_ctrl_c_gives_the_terminal_back(tmp_path, command, words):
    table = HandWrittenTable(tmp_path / "table")
    for _ in range(2):
        table.commit([table.write([(None, None)])])
    # Nothing ever comes out of this pipe.
    table.log_file(2).unlink()
    os.mkfifo(table.log_file(2))
    screen, terminal = pty.openpty()
    options = {"stdout": subprocess.PIPE, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    child, shown = subprocess.Popen([ROWLINE, command, table.path], **options), b""
    try:
        while words not in shown:
            assert select.select([screen], [], [], 120)[0], shown
            shown += os.read(screen, 1 << 16)
        child.send_signal(signal.SIGINT)
        while SHOW_CURSOR not in shown.rpartition(HIDE_CURSOR)[2]:
            assert select.select([screen], [], [], 120)[0], shown
            shown += os.read(screen, 1 << 16)
        printed, _ = child.communicate(timeout=120)
    finally:
        child.kill()
        os.close(screen)
        os.close(terminal)
    assert child.returncode == 130 and b"Traceback" not in shown
    assert printed and words not in printed
