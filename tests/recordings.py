"""Longer recordings of the toy task's sounds, and FFmpeg as a judge."""

import shutil
import subprocess

import numpy as np
import pytest

from tests import toy

STORY = [(None, 2), ("low", 2), (None, 3), ("high", 1), (None, 2)]


def recording(parts=STORY, seed=0):
    """(kind, seconds) in a row, where the kind None is faint noise."""
    faint = np.random.default_rng(seed).normal
    return np.concatenate(
        [
            toy.sound(kind, seed, seconds) if kind else faint(0, 1e-3, seconds * toy.RATE)
            for kind, seconds in parts
        ]
    )


def kind_of(caption):
    clues = {"low": {"hums", "low"}, "high": {"whistle", "high"}, "noise": {"static"}}
    return " ".join(kind for kind in clues if set(str(caption).split()) & clues[kind])


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg on PATH")
    command = ["ffmpeg", "-v", "error", "-xerror", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


def dialogue(subtitles):
    """Each cue's start, end and text, as FFmpeg reads them."""
    lines = ffmpeg("-i", subtitles, "-f", "ass", "-").splitlines()
    rows = [line.split(",", 9) for line in lines if line.startswith("Dialogue:")]
    return [(row[1], row[2], row[9]) for row in rows]
