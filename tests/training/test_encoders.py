"""Training on fused encoders and mixed layers, and with encoders that learn."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import simtl
from simtl.encoders import AudioEncoder
from simtl.evaluation.submission import measure
from simtl.manifest import read_manifest
from simtl.model.simtlnet import Projection
from simtl.training import train
from simtl.training.batches import teacher_forcing
from simtl.training.objective import mask_stripes, mixup
from tests import toy
from tests.training.arrays import last_state, logged

MN04 = ["encoder=efficientat", "encoder_weights=random"]
BOTH = ["encoder=[efficientat,whisper-tiny]", "encoder_weights=[random,null]"]


@pytest.fixture
def fit(toy_manifest, tmp_path):
    def start(out, *overrides, encoder=None):
        usual = ["model.text_branch=false", "logger=csv", "train.epochs=1", "data.views=0"]
        names = {override.partition("=")[0] for override in overrides}
        usual = [override for override in usual if override.partition("=")[0] not in names]
        return train(toy.settings(toy_manifest, tmp_path / out, *usual, *overrides), encoder)

    return start


def learned(result):
    weights = load_file(result.model / "model.safetensors")
    return {name: w for name, w in weights.items() if name.startswith("encoder.")}


def assert_the_folder_is_what_the_run_validated(result, manifest, **options):
    captioner = simtl.load(result.model, device="cpu", precision="fp32", **options)
    clips = [clip for clip in read_manifest(manifest) if clip.split == "val"]
    vocabulary = captioner.checkpoint.vocabulary
    captions = [vocabulary.encode(clip.captions[0]) for clip in clips]
    tokens, targets = teacher_forcing(captions, vocabulary.prompt)
    frames = captioner.features(clips)
    audio = torch.stack([simtl.encoders.resample_steps(each.values, 4) for each in frames])
    logits = captioner.model(audio, tokens).logits
    loss = nn.functional.cross_entropy(logits.transpose(1, 2), targets)
    assert loss.item() == pytest.approx(result.validation["loss"], rel=1e-3)


def test_fused_encoders_with_mixed_layers_train_from_the_cache(fit, toy_manifest):
    result = fit("fused", *BOTH, "encoder_layer=mix", "train.epochs=3")
    assert [record.layer for record in result.captioner.config.audio_encoders] == ["mix", "mix"]
    mixes = result.captioner.model.audio_projection.mixes
    assert [mix.sums for mix in mixes] == [False, True]
    assert all(mix.logits.std() > 1e-3 for mix in mixes)
    assert not learned(result)
    assert_the_folder_is_what_the_run_validated(result, toy_manifest)
    with pytest.raises(simtl.SimtlError, match="other weights or layers"):
        fit("child", f"init={result.model}", *BOTH, "encoder_layer=1")


def test_a_loud_encoder_does_not_drown_a_quiet_one():
    projection, sample = Projection([[3], [2, 2]], 4), torch.randn(500, 7)
    sample[:, :3] *= 1000
    projection.calibrate(sample)
    assert (sample / projection.spread).std(0) == pytest.approx([0.5**0.5] * 7, rel=0.15)


@pytest.mark.parametrize("how", ["train.encoder_lr=1e-3", "lora.encoder_rank=2"])
def test_an_encoder_learns_resumes_and_is_in_the_model(fit, toy_manifest, how):
    how = [*MN04, how, "train.keep_from=1"]
    whole, early = fit("whole", *how, "train.epochs=2"), learned(fit("parts", *how))
    parts = fit("parts", *how, "train.epochs=2", "train.workers=1")
    torch.testing.assert_close(last_state(parts), last_state(whole), rtol=0, atol=0)
    changed = [name for name, w in learned(parts).items() if not torch.equal(w, early[name])]
    assert len(changed) > 40
    assert_the_folder_is_what_the_run_validated(parts, toy_manifest)

    child = fit("child", f"init={parts.model}", *MN04)  # frozen, as the parent left it
    torch.testing.assert_close(learned(child), learned(parts))
    assert child.captioner.encoder.fingerprint == parts.captioner.encoder.fingerprint
    assert_the_folder_is_what_the_run_validated(child, toy_manifest)
    with pytest.raises(simtl.SimtlError, match="other weights of it"):
        simtl.load([parts.model, parts.model.parent / "before-extension-3/model"])


def test_two_processes_fine_tune_as_one_does(fit):
    same = [*MN04, "train.encoder_lr=1e-4", "model.dropout=0", "train.lr=1e-3"]
    one, two = (fit(str(n), *same, f"train.devices={n}") for n in (1, 2))
    assert logged(two, "loss") == pytest.approx(logged(one, "loss"), rel=1e-3)
    assert two.test.captions == one.test.captions


class Bands(AudioEncoder):
    sample_rate, width, fingerprint, augments = toy.RATE, 8, "learnable-bands", False

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(8))

    def forward(self, waves, augment):
        spectra = torch.fft.rfft(waves.unfold(1, 1600, 1600)).abs()[..., :800]
        return self.gain * spectra.unflatten(2, (8, 100)).mean(3).log1p()


def test_a_learnable_parameter_in_an_encoder_learns_or_is_refused(fit, toy_manifest):
    with pytest.raises(simtl.SimtlError, match="gain would never learn"):
        fit("frozen", encoder=Bands())
    result = fit("tuned", "train.encoder_lr=1e-2", "scst.epochs=1", encoder=(mine := Bands()))
    assert not torch.allclose(learned(result)["encoder.0.gain"], mine.gain, atol=1e-3)
    assert_the_folder_is_what_the_run_validated(result, toy_manifest, encoder=mine)
    plain = simtl.load(result.model, encoder=mine, device="cpu", precision="fp32", accelerate=False)
    size = measure(plain, result.held_out)
    assert size.frozen_parameters == 0
    assert f"{size.learned_parameters:,}" in (result.model / "README.md").read_text()


def test_workers_decode_for_fresh_views(fit):
    alone, loaded = (
        fit(str(n), *MN04, "data.fresh_views=true", f"train.workers={n}") for n in (0, 1)
    )
    assert logged(loaded, "loss") == logged(alone, "loss") != logged(fit("clean", *MN04), "loss")


def test_mixup_leaves_each_row_the_greater_share():
    torch.manual_seed(0)
    mixed = mixup(torch.eye(500)[:, None], 0.4)[:, 0]
    assert mixed.sum(1) == pytest.approx(torch.ones(500))
    assert mixed.diagonal().min() >= 0.5
    assert mixed.diagonal().mean() == pytest.approx(0.84, abs=0.02)  # 0.5 + Beta's mean deviation


def test_masks_are_one_run_of_steps_and_one_of_features():
    torch.manual_seed(0)
    masked = mask_stripes(torch.ones(400, 20, 50), 0.3, torch.zeros(50)) == 0
    steps, features = masked.all(2), masked.all(1)
    assert torch.equal(masked, steps[:, :, None] | features[:, None])
    for stripe in (steps, features):
        assert stripe.float().mean() == pytest.approx(0.15, abs=0.015)
        assert (stripe.int().diff() == 1).sum(1).max() == 1


@pytest.mark.parametrize("change", [{"train__mixup": 0.4}, {"train__feature_masks": 0.5}])
def test_augmented_features_train_and_resume(run, device, change):
    whole = run("whole", device=device, **change)
    run("parts", device=device, train__epochs=1, **change)
    assert logged(run("parts", device=device, **change), "loss") == pytest.approx(
        logged(whole, "loss")
    )
    assert logged(whole, "loss") != logged(run(device=device), "loss")
