import csv
from dataclasses import replace

import pytest
import yaml
from safetensors.torch import load_file

from simtl.manifest import read_manifest, write_manifest

LABEL = "Name_Place_task6_1"


@pytest.fixture
def clips(toy_manifest):
    """As in DCASE's test set, they have no captions."""
    return [replace(c, captions=()) for c in read_manifest(toy_manifest) if c.split == "test"]


@pytest.fixture
def submit(cli, toy_model, tmp_path):
    def run(clips, *options):
        write_manifest(clips, tmp_path / "m.csv")
        return cli(
            "submit", "--model", toy_model, tmp_path / "m.csv", "-o", tmp_path / LABEL, *options
        )

    return run


def test_a_submission_has_every_clip_and_the_counts(submit, clips, toy_model, tmp_path):
    result = submit(clips)
    assert result.status == 0, result.err
    output, meta = (tmp_path / LABEL / f"{LABEL}.{end}" for end in ("output.csv", "meta.yaml"))
    header, *rows = csv.reader(output.read_text().splitlines())
    assert header == ["file_name", "caption_predicted"]
    assert [name for name, _ in rows] == [clip.path.name for clip in clips]
    assert "hums" in rows[0][1]

    metadata = yaml.safe_load(meta.read_text())
    counts = metadata["system"]["complexity"]
    weights = load_file(toy_model / "model.safetensors")
    learned = sum(w.numel() for n, w in weights.items() if not n.endswith(("centre", "spread")))
    assert (metadata["submission"]["label"], counts["learnable_parameters"]) == (LABEL, learned)
    assert 7e6 < counts["frozen_parameters"] < 8.3e6  # Whisper tiny's encoder

    meta.write_text("filled in")
    assert "--overwrite" in submit(clips).err
    assert meta.read_text() == "filled in"


@pytest.mark.parametrize("content", [None, "not audio"])
def test_a_submission_that_would_lack_a_clip_is_refused(submit, clips, tmp_path, content):
    if content:
        (tmp_path / "bad.wav").write_text(content)
    result = submit([*clips, replace(clips[0], path=tmp_path / "bad.wav")])
    assert (result.status, (tmp_path / LABEL).exists()) == (1, False)
    assert "needs all 7 clips" in result.err
    assert "bad.wav" in result.err


def test_two_clips_of_one_name_are_refused(submit, clips, tmp_path):
    result = submit([*clips, replace(clips[0], path=tmp_path / clips[0].path.name)])
    assert "several clips called low0.wav" in result.err
