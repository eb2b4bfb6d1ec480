"""The real recordings that the built-in models learn from, and those that are kept from them."""

import csv
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.audio import Samples, read_audio
from simtl.encoders import load_audio_encoder
from simtl.encoders.yamnet import YAMNet
from simtl.files import atomic, cache_dir
from simtl.hardware import choose_hardware
from simtl.progress import track

RATE = 16_000
SPEECH, MALE, FEMALE, CHILD, MUSIC, SILENCE = 0, 1, 2, 3, 137, 500
# ESC-50's classes in AudioSet's terms, the closest first.
ESC50 = {
    "airplane": (335, 340, 300),
    "breathing": (41,),
    "brushing_teeth": (375,),
    "can_opening": (434,),
    "car_horn": (308, 300),
    "cat": (83, 81, 73, 72),
    "chainsaw": (347,),
    "chirping_birds": (113, 112, 111, 72),
    "church_bells": (201, 200),
    "clapping": (67, 63),
    "clock_alarm": (395, 388),
    "clock_tick": (408, 407, 406),
    "coughing": (47,),
    "cow": (91, 90, 86, 72),
    "crackling_fire": (298, 299),
    "crickets": (127, 126),
    "crow": (117, 118, 111, 72),
    "crying_baby": (23, 22),
    "dog": (75, 74, 78, 73, 72),
    "door_wood_creaks": (486, 354),
    "door_wood_knock": (359, 354),
    "drinking_sipping": (444,),
    "engine": (343, 352),
    "fireworks": (432,),
    "footsteps": (53,),
    "frog": (132, 133, 72),
    "glass_breaking": (443, 441, 470),
    "hand_saw": (421, 437, 418),
    "helicopter": (339, 335, 300),
    "hen": (100, 99, 98, 86, 72),
    "insects": (126, 129, 130),
    "keyboard_typing": (386, 384),
    "laughing": (16,),
    "mouse_click": (491,),
    "pig": (94, 93, 86, 72),
    "pouring_water": (449, 444, 288),
    "rain": (289, 291),
    "rooster": (101, 99, 98, 86, 72),
    "sea_waves": (295, 294),
    "sheep": (96, 97, 86, 72),
    "siren": (396, 322),
    "sneezing": (49,),
    "snoring": (43,),
    "thunderstorm": (287, 286),
    "toilet_flush": (374, 288),
    "train": (329, 328, 300),
    "vacuum_cleaner": (377,),
    "washing_machine": (404,),
    "water_drops": (448, 288),
    "wind": (283,),
}


@dataclass(frozen=True)
class Sound:
    path: Path
    labels: tuple[int, ...]  # AudioSet classes that are present; others may be too
    source: str
    split: str
    kind: str = ""  # ESC-50's class

    @property
    def from_audioset(self) -> bool:
        return self.source.startswith(("audioset", "vggsound"))


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@cache
def classes(data: Path) -> dict[str, int]:
    table = rows(data / "AudioSet/class_labels_indices.csv")
    return {row["mid"]: int(row["index"]) for row in table}


def read_sounds(data: Path) -> list[Sound]:
    """ESC-50's fold 5 and a fifth of the music are for testing. A tenth of all is to choose on.

    Clips that were cut from one recording stay together.
    """
    table, index = rows(data / "sounds/sounds.csv"), classes(data)
    labels = [tuple(index[mid] for mid in row["labels"].split(";") if mid) for row in table]
    musical = {row["group"] for row, own in zip(table, labels, strict=True) if MUSIC in own}

    def split(group: str) -> str:
        tenth = zlib.crc32(group.encode()) % 10
        return "val" if tenth == 0 else "test" if tenth < 3 and group in musical else "train"

    sounds = [
        Sound(data / "sounds" / row["path"], own, row["source"], split(row["group"]))
        for row, own in zip(table, labels, strict=True)
    ]
    for row in rows(data / "esc50.csv"):
        use = "test" if row["fold"] == "5" else split(f"fs:{row['group']}")
        sounds.append(Sound(data / row["path"], ESC50[row["label"]], "esc50", use, row["label"]))
    return sounds


def kept(name: str, compute: Callable[[], Any]) -> Any:
    """A step's result, computed once. Delete the cache's `recipes` folder to start afresh."""
    path = cache_dir() / "recipes" / f"{name}.pt"
    if not path.exists():
        result = compute()
        with atomic(path) as scratch:
            torch.save(result, scratch)
    return torch.load(path, mmap=True)


@cache
def waves(data: Path) -> dict[Path, Samples]:
    paths = [sound.path for sound in read_sounds(data)]

    def decode() -> list[torch.Tensor]:
        return [torch.tensor(read_audio(path, RATE)) for path in track(paths, "Decoding")]

    return dict(zip(paths, map(np.asarray, kept("waves", decode)), strict=True))


@cache
def yamnet() -> YAMNet:
    return load_audio_encoder("yamnet", choose_hardware("cpu"))


@cache
def embeddings(data: Path) -> dict[Path, Tensor]:
    """YAMNet's, (frames, 1024) for each sound."""

    def encode() -> list[Tensor]:
        return [
            yamnet().encode(wave).values.half() for wave in track(waves(data).values(), "YAMNet")
        ]

    return dict(zip(waves(data), kept("embeddings", encode), strict=True))


@cache
def training_sounds(data: Path) -> list[Sound]:
    """Without any copy of a held-out recording: collections borrow from one another."""
    sounds = read_sounds(data)
    train = [sound for sound in sounds if sound.split == "train"]

    def find_copies() -> list[int]:
        audiocaps = sorted((data / "AUDIOCAPS").rglob("*.flac"))
        held_out = [read_audio(path, RATE) for path in audiocaps]
        held_out += [waves(data)[sound.path] for sound in sounds if sound.split == "test"]
        known = F.normalize(torch.stack([embeddings(data)[s.path].float().mean(0) for s in train]))
        return [
            index
            for wave in track(held_out, "Looking for copies")
            for index in (known @ yamnet().encode(wave).values.mean(0)).topk(3).indices.tolist()
            if _correlation(wave, waves(data)[train[index].path]) > 0.6
        ]

    copies = set(kept("copies", find_copies))
    return [sound for index, sound in enumerate(train) if index not in copies]


def _correlation(one: Samples, other: Samples) -> float:
    """At the best lag."""
    spectra = [torch.fft.rfft(F.normalize(torch.tensor(w), dim=0), 2**19) for w in (one, other)]
    return float(torch.fft.irfft(spectra[0] * spectra[1].conj()).abs().max())
