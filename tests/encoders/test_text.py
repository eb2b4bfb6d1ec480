import pickle
import shutil
from unittest import mock

import pytest
import torch
from transformers import AutoModel, AutoTokenizer, T5EncoderModel

from simtl import SimtlError
from simtl.encoders import TextCache, load_text_encoder
from simtl.hardware import choose_hardware
from tests.encoders.standins import write_instructor

MINILM, T5 = "sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"


@pytest.fixture(scope="module")
def instructor(tmp_path_factory):
    return write_instructor(tmp_path_factory.mktemp("instructor"))


@pytest.fixture(scope="module")
def minilm(cpu):
    return load_text_encoder(MINILM, cpu)


@pytest.mark.parametrize(
    ("name", "kind", "kept"),
    [
        (MINILM, AutoModel, ["a", "dog", "bark", "##s", "[SEP]"]),
        (T5, T5EncoderModel, ["▁", "a", "▁dog", "▁bark", "s", "</s>"]),
        ("instructor", T5EncoderModel, ["▁", "a", "▁dog", "▁bark", "s", "</s>"]),
    ],
)
def test_a_caption_is_read_after_the_instruction_which_is_then_removed(
    cpu, instructor, name, kind, kept
):
    source = str(instructor) if name == "instructor" else name
    inputs = AutoTokenizer.from_pretrained(source)("Represent the audio caption: a dog barks")
    assert inputs.tokens()[-len(kept) :] == kept
    theirs = kind.from_pretrained(source)(torch.tensor([inputs.input_ids])).last_hidden_state
    [ours] = load_text_encoder(source, cpu).encode([" a dog barks\n"])
    torch.testing.assert_close(ours, theirs[0, -len(kept) :], atol=1e-4, rtol=0)


def test_a_short_caption_is_the_same_alone_and_beside_a_long_one(minilm):
    [alone] = minilm.encode(["rain"])
    long, beside, _ = minilm.encode(["a man speaks " * 400, "rain", "wind"])
    torch.testing.assert_close(alone, beside, atol=1e-5, rtol=0)
    assert long.shape == (512 - minilm.instruction_tokens, 384)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("name", [MINILM, T5])
def test_lower_precision_is_finite_and_close(cpu, name, precision):
    half = load_text_encoder(name, choose_hardware("cpu", precision))
    full = load_text_encoder(name, cpu, accelerate=False)
    [ours], [exact] = half.encode(["rain"]), full.encode(["rain"])
    assert 0 < (ours - exact).norm() / exact.norm() < 0.1


def test_an_empty_caption_is_refused(minilm):
    with pytest.raises(SimtlError, match="empty"):
        minilm.encode(["rain", " "])


def test_the_fingerprint_in_users_checkpoints_stays_valid(minilm):
    assert minilm.fingerprint == "text-9bfc02f11f28f22b756fa493774aa45a"


def test_a_model_with_a_tensor_or_its_vocabulary_missing_is_refused(tmp_path, cpu, instructor):
    folder = shutil.copytree(instructor, tmp_path / "copy")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(SimtlError, match=r"has no tokenizer.json"):
        load_text_encoder(str(folder), cpu)
    tensors = torch.load(folder / "pytorch_model.bin")
    del tensors["encoder.final_layer_norm.weight"]
    torch.save(tensors, folder / "pytorch_model.bin")
    with pytest.raises(SimtlError, match=r"lacks encoder.final_layer_norm.weight"):
        load_text_encoder(str(folder), cpu)


def test_an_audio_model_is_no_text_encoder(cpu):
    with pytest.raises(SimtlError, match="not a text model"):
        load_text_encoder("openai/whisper-tiny", cpu)


def test_captions_are_encoded_once_and_again_only_if_damaged(minilm, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path))
    [truth], cache = minilm.encode(["a dog barks"]), TextCache(minilm)
    cache.fill(["a dog barks", "rain", "rain"])
    with mock.patch.object(minilm, "encode", side_effect=AssertionError):
        TextCache(minilm).fill(["rain"])
        assert torch.equal(cache.get("a dog barks"), truth)
    assert torch.equal(pickle.loads(pickle.dumps(cache.reader()))("a dog barks"), truth)
    for entry in cache.store.disk.folder.glob("*.pack"):
        entry.write_bytes(b"?" * entry.stat().st_size)
    assert torch.equal(cache.get("a dog barks"), truth)
