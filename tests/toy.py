"""A tiny captioning task that a tiny model learns in seconds."""

import numpy as np

from simtl.audio import write_audio
from simtl.manifest import Clip, write_manifest

RATE = 16_000
CAPTIONS = {
    "low": ("A low tone hums", "Something hums, deep and low."),
    "high": ("A high whistle is blown", "Someone blows a high whistle"),
    "noise": ("Static hisses all the time", "Loud static is hissing"),
}
SIZES = {"train": 4, "val": 1, "test": 2}  # clips of each kind
TINY = [
    "experiment=small",
    "encoder=whisper-tiny",
    "precision=fp32",
    "device=cpu",
    "data.views=1",
    "model.steps=4",
    "model.bart={width:32,heads:2,decoder_layers:1,ffn_width:64}",
    "train.batch_size=8",
    "train.lr=1e-2",
    "train.epochs=2",
    "train.keep_from=0",
    "train.beta=0.5",
    "train.cycle_epochs=64",
    "train.patience=32",
    "decoding.max_tokens=8",
]


def sound(kind, seed=0, seconds=1.0, rate=RATE):
    rng = np.random.default_rng([seed, *kind.encode()])
    noise = rng.normal(size=round(seconds * rate))
    if kind == "noise":
        return rng.uniform(0.1, 0.2) * noise
    pitch = {"low": 200, "high": 3000}[kind] * rng.uniform(0.9, 1.1)
    return 0.3 * np.sin(2 * np.pi * pitch * np.arange(len(noise)) / rate) + 0.002 * noise


def write_task(folder, seed=0):
    """Write `<split>/<kind><n>.wav` and manifest.csv, and return the manifest's path."""
    clips = []
    for split, count in SIZES.items():
        for kind, number in ((kind, number) for kind in CAPTIONS for number in range(count)):
            path = folder / split / f"{kind}{number}.wav"
            write_audio(path, sound(kind, 1000 * seed + len(clips)), RATE)
            clips.append(Clip(path, CAPTIONS[kind], split=split))
    write_manifest(clips, folder / "manifest.csv")
    return folder / "manifest.csv"


def settings(manifest, out, *overrides):
    from simtl.training import read_settings

    return read_settings([*TINY, f"data.manifest={manifest}", f"out={out}", *overrides])
