import hashlib
import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from simtl import SimtlError
from simtl.audio.mel import LogMel
from simtl.encoders import cnn14, convnext, htsat, load_audio_encoder
from simtl.encoders.weights import download, read_tensors
from tests.encoders import standins
from tests.loopback import md5, serve


@pytest.fixture(scope="module")
def htsat_file(tmp_path_factory):
    return standins.write_htsat(tmp_path_factory.mktemp("weights") / "htsat.ckpt")


@pytest.fixture(scope="module")
def tensors():
    return standins.convnext_tensors()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))


def saved(tensors, path):
    save_file(tensors, path) if path.suffix == ".safetensors" else torch.save(tensors, path)
    return str(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"stages.2.4.gamma": None}, "lacks stages.2.4.gamma"),
        ({"stages.2.9.gamma": torch.ones(384)}, "unexpected stages.2.9.gamma"),
        ({"bn0.bias": torch.ones(64)}, r"bn0.bias \(\[64\], not \[224\]\)"),
        (
            {"logmel_extractor.melW": LogMel(16_000, 512, 160, 224, 50, 8000).filters},
            "for 16 kHz audio, but convnext reads 32 kHz",
        ),
        ({"logmel_extractor.melW": LogMel(48_000, bands=224).filters}, "another sample rate"),
    ],
)
def test_weights_that_do_not_fit_are_refused_with_the_mismatch(
    tmp_path, cpu, tensors, change, cause
):
    changed = {key: tensor for key, tensor in (tensors | change).items() if tensor is not None}
    with pytest.raises(SimtlError, match=f"weights.safetensors.*{cause}"):
        load_audio_encoder("convnext", cpu, saved(changed, tmp_path / "weights.safetensors"))


@pytest.mark.parametrize("name", ["cnn14", "convnext", "clap"])
def test_a_checkpoint_of_another_kind_is_named(cpu, htsat_file, name):
    with pytest.raises(SimtlError, match=f"not a checkpoint of {name} .it is one of htsat"):
        load_audio_encoder(name, cpu, str(htsat_file))


def test_a_hub_model_of_another_kind_is_named(cpu):
    with pytest.raises(SimtlError, match="is a whisper model, not hubert"):
        load_audio_encoder("hubert", cpu, "openai/whisper-tiny")


def test_a_speech_model_for_another_rate_hears_that_rate(tmp_path, cpu):
    folder = standins.write_speech_model(tmp_path, "hubert")
    usual = load_audio_encoder("hubert", cpu, str(folder))
    (folder / "preprocessor_config.json").write_text('{"sampling_rate": 8000}')
    other = load_audio_encoder("hubert", cpu, str(folder))
    assert other.sample_rate == 8000 and other.fingerprint != usual.fingerprint


@pytest.mark.parametrize("name", ["htsat", "clap", "cnn14", "convnext", "whisper", "hubert"])
def test_missing_weights_are_an_error_and_never_random(tmp_path, cpu, name):
    with pytest.raises(SimtlError, match=r"gone.pth does not exist"):
        load_audio_encoder(name, cpu, str(tmp_path / "gone.pth"))


def test_a_name_is_never_taken_for_a_module(cpu):
    with pytest.raises(SimtlError, match=r"unknown audio encoder 'os:getcwd'.*htsat"):
        load_audio_encoder("os:getcwd", cpu)


def test_code_in_a_checkpoint_is_not_run(tmp_path, cpu):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(SimtlError, match="unsafe"):
        load_audio_encoder("cnn14", cpu, saved({"model": Payload()}, tmp_path / "a.pth"))
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_from_the_days_of_numpy_1_opens(tmp_path):
    new, sampler = io.BytesIO(), [np.arange(3), np.float32(1)]
    torch.save({"model": {"a": torch.ones(2)}, "sampler": sampler}, new)
    with zipfile.ZipFile(new) as source, zipfile.ZipFile(tmp_path / "old.pth", "w") as old:
        for name in source.namelist():
            old.writestr(name, source.read(name).replace(b"numpy._core", b"numpy.core"))
    assert read_tensors(tmp_path / "old.pth")["a"].tolist() == [1, 1]


def test_the_fingerprint_follows_the_values_and_not_the_file(tmp_path, cpu, tensors):
    renamed = {key.replace("gamma", "scale_layer"): tensor for key, tensor in tensors.items()}
    nudged = tensors | {"bn0.bias": tensors["bn0.bias"] + torch.eye(224)[7] * 1e-6}
    flat, wrapped, other = (
        load_audio_encoder("convnext", cpu, saved(content, tmp_path / name)).fingerprint
        for name, content in [
            ("a.safetensors", tensors),
            ("b.pth", {"model": renamed}),
            ("b.pth", nudged),
        ]
    )
    assert flat == wrapped != other


def test_fingerprints_in_users_checkpoints_stay_valid(cpu, htsat_file, encoder_named):
    assert encoder_named("whisper-tiny").fingerprint == "whisper-1ad691f76be59b83e5ea42fd12ccffde"
    assert (
        load_audio_encoder("htsat", cpu, str(htsat_file)).fingerprint
        == "htsat-3d2d553b2cbf0d8fb80356bf53460759"
    )
    assert (
        load_audio_encoder("whisper-tiny", cpu, "random").fingerprint
        == "whisper-ab2cf19b6305cf26ba71e272e58355a2"
    )


def test_htsat_comes_from_its_link_once_and_a_bad_download_is_not_kept(
    cpu, htsat_file, empty_cache, monkeypatch
):
    monkeypatch.setattr("simtl.files.downloads.PAUSES", ())
    with serve({"ckpt": b"<html>Quota exceeded</html>"}) as server:
        monkeypatch.setattr(htsat, "URL", f"{server.url}/ckpt")
        with pytest.raises(SimtlError, match=f"put it at .*{htsat.FILE}"):
            load_audio_encoder("htsat", cpu)
        server.files["ckpt"], server.cut_at["ckpt"] = htsat_file.read_bytes(), 1_000_000
        with pytest.raises(SimtlError, match="run again"):
            load_audio_encoder("htsat", cpu)
        server.cut_at.clear()
        assert "heard AudioCaps" in load_audio_encoder("htsat", cpu).caveats
    assert htsat.published().read_bytes() == htsat_file.read_bytes()


def test_zenodos_weights_are_fetched_and_verified(tmp_path, cpu, tensors, empty_cache, monkeypatch):
    content = Path(saved({"model": tensors}, tmp_path / "a.pth")).read_bytes()
    with serve({"convnext": content, "cnn14": b"something else"}) as server:
        monkeypatch.setattr(cnn14, "URL", f"{server.url}/cnn14")
        with pytest.raises(SimtlError, match="checksum"):
            load_audio_encoder("cnn14", cpu)
        monkeypatch.setattr(convnext, "BL_AC_URL", f"{server.url}/convnext")
        monkeypatch.setattr(convnext, "BL_AC_CHECKSUM", md5(content))
        assert load_audio_encoder("convnext-bl-ac", cpu).caveats == set()


def test_a_cache_that_cannot_be_written_does_not_stop_a_download(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "file"))
    with serve({"weights": b"abc"}) as server:
        paths = {download(f"{server.url}/weights", "weights", md5(b"abc")) for _ in range(2)}
    assert [path.read_bytes() for path in paths] == [b"abc"] and len(server.requests) == 1


def test_other_weights_under_the_name_bl_ac_have_still_heard_audiocaps(tmp_path, cpu, tensors):
    encoder = load_audio_encoder("convnext-bl-ac", cpu, saved(tensors, tmp_path / "a.pth"))
    assert encoder.caveats == {"heard AudioCaps"}


def test_the_hubs_weights_are_pinned_and_verified(tmp_path, cpu, tensors, monkeypatch):
    asked, path = [], saved(tensors, tmp_path / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, revision: asked.append(revision) or path
    )
    assert load_audio_encoder("convnext", cpu).width == 768
    with pytest.raises(SimtlError, match="checksum"):
        load_audio_encoder("clap", cpu)
    assert asked == [convnext.REVISION, htsat.CLAP_REVISION]
    monkeypatch.setattr(htsat, "CLAP_SHA256", hashlib.sha256(Path(path).read_bytes()).hexdigest())
    assert htsat.published_clap() == Path(path)


def test_a_hub_that_refuses_gives_one_line_with_the_fix(tmp_path):
    code = "from simtl.encoders import convnext; convnext.published()"
    with serve({}) as server:
        server.RequestHandlerClass = type(
            "Gated", (server.RequestHandlerClass,), {"do_HEAD": lambda self: self.send_error(401)}
        )
        places = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
        }
        run = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | places, capture_output=True
        )
    assert b"SimtlError: topel/ConvNeXt-Tiny-AT" in run.stderr.splitlines()[-1]
    assert b"gated" in run.stderr.splitlines()[-1]


def test_a_model_on_disk_starts_without_transformers_or_the_network(encoder_named):
    encoder_named("whisper-tiny")
    code = """if True:
        import sys
        network = ("socket.connect", "socket.getaddrinfo")
        sys.addaudithook(lambda event, _: event in network and sys.exit(event))
        from simtl.encoders import load_audio_encoder
        from simtl.hardware import choose_hardware
        load_audio_encoder("whisper-tiny", choose_hardware())
        load_audio_encoder("htsat", choose_hardware(), "random")
        assert not {"transformers", "torch._dynamo", "sympy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
