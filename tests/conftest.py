import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or write the user's own cache."""
    os.environ["SIMTL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real recordings and captions in ../shared")
    return SHARED


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # tests compare in fp32
    return request.param


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run `simtl ARGS...` in this process."""
    from simtl.cli.app import main

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["simtl", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def toy_manifest(tmp_path_factory):
    from tests import toy

    return toy.write_task(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_model(toy_manifest, tmp_path_factory):
    """The folder of a model that tells the toy task's three sounds apart."""
    from simtl.training import train
    from tests import toy

    out = tmp_path_factory.mktemp("run")
    return train(toy.settings(toy_manifest, out, "train.epochs=25", "score_test=false")).model
