import csv
import json
import re
import shutil
from dataclasses import replace

import pytest
import yaml
from safetensors.torch import load_file

from simtl.audio import write_audio
from simtl.manifest import read_manifest, write_manifest
from tests import toy

LABEL = "Name_Place_task6_1"


@pytest.fixture
def clips(toy_manifest):
    """As in DCASE's test set, they have no captions."""
    return [replace(c, captions=()) for c in read_manifest(toy_manifest) if c.split == "test"]


@pytest.fixture
def submit(cli, toy_model, tmp_path):
    def run(clips, *options, model=toy_model):
        write_manifest(clips, tmp_path / "m.csv")
        return cli("submit", "--model", model, tmp_path / "m.csv", "-o", tmp_path / LABEL, *options)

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

    assert "no captioning task since 2024" in result.err
    assert meta.read_text().startswith("# This is the format of 2024.")

    meta.write_text("filled in")
    assert "--overwrite" in submit(clips).err
    assert meta.read_text() == "filled in"


def test_macs_are_for_the_baselines_clip_or_its_length(submit, clips, tmp_path):
    def in_the_encoder(clips):
        assert "Santa Motor.wav" in submit(clips, "--overwrite").out
        text = (tmp_path / LABEL / f"{LABEL}.meta.yaml").read_text()
        return re.search(r"([\d,]+) in the encoder", text)[1]

    santa = replace(clips[0], path=tmp_path / "Santa Motor.wav")
    write_audio(santa.path, toy.sound("low", seconds=21.165), toy.RATE)
    assert in_the_encoder(clips[:1]) == in_the_encoder([clips[0], santa])


@pytest.mark.parametrize(
    ("scst", "bart", "expected"),
    [
        (0, None, ("supervised", "learned")),
        (2, "facebook/bart-base", ("reinforcement learning", "BART")),
        (None, None, (None, "learned")),  # a model without its run
    ],
)
def test_the_description_is_true_or_null(submit, clips, toy_model, tmp_path, scst, bart, expected):
    model = shutil.copytree(toy_model, tmp_path / "run" / "model")
    config = json.loads((model / "config.json").read_text())
    config["vocabulary"]["bart"] = bart
    (model / "config.json").write_text(json.dumps(config))
    if scst is not None:
        model.with_name("run.json").write_text(json.dumps({"settings": {"scst": {"epochs": scst}}}))
    submit(clips[:1], model=model)
    system = yaml.safe_load((tmp_path / LABEL / f"{LABEL}.meta.yaml").read_text())["system"]
    description = system["description"]
    assert (description["learning_scheme"], description["word_embeddings"]) == expected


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
