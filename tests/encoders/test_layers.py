import pytest
import torch
import transformers

from simtl import SimtlError
from simtl.encoders import load_audio_encoder, resample_steps
from tests.encoders.standins import noise
from tests.encoders.test_encoding import with_burst
from tests.encoders.test_upstream import assert_same

WIDTHS = {
    "efficientat": (16, 16, 48, 64, 384),
    "htsat": (96, 192, 384, 768),
    "convnext": (96, 192, 384, 768),
    "cnn14": (64, 128, 256, 512, 1024, 2048),
    "whisper-tiny": (384,) * 5,
}


@pytest.mark.parametrize("name", WIDTHS)
def test_a_mix_holds_every_layer_in_time_order_and_ends_with_the_usual_frames(cpu, name):
    usual, mix = (load_audio_encoder(name, cpu, "random", layer=layer) for layer in (None, "mix"))
    assert mix.layer_widths == WIDTHS[name] and mix.width == sum(WIDTHS[name])
    clips = [with_burst(4, mix.sample_rate, 3), 0.05 * noise(4, mix.sample_rate)]
    burst, quiet = (mix.encode(clip) for clip in clips)
    last = usual.encode(clips[0])
    assert torch.equal(burst.times, last.times)
    assert_same(burst.values[:, -usual.width :], last.values)
    for change in (burst.values - quiet.values).split(mix.layer_widths, 1)[:3]:
        assert abs(burst.times[change.norm(dim=1).argmax()] - 3) < 0.5


@torch.no_grad()
def test_whispers_layers_are_transformers_hidden_states(cpu):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    samples = noise(30, 16_000)
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
    states = model(mel.input_features, output_hidden_states=True).hidden_states
    mix = load_audio_encoder("whisper-tiny", cpu, layer="mix").encode(samples).values
    for ours, theirs in zip(mix.split(384, 1), states, strict=True):
        assert_same(ours, resample_steps(theirs[0], 300))
    second = load_audio_encoder("whisper-tiny", cpu, layer=2)
    assert second.layer_widths == (384,)
    assert_same(second.encode(samples).values, resample_steps(states[2][0], 300))


def test_each_layer_has_a_fingerprint_of_its_own(cpu):
    *others, last, from_the_end = (
        load_audio_encoder("efficientat", cpu, "random", layer=layer).fingerprint
        for layer in (None, "mix", 0, 1, 4, -1)
    )
    assert len({*others, last}) == 5 and last == from_the_end


@pytest.mark.parametrize(
    ("name", "layer", "cause"),
    [
        ("efficientat", 5, "no layer 5: choose one from 0 to 4, or mix"),
        ("efficientat", -6, "no layer -6"),
        ("efficientat", "all", "no layer 'all'"),
        ("efficientat", True, "no layer True"),
        ("efficientat-tags", 0, "'efficientat-tags' has no layers"),
    ],
)
def test_a_layer_that_is_not_there_is_refused(cpu, name, layer, cause):
    with pytest.raises(SimtlError, match=cause):
        load_audio_encoder(name, cpu, "random", layer=layer)
