"""transformers' audio models as encoders, against transformers itself."""

import json
import shutil
import sys
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from simtl import SimtlError
from simtl.encoders import load_audio_encoder, resample_steps
from tests.encoders.standins import MODELS, noise, write_speech_model
from tests.encoders.test_encoding import with_burst
from tests.encoders.test_upstream import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")
AST = "audio-spectrogram-transformer"
# A model that comes with its own code, shaped like CED: patches run over time, band by band.
REMOTE_CODE = """
import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput

open(MARK, "w").close()


class Config(transformers.PretrainedConfig):
    model_type = KIND


class Extractor(transformers.FeatureExtractionMixin):
    def __call__(self, waves, sampling_rate, return_tensors):
        waves, window = torch.tensor(np.stack(waves)), torch.hann_window(256)
        spectra = torch.stft(waves, 256, 160, window=window, return_complex=True)
        return {"input_values": spectra[:, :64].abs().log1p()}


class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.patches = torch.nn.Conv2d(1, 8, (config.patch_size, 16), (config.patch_size, 16))
        self.post_init()

    def forward(self, input_values, output_hidden_states=False):
        tokens = self.patches(input_values[:, None]).flatten(2).mT
        return SequenceClassifierOutput(None, tokens) if KIND == "ced" else BaseModelOutput(tokens)
"""


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    """Saved with a classifier, as most on the hub are."""
    head = "AutoModelForAudioClassification"
    return cache(lambda kind: write_speech_model(tmp_path_factory.mktemp(kind), kind, 3, head))


def write_remote_model(folder, kind, patch_size):
    folder.mkdir()
    code = REMOTE_CODE.replace("MARK", repr(str(folder / "ran"))).replace("KIND", repr(kind))
    (folder / "network.py").write_text(code)
    classes = {"AutoConfig": "network.Config", "AutoModel": "network.Model"}
    config = {"model_type": kind, "auto_map": classes, "n_mels": 64, "patch_size": patch_size}
    extractor = {"auto_map": {"AutoFeatureExtractor": "network.Extractor"}, "sampling_rate": 16000}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(extractor))
    weight = torch.randn(8, 1, patch_size, 16, generator=torch.Generator().manual_seed(0))
    tensors = {"patches.weight": weight, "patches.bias": torch.zeros(8)}
    torch.save(tensors, folder / "pytorch_model.bin")
    return str(folder)


@torch.no_grad()
def upstream_layers(source, samples):
    extract = transformers.AutoFeatureExtractor.from_pretrained(source)
    inputs = extract(samples, sampling_rate=16_000, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(source)
    outputs = model(**inputs, output_hidden_states=True)
    layers = [layer[0] for layer in (*outputs.hidden_states[:-1], outputs.last_hidden_state)]
    if model.config.model_type == AST:  # 12 bands of 101 patches, 0.1 s apart
        return [layer[2:].view(12, 101, -1).mean(0)[: len(samples) // 1600] for layer in layers]
    return layers


@pytest.mark.parametrize("kind", MODELS)
def test_a_folder_gives_transformers_own_layers(cpu, folder_of, kind):
    source, samples = str(folder_of(kind)), noise(2.01, 16_000)
    layers, count = upstream_layers(source, samples), 20 if kind == AST else 21

    def ours(layer):
        return load_audio_encoder(source, cpu, layer=layer).encode(samples).values

    assert_same(ours(None), resample_steps(layers[-1], count))
    for number in (0, 1):
        assert_same(ours(number), resample_steps(layers[number], count))
    mixed = torch.cat([resample_steps(layer, len(layers[-1])) for layer in layers], 1)
    assert_same(ours("mix"), resample_steps(mixed, count))


@pytest.mark.parametrize("kind", [AST, "wav2vec2-bert", "wavlm"])
def test_a_long_clip_is_heard_in_order_to_its_end(cpu, folder_of, kind):
    encoder = load_audio_encoder(str(folder_of(kind)), cpu)
    early, late = (encoder.encode(with_burst(31.5, 16_000, at)) for at in (10.1, 31.3))
    times, change = early.times, (early.values - late.values).norm(dim=1)
    assert len(times) == 315
    for half, place in ((times < 20, 10.1), (times > 20, 31.3)):
        assert abs(times[(change * half).argmax()] - place) < 0.3
    assert encoder.encode(np.zeros(800, np.float32)).values.shape == (1, 48)


@pytest.mark.parametrize("kind", MODELS)
def test_masks_follow_the_seed_and_not_the_batch(cpu, folder_of, kind):
    encoder, clip = load_audio_encoder(str(folder_of(kind)), cpu), noise(2, 16_000)
    clips, seeds = [clip, clip, 0.1 * clip[::-1]], [None, 1, 2]
    alone = encoder.encode_batch(clips, seeds)
    assert torch.equal(alone[0].values, alone[1].values) != encoder.augments
    assert encoder.augments or kind == "sew"
    encoder.batch_samples = 10**6
    for ours, exact in zip(encoder.encode_batch(clips, seeds), alone, strict=True):
        assert_same(ours.values, exact.values)


def test_a_hub_id_is_the_encoder_of_the_same_name(cpu, encoder_named, folder_of):
    whisper = load_audio_encoder("openai/whisper-tiny", cpu)
    assert whisper.fingerprint == encoder_named("whisper-tiny").fingerprint
    source = str(folder_of("hubert"))
    named = load_audio_encoder("hubert", cpu, source)
    assert named.fingerprint == load_audio_encoder(source, cpu).fingerprint


def test_a_folder_is_named_absolutely_and_may_move(cpu, folder_of, tmp_path, monkeypatch):
    shutil.copytree(folder_of(AST), tmp_path / "ast")
    monkeypatch.chdir(tmp_path)
    first = load_audio_encoder("ast", cpu)
    assert first.name == str(tmp_path / "ast") and first.caveats == {"heard AudioCaps"}
    (tmp_path / "ast").rename("moved")
    with pytest.raises(SimtlError, match="ast does not exist"):
        load_audio_encoder(first.name, cpu)
    assert load_audio_encoder(first.name, cpu, "moved").fingerprint == first.fingerprint

    settings = tmp_path / "moved/preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"mean": 0.0}))
    assert load_audio_encoder("moved", cpu).fingerprint != first.fingerprint


@pytest.mark.parametrize("key", ["max_length", "num_mel_bins", "sampling_rate"])
def test_an_extractor_that_would_cut_or_misread_the_sound_is_refused(cpu, folder_of, tmp_path, key):
    shutil.copytree(folder_of(AST), tmp_path, dirs_exist_ok=True)
    settings = json.loads((file := tmp_path / "preprocessor_config.json").read_text())
    file.write_text(json.dumps(settings | {key: 2 * settings[key]}))
    with pytest.raises(SimtlError, match=f"set {key} to {settings[key]} in"):
        load_audio_encoder(str(tmp_path), cpu)


def test_what_is_no_audio_encoder_is_refused_in_a_line(cpu, tmp_path, folder_of):
    config = transformers.BertConfig(hidden_size=12, intermediate_size=8, num_hidden_layers=1)
    transformers.BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(SimtlError, match=r"is no audio model"):
        load_audio_encoder(str(tmp_path), cpu)
    shutil.copytree(folder_of("hubert"), tmp_path, dirs_exist_ok=True)
    shutil.copy(folder_of(AST) / "preprocessor_config.json", tmp_path)
    with pytest.raises(SimtlError, match=r"does not turn sound into frames[^\n]*npy$"):
        load_audio_encoder(str(tmp_path), cpu)
    with pytest.raises(SimtlError, match="is a file"):
        load_audio_encoder(str(tmp_path / "model.safetensors"), cpu)


@pytest.fixture
def own_modules(tmp_path, monkeypatch):
    """transformers copies a model's code into a folder, and imports it from there."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)


@pytest.mark.parametrize(("kind", "patch_size"), [("ced", 16), ("in-order", 64)])
def test_a_models_own_code_runs_only_if_the_user_names_it(
    cpu, tmp_path, monkeypatch, own_modules, kind, patch_size
):
    source = write_remote_model(tmp_path / kind, kind, patch_size)
    for others in ("", "1", "some/other"):
        monkeypatch.setenv("SIMTL_TRUST_REMOTE_CODE", others)
        with pytest.raises(SimtlError, match=f"SIMTL_TRUST_REMOTE_CODE=.*{kind}"):
            load_audio_encoder(source, cpu)
    assert not (tmp_path / kind / "ran").exists()

    monkeypatch.setenv("SIMTL_TRUST_REMOTE_CODE", f"some/other,{source}")
    encoder = load_audio_encoder(source, cpu)
    quiet, burst = (
        encoder.encode(x) for x in (0.05 * noise(15, 16_000), with_burst(15, 16_000, 13))
    )
    assert abs(burst.times[(burst.values - quiet.values).norm(dim=1).argmax()] - 13) < 0.2
    assert (tmp_path / kind / "ran").exists()


def test_an_unknown_grid_of_patches_is_not_taken_for_time(cpu, tmp_path, monkeypatch, own_modules):
    source = write_remote_model(tmp_path / "grid", "grid", 16)
    monkeypatch.setenv("SIMTL_TRUST_REMOTE_CODE", source)
    with pytest.raises(SimtlError, match="no frames in time order"):
        load_audio_encoder(source, cpu)
