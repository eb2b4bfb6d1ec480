import pytest

from simtl.audio import read_audio
from simtl.manifest import read_manifest


@pytest.fixture(scope="session")
def esc(shared):
    """(clip, samples at 16 kHz) for fold 3 of ESC-10: 8 clips of each of 10 classes."""
    clips = [clip for clip in read_manifest(shared / "data/esc10.csv") if clip.fold == "3"]
    return [(clip, read_audio(clip.path, 16_000)) for clip in clips]


@pytest.fixture(autouse=True)
def reports_go_to_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
