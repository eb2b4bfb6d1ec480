import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants

import simtl
from simtl.encoders import AudioEncoder, ready_encoder
from simtl.hardware import choose_hardware
from simtl.training import train
from tests import toy


@pytest.fixture
def hub(toy_model, tmp_path, monkeypatch):
    """The hub's file protocol on loopback, serving the toy model. Yields the paths asked for."""
    asked = []

    class Files(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            content = (toy_model / self.path.rpartition("/")[2]).read_bytes()
            if self.path.startswith("/someone/bart/"):
                content = b'{"model_type": "bart"}'
            self.send_response(200)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.chdir(tmp_path)
        yield asked
        server.shutdown()


@pytest.fixture(scope="module")
def whisper(captioner):
    from simtl.encoders.hub import model_file

    return model_file("openai/whisper-tiny", "config.json").parent


def test_a_hub_id_is_fetched_once_and_captions_as_its_folder_does(captioner, whisper, hub):
    for fetches in (True, False):
        hub.clear()
        model = simtl.load("someone/toy", precision="fp32", encoder_weights=whisper)
        assert bool(hub) == fetches
    sound = toy.sound("low")
    assert model.caption(sound, toy.RATE) == captioner.caption(sound, toy.RATE)


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub):
    with pytest.raises(simtl.SimtlError, match="not describe a simtl model"):
        simtl.load("someone/bart")
    assert {path.rpartition("/")[2] for path in hub} == {"config.json"}


def test_a_slip_in_a_folders_name_fetches_nothing(hub, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for name in ("checkpoints/smal", "./runs/model", "model"):
        with pytest.raises(simtl.SimtlError, match=r"no config\.json"):
            simtl.load(name)
    assert hub == []


def test_an_ensemble_of_a_model_with_itself_is_that_model(captioner, toy_model):
    both = simtl.load([toy_model, toy_model], precision="fp32").caption(toy.sound("low"), toy.RATE)
    alone = captioner.caption(toy.sound("low"), toy.RATE)
    assert (both.text, both.score) == (alone.text, pytest.approx(alone.score, abs=1e-4))


def test_models_on_different_encoders_are_no_ensemble(toy_model, tmp_path):
    other = shutil.copytree(toy_model, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    config["audio_encoders"][0] |= {"name": "cnn14", "fingerprint": "another"}
    (other / "config.json").write_text(json.dumps(config))
    with pytest.raises(simtl.SimtlError, match=r"other uses 'cnn14'.*the same audio encoder"):
        simtl.load([toy_model, other])


def test_any_decoding_setting_can_be_changed_and_sampling_is_seeded(toy_model):
    def captions(seed):
        settings = {"samples": 8, "candidates": "samples", "temperature": 3, "seed": seed}
        best = simtl.load(toy_model, decoding=settings).caption(toy.sound("low"), toy.RATE)
        return [caption.text for caption in best.top()]

    assert captions(1) == captions("1") != captions(2)


def test_without_acceleration_the_model_is_plain_modules_in_eval_mode(toy_model):
    model = simtl.load(toy_model, accelerate=False).model
    assert not any(m.training or "simtl.fast" in type(m).__module__ for m in model.modules())


class Bands(AudioEncoder):
    sample_rate, width, fingerprint, augments = toy.RATE, 8, "bands-1", False

    def __init__(self):
        super().__init__()
        self.gain, self.dropout = torch.nn.Parameter(torch.ones(8), False), torch.nn.Dropout(0.5)

    def forward(self, waves, augment):
        spectra = torch.fft.rfft(waves.unfold(1, 1600, 1600)).abs()[..., :800]
        return self.dropout(self.gain * spectra.unflatten(2, (8, 100)).mean(3).log1p())


def test_a_model_trains_on_an_encoders_instance_and_opens_with_one(toy_manifest, tmp_path):
    ready = ready_encoder(Bands(), choose_hardware("cpu", "fp32"))
    assert (ready.name, ready.training, ready.gain.requires_grad) == ("Bands", False, False)
    settings = toy.settings(toy_manifest, tmp_path, "model.text_branch=false", "score_test=false")
    result, sound = train(settings, encoder=ready), (toy.sound("low"), toy.RATE)
    for given in ({"encoder": ready}, {"encoder": Bands(), "device": "cpu", "precision": "fp32"}):
        assert simtl.load(result.model, **given).caption(*sound) == result.captioner.caption(*sound)

    other = Bands()
    other.fingerprint = "bands-2"
    for given, cause in [
        ({}, "unknown audio encoder 'Bands'.*encoder="),
        ({"encoder": other}, "bands-1.*bands-2"),
        ({"encoder": ready, "precision": "bf16"}, "ready for cpu in fp32"),
        ({"encoder": Bands}, "give an instance"),
    ]:
        with pytest.raises(simtl.SimtlError, match=cause):
            simtl.load(result.model, **given)
