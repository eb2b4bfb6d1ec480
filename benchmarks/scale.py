"""How a run's start and memory grow from 500 to 50,000 cached clips (Linux).

    python benchmarks/scale.py AUDIOCAPS_TRAIN.csv

The captions are real. The clips are 0.1 s of noise, and the caches are filled with random
features, because encoding 200,000 views would take hours. A run starts without opening them all.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
import wave
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from simtl.checkpoint import normalise
from simtl.data import find_leaks
from simtl.encoders import FeatureCache, Frames, TextCache, load_audio_encoder, load_text_encoder
from simtl.encoders.text import _key
from simtl.hardware import choose_hardware
from simtl.manifest import Clip, write_manifest

VALIDATION, SIZES, BATCHES = 100, (500, 50_000), 8
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def write_clips(folder, captions):
    rng, clips = np.random.default_rng(0), []
    for number, caption in zip(range(VALIDATION + SIZES[-1]), cycle(captions)):
        with wave.open(str(path := folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(rng.integers(-9999, 9999, 1600, np.int16).tobytes())
        clips.append(Clip(path, (caption,), split="val" if number < VALIDATION else "train"))
    return clips


def fill_caches(clips):
    hardware = choose_hardware("cpu")
    audio = FeatureCache(load_audio_encoder("whisper-tiny", hardware))
    text = TextCache(load_text_encoder(TEXT_ENCODER, hardware))
    for clip, digest in zip(clips, audio.digests([clip.path for clip in clips]), strict=True):
        frames = Frames(torch.randn(2, 384), torch.arange(2))
        for view in range(1, 5) if clip.split == "train" else [0]:
            audio.store.write(audio._key(digest, view), frames)
        text.store.write(_key(normalise(clip.captions[0])), frames)
    find_leaks(clips)


def measure(folder, clips):
    """Seconds from the command to its first step, and peak GB by its first validation."""
    size, out = len(clips) - VALIDATION, folder / f"run{len(clips)}"
    write_manifest(clips, folder / "clips.csv")
    command = [sys.executable, "-m", "simtl", "train", "experiment=small", "encoder=whisper-tiny"]
    command += [f"data.manifest={folder}/clips.csv", f"out={out}", "device=cpu"]
    command += [f"train.validations_per_epoch={round(size / 32 / BATCHES)}"]
    began = time.time()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        if not any(line.startswith("epoch") for line in run.stderr):
            sys.exit("the run failed")
        status = Path(f"/proc/{run.pid}/status").read_text()
        run.kill()
    with (out / "logs" / "metrics.csv").open() as file:
        start = float(next(csv.DictReader(file))["time"]) - began
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    print(f"{size:6,} clips: first step after {start:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    with Path(sys.argv[1]).open(encoding="utf-8") as file:
        captions = [row["caption"] for row in csv.DictReader(file)]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SIMTL_CACHE"] = f"{scratch}/cache"
        fill_caches(clips := write_clips(Path(scratch), captions))
        for size in SIZES:
            measure(Path(scratch), clips[: VALIDATION + size])
