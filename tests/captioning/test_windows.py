import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from simtl import SimtlError
from simtl.captioning.windows import Windowing, find_windows

RATE = 16_000


def noise(seconds, decibels, seed=0):
    level = 10 ** (decibels / 20)
    return np.random.default_rng(seed).normal(0, level, round(seconds * RATE)).astype(np.float32)


def spans(*parts, **settings):
    return [window[:2] for window in find_windows(parts, RATE, Windowing(**settings))]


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
    ],
    ids=["zeros", "offset", "hiss", "hiss amid zeros", "hiss that rises"],
)
def test_silence_has_no_window(quiet):
    assert spans(*quiet) == []


def test_a_sound_in_a_faint_recording_is_still_heard():
    assert spans(noise(5, -70), noise(2, -52), noise(5, -70)) == [(5, 7)]
    assert spans(noise(5, -52), quiet_db=-60) == [(0, 5)]


@pytest.mark.parametrize("seconds", [0.05, 0.07, 10.01, 10.4, 15, 15.1, 61.234])
def test_unbroken_sound_is_heard_to_the_last_sample_however_it_arrives(seconds):
    samples = noise(seconds, -30)
    windows = list(find_windows(np.array_split(samples, 37), RATE, Windowing()))
    assert np.array_equal(np.concatenate([window.samples for window in windows]), samples)
    assert [window[:2] for window in windows] == spans(samples)
    assert all(before.end == after.start for before, after in pairwise(windows))
    assert all(min(seconds, 4.5) <= w.end - w.start <= 10.25 for w in windows)
    assert (len(windows) == 1) == (seconds < 10.2)


def test_an_hour_needs_no_more_memory_than_six_minutes():
    def peak(minutes):
        tracemalloc.start()
        for _ in find_windows((chunk.copy() for _ in range(minutes * 15)), RATE, Windowing()):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    chunk = noise(4, -30)
    assert peak(60) < 1.1 * peak(6)


@pytest.mark.parametrize("setting", [{"window": 0}, {"pause": np.nan}, {"quiet_db": 45}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(SimtlError, match=f"{next(iter(setting))}=.* is out of range"):
        Windowing(**setting)
