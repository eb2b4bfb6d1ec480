import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests


@dataclass
class Served:
    url: str
    scratch: Path  # the server's temporary and working folder


@pytest.fixture(scope="package")
def served(toy_model, tmp_path_factory):
    """`simtl serve`, in an environment that would make a plain Gradio app serve too much."""
    pytest.importorskip("gradio", reason="needs the extra web")
    scratch = tmp_path_factory.mktemp("server")
    careless = {"GRADIO_ALLOWED_PATHS": str(scratch)}
    command = [sys.executable, "-m", "simtl", "serve", "--model", toy_model, "--port=0"]
    with subprocess.Popen(
        [*command, "--max-megabytes=1", "--max-minutes=1"],
        env=os.environ | careless | {"TMPDIR": str(scratch)},
        cwd=scratch,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            url = server.stdout.readline().strip()
            requests.get(url, timeout=120).raise_for_status()
            yield Served(url, scratch)
        finally:
            server.terminate()
    assert not list(scratch.glob("simtl-*")), "uploads outlived the server"
