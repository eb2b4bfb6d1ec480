import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from simtl import SimtlError
from simtl.captioning.timeline import Windowing, amplify, find_moments

RATE = 16_000


def noise(seconds, decibels, seed=0):
    level = 10 ** (decibels / 20)
    return np.random.default_rng(seed).normal(0, level, round(seconds * RATE)).astype(np.float32)


def coloured(seconds, decibels, gain):
    white = noise(seconds, 0)
    hertz = np.maximum(np.fft.rfftfreq(len(white), 1 / RATE), 40)
    samples = np.fft.irfft(np.fft.rfft(white) * gain(hertz))
    return (samples * 10 ** (decibels / 20) / samples.std()).astype(np.float32)


def stream(hertz):
    return 1 / (1 + np.log2(hertz / 900) ** 2)


def spans(*parts, **settings):
    return [window[:2] for window in find_moments(parts, RATE, Windowing(**settings))]


def test_sounds_are_found_where_they_are_and_a_short_pause_stays_inside():
    parts = [(3, -55), (1, -20), (0.5, -55), (1, -20), (4, -55), (0.1, -10), (2, -55)]
    assert spans(*(noise(*part) for part in parts)) == [(3, 5.5), (9.5, 9.6)]


@pytest.mark.parametrize(
    "quiet",
    [
        [np.zeros(30 * RATE, np.float32)],
        [np.full(30 * RATE, 0.2, np.float32)],
        [noise(30, -48)],
        [noise(20, -200), noise(3, -50), noise(20, -200)],
        [noise(20, -70), noise(20, -50)],
        [coloured(60, -55, lambda hertz: hertz**-0.5)],
        [coloured(60, -55, lambda hertz: 1 / hertz)],
        [noise(5.4, -55), coloured(0.3, -80, stream), noise(5, -200)],
        [coloured(10, -95, stream)],
    ],
    ids=[
        "zeros",
        "offset",
        "hiss",
        "hiss amid zeros",
        "hiss that rises",
        "pink",
        "brown",
        "hiss that fades",
        "dither",
    ],
)
def test_silence_has_no_window(quiet):
    assert spans(*quiet) == []


@pytest.mark.parametrize("decibels", [-20, -44, -50, -60, -70])
@pytest.mark.parametrize(
    "sound",
    [
        coloured(8, 0, stream),
        noise(8, 0) * (1 + np.sin(np.arange(8 * RATE, dtype=np.float32) / 500)) / 1.22,
        noise(8, -12) + np.sin(np.arange(8 * RATE, dtype=np.float32) * 2),
    ],
    ids=["stream", "flutter", "high whistle"],
)
def test_a_steady_sound_is_heard_at_any_level(sound, decibels):
    [(start, end)] = spans(sound * np.float32(10 ** (decibels / 20)))
    assert (start, end) == pytest.approx((0, 8), abs=0.2)


def test_a_faint_sound_after_a_loud_one_has_its_own_window_unless_a_level_is_given():
    parts = noise(2, -15), coloured(10, -52, stream), noise(2, -15), coloured(2, -60, stream)
    assert spans(*parts) == [(0, 2), (2, 12), (12, 14)]
    assert spans(*parts, quiet_db=-45) == [(0, 2), (12, 14)]


def test_a_very_faint_sound_starts_and_ends_where_it_does():
    assert spans(noise(4.5, -85), coloured(7, -68, stream), noise(4, -85)) == [(4.5, 11.5)]


def test_only_a_faint_window_is_amplified():
    assert amplify(noise(1, -70)).std() == pytest.approx(0.01, rel=1e-3)
    assert np.array_equal(amplify(noise(1, -30)), noise(1, -30))


def test_a_sound_in_a_faint_recording_is_still_heard():
    assert spans(noise(5, -70), noise(2, -52), noise(5, -70)) == [(5, 7)]
    assert spans(noise(5, -52), quiet_db=-60) == [(0, 5)]


@pytest.mark.parametrize("seconds", [0.05, 0.07, 10.01, 10.4, 15, 15.1, 61.234])
def test_unbroken_sound_is_heard_to_the_last_sample_however_it_arrives(seconds):
    samples = noise(seconds, -30)
    windows = list(find_moments(np.array_split(samples, 37), RATE, Windowing()))
    assert np.array_equal(np.concatenate([window.samples for window in windows]), samples)
    assert [window[:2] for window in windows] == spans(samples)
    assert all(before.end == after.start for before, after in pairwise(windows))
    assert all(min(seconds, 4.5) <= w.end - w.start <= 10.25 for w in windows)
    assert (len(windows) == 1) == (seconds < 10.2)


def test_twenty_minutes_need_no_more_memory_than_two():
    def peak(minutes):
        tracemalloc.start()
        for _ in find_moments((chunk.copy() for _ in range(minutes * 15)), RATE, Windowing()):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    chunk = noise(4, -30)
    assert peak(20) < 1.1 * peak(2)


@pytest.mark.parametrize("setting", [{"window": 0}, {"pause": np.nan}, {"quiet_db": 45}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(SimtlError, match=f"{next(iter(setting))}=.* is out of range"):
        Windowing(**setting)
