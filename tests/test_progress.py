import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from simtl.progress import track

PROGRAM = "from simtl.progress import track\nfor n in track(range(3), '[/odd]'): print(n)"


def test_results_reach_their_file_while_a_bar_is_on_the_terminal():
    screen, terminal = pytest.importorskip("pty").openpty()
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | {"TERM": "xterm"}
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    assert result.stdout.split() == [b"0", b"1", b"2"]
    assert b"[/odd]" in os.read(screen, 4096)


def test_a_log_file_gets_a_line_every_half_minute(monkeypatch, capsys):
    clock = iter(range(0, 1000, 10))
    monkeypatch.setattr("simtl.progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert list(track(range(7), "Training")) == list(range(7))
    assert capsys.readouterr().err.splitlines() == [
        "Training: 3 of 7, about 0:00:40 left",
        "Training: 6 of 7, about 0:00:10 left",
    ]
