import numpy as np
import pytest

from simtl.audit.cues import measure
from simtl.audit.interventions import INTERVENTIONS, low_pass
from tests import toy

RATE = 16_000
NOISE = toy.sound("noise", seconds=3).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_a_sine_between_silences(rate):
    sine = np.sin(2 * np.pi * 440 * np.arange(rate) / rate).astype(np.float32)
    cues = measure(np.pad(sine, (rate // 4, 3 * rate // 4)), rate)
    assert cues["duration"] == 2
    assert cues["loudness"] == pytest.approx(-6.02, abs=0.02)  # half the power, half the time
    assert [cues["leading_silence"], cues["trailing_silence"]] == pytest.approx(
        [0.25, 0.75], abs=0.011
    )


@pytest.mark.parametrize("gain", [1, 0.03])
def test_bandwidth_is_the_filters_at_any_gain(gain):
    assert measure(gain * NOISE, RATE)["bandwidth"] == 8000
    assert measure(gain * low_pass(NOISE, RATE, 3000), RATE)["bandwidth"] == pytest.approx(
        3000, abs=130
    )


def test_silence_has_only_a_duration():
    assert measure(np.zeros(RATE, np.float32), RATE) == {"duration": 1}


@pytest.mark.parametrize("name", INTERVENTIONS)
@pytest.mark.parametrize("wave", [NOISE[:800], 0 * NOISE[:800]], ids=["short", "silent"])
def test_every_intervention_gives_usable_audio_and_spares_its_input(name, wave):
    kept = wave.copy()
    changed = INTERVENTIONS[name].apply(wave, RATE)
    assert changed.dtype == np.float32 and len(changed) >= 800 and np.isfinite(changed).all()
    assert (wave == kept).all()


@pytest.mark.parametrize("name", ["mp3", "opus"])
def test_a_codec_does_not_move_the_sound(name):
    burst = np.pad(NOISE[:8000], 8000)
    coded = INTERVENTIONS[name].apply(burst, RATE)
    assert len(coded) == len(burst) and not np.allclose(coded, burst, atol=0.01)
    assert np.average(np.arange(24_000), weights=coded**2) == pytest.approx(12_000, abs=300)


def test_the_plain_interventions_do_what_their_titles_say():
    def after(name, wave):
        return INTERVENTIONS[name].apply(wave, RATE)

    assert np.array_equal(after("trimmed_silence", np.pad(NOISE, 4800)), NOISE)
    assert np.array_equal(after("trimmed_silence", NOISE[:800]), NOISE[:800])
    assert after("gain", NOISE).std() / NOISE.std() == pytest.approx(0.251, abs=0.001)
    assert (after("noise", NOISE) - NOISE).std() / NOISE.std() == pytest.approx(0.1, abs=0.002)
    assert np.array_equal(after("reversed", NOISE)[100:15_900], NOISE[32_100:47_900])
