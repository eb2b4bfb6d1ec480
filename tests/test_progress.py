import os
import subprocess
import sys

import pytest

PROGRAM = "from simtl.progress import track\nfor n in track(range(3), '[/odd]'): print(n)"


def test_results_reach_their_file_while_a_bar_is_on_the_terminal():
    screen, terminal = pytest.importorskip("pty").openpty()
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | {"TERM": "xterm"}
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    assert result.stdout.split() == [b"0", b"1", b"2"]
    assert b"[/odd]" in os.read(screen, 4096)
