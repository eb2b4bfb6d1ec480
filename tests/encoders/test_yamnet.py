import csv

import numpy as np
import pytest
import torch

from simtl.audio import read_audio
from simtl.encoders import load_audio_encoder, yamnet
from simtl.errors import SimtlError
from simtl.files import downloads
from simtl.hardware import choose_hardware
from tests.loopback import serve


@pytest.fixture
def file(shared):
    return shared / "data/yamnet/yamnet.tflite"


def load(name, weights, precision="fp32"):
    return load_audio_encoder(name, choose_hardware("cpu", precision), weights and str(weights))


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_scores_and_embeddings_agree_with_googles_runtime(file, shared, precision):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    runtime = litert.Interpreter(str(file), experimental_preserve_all_tensors=True)
    runtime.allocate_tensors()
    with (shared / "data/yamnet/class_map.csv").open() as table:
        places = [int(row["audioset_index"]) for row in csv.DictReader(table)]
    clips = sorted((shared / "data/AUDIOCAPS/audio_16000Hz/train").iterdir())[:3]
    samples = np.concatenate([read_audio(clip, 16_000)[:64_000] for clip in clips])
    scores, embeddings = [], []
    for patch in torch.from_numpy(samples).unfold(0, 15_600, 7_680):
        runtime.set_tensor(0, patch.numpy())
        runtime.invoke()
        scores.append(torch.tensor(runtime.get_tensor(120)[0]))
        embeddings.append(torch.tensor(runtime.get_tensor(115)).flatten().float() + 128)

    ours = load("yamnet-tags", file, precision).encode(samples).values[: len(scores), places]
    # The runtime rounds every layer to 8 bits, and logits to steps of 0.35.
    theirs = torch.stack(scores)
    assert (ours - theirs).abs().max() < 0.2
    assert (ours - theirs).norm() < 0.1 * theirs.norm()
    ours = load("yamnet", file, precision).encode(samples).values[: len(scores)]
    assert torch.cosine_similarity(ours, torch.stack(embeddings)).min() > 0.97


def test_silence_is_tagged_as_silence(file):
    scores = load("yamnet-tags", file).encode(np.zeros(4000, np.float32)).values
    assert scores.shape == (1, 527)
    assert scores.argmax() == 500


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", bytes(yamnet.SIZE)], ids=len)
def test_another_file_is_refused(tmp_path, content):
    (tmp_path / "yamnet.tflite").write_bytes(content)
    with pytest.raises(SimtlError, match=r"yamnet\.tflite is not Google's YAMNet file"):
        load("yamnet", tmp_path / "yamnet.tflite")


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path))
    monkeypatch.setattr(downloads, "PAUSES", ())
    with serve({"changed": b"another model"}) as server:
        addresses = tuple(f"{server.url}/{name}" for name in ("gone", "changed", "good"))
        monkeypatch.setattr(yamnet, "ADDRESSES", addresses)
        yield server


def test_it_is_downloaded_once_from_the_first_address_that_has_it(server, file):
    server.files["good"] = file.read_bytes()
    assert load("yamnet", None).fingerprint == load("yamnet", file).fingerprint
    load("yamnet-tags", None)
    assert [name for name, _ in server.requests] == ["gone", "changed", "good"]


def test_a_damaged_copy_in_the_cache_is_downloaded_again(server, file):
    server.files["good"] = file.read_bytes()
    yamnet.published().write_bytes(bytes(yamnet.SIZE))
    assert yamnet.published().read_bytes() == file.read_bytes()


def test_a_failed_download_names_the_other_ways(server):
    with pytest.raises(SimtlError, match=r"builtin-whisper.*--encoder-weights") as error:
        load("yamnet-tags", None)
    assert "\n" not in str(error.value)
