import json
import os
import shutil
from dataclasses import replace

import pytest
import torch

from simtl import Captioner, SimtlError
from simtl.audio import write_audio
from simtl.encoders import resample_steps
from tests import toy
from tests.recordings import recording


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    write_audio(tmp_path / "in" / "deep" / "story.wav", recording(), toy.RATE)
    write_audio(tmp_path / "in" / "noise.wav", toy.sound("noise", 77), toy.RATE)
    write_audio(tmp_path / "in" / "silent.wav", recording([(None, 2)]), toy.RATE)
    return tmp_path / "in"


@pytest.fixture
def heard(captioner, monkeypatch):
    """One entry for each window that goes through the audio encoder."""
    calls, hear = [], captioner.encoder.encode
    monkeypatch.setattr(captioner.encoder, "encode", lambda s, _: calls.append(len(s)) or hear(s))
    return calls


def with_text_encoder(captioner, record):
    checkpoint = replace(
        captioner.checkpoint, config=replace(captioner.config, text_encoder=record)
    )
    return Captioner(checkpoint, captioner.encoder)


def test_a_query_finds_its_file_and_its_moment(captioner, folder):
    best = [captioner.search(folder, captions[0])[0] for captions in toy.CAPTIONS.values()]
    assert [(match.path.name, match.start, match.end) for match in best] == [
        ("story.wav", 2, 4),
        ("story.wav", 7, 8),
        ("noise.wav", 0, 1),
    ]
    counts = [len(captioner.search(folder, "a hum", *limits)) for limits in [(), (9, 5), (1, 5)]]
    assert counts == [2, 3, 1]


def test_a_second_query_encodes_only_what_has_changed(captioner, folder, heard):
    first = captioner.search(folder, "loud static is hissing")
    assert captioner.search(folder, "loud static is hissing") == first
    assert len(heard) == 3
    before = (folder / "noise.wav").stat()
    write_audio(folder / "noise.wav", toy.sound("high", 78), toy.RATE)
    os.utime(folder / "noise.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert captioner.search(folder, "loud static is hissing")[0].score < first[0].score
    assert len(heard) == 4


def test_a_damaged_index_is_made_again(captioner, folder, tmp_path):
    first = captioner.search(folder, "loud static is hissing")
    for entry in (tmp_path / "cache" / "search").glob("*/*.pack"):
        entry.write_bytes(b"\x7f" * 40 + entry.read_bytes()[40:])
    assert captioner.search(folder, "loud static is hissing") == first


def test_embeddings_are_the_states_that_training_contrasts(captioner):
    samples = toy.sound("low").astype("float32")
    frames = captioner.encoder.encode(samples).values
    [tokens] = captioner.text_encoder.encode(["something hums deep and low"])
    audio, text = (resample_steps(x, captioner.config.model.steps)[None] for x in (frames, tokens))
    out = captioner.model(audio, torch.zeros(1, 1, dtype=torch.long), text)
    states = torch.cat([out.audio_state, out.text_state])
    ours = [
        captioner.embed_audio(samples, toy.RATE),
        captioner.embed_text("Something HUMS, deep and low."),
    ]
    torch.testing.assert_close(torch.stack(ours), torch.nn.functional.normalize(states))
    assert captioner.embed_text(["a", "b c"]).shape == (2, 32)
    assert captioner.embed_audio([]).shape == (0, 32)


def test_a_model_without_its_text_encoder_captions_but_says_it_cannot_search(captioner, folder):
    record = captioner.config.text_encoder
    for other, message in [
        (None, "no text branch, so it cannot search"),
        (replace(record, fingerprint="other"), "trained on other"),
        (replace(record, name=str(folder / "moved")), "give --text-encoder"),
    ]:
        model = with_text_encoder(captioner, other)
        assert model.caption(folder / "noise.wav").text
        with pytest.raises(SimtlError, match=message):
            model.search(folder, "a hum")
    found = Captioner(model.checkpoint, model.encoder, text_weights=record.name)
    assert found.search(folder, "a hum") == captioner.search(folder, "a hum")


def test_a_query_needs_words_and_a_bad_file_is_not_passed_over(captioner, folder):
    with pytest.raises(SimtlError, match="has no words"):
        captioner.search(folder, " ?! ")
    os.mkfifo(folder / "pipe.wav")
    with pytest.raises(SimtlError, match=r"pipe\.wav"):
        captioner.search(folder, "a hum")


def test_the_command_lists_matches_as_text_and_reports_bad_files(cli, toy_model, folder):
    shutil.move(folder / "noise.wav", folder / "[red]\x1b[2J.wav")
    (folder / "empty.wav").touch()
    result = cli("search", "--model", toy_model, folder, "Loud static is hissing")
    assert (result.status, result.err.count("empty.wav")) == (1, 1)
    best = result.out.splitlines()[0].split("\t")
    assert best[1:] == ["00:00:00.000", "00:00:01.000", f"{folder}/[red]\\x1b[2J.wav"]
    result = cli("search", "--model", toy_model, folder / "deep", "A low tone hums", "--json")
    [match] = json.loads(result.out)["matches"]
    assert (match["path"], match["start"]) == (str(folder / "deep" / "story.wav"), 2)
