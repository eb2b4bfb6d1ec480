"""Small labelled tasks whose right answers are known."""

import numpy as np

from simtl.audio import write_audio
from simtl.manifest.writing import save_rows

RATE = 2048
PITCHES = {"low": 200, "middle": 450, "high": 800}


def tone(hertz, seconds, random, phase=0.0, level=0.7):
    times = np.arange(round(seconds * RATE)) / RATE
    return level * np.sin(2 * np.pi * hertz * times + phase) + random.normal(0, 0.035, len(times))


def write_task(folder, header, rows):
    """Each row starts with a clip's samples, in place of its path."""
    for number, (samples, *_) in enumerate(rows):
        write_audio(folder / f"{number}.wav", samples / 2, RATE)
    listed = [[f"{number}.wav", *facts] for number, (_, *facts) in enumerate(rows)]
    save_rows([["path", *header], *listed], folder / "clips.csv")
    return folder / "clips.csv"


def write_orders(folder):
    """20 sessions of two pairs. A pair has the same two halves, low then high and high then low."""
    random, rows = np.random.default_rng(72), []
    for session in range(20):
        offset = 16 * (session % 4)
        for _ in range(2):
            phase, level = random.uniform(0, 2 * np.pi), random.uniform(0.5, 0.9)
            low, high = (tone(hertz + offset, 0.25, random, phase, level) for hertz in (208, 608))
            split = "val" if session in (0, 5, 10, 15, 17) else "train"
            rows.append([np.concatenate([low, high]), "rising", session, split])
            rows.append([np.concatenate([high, low]), "falling", session, split])
    return write_task(folder, ["label", "group", "split"], rows)


def write_pitches(folder):
    """Three classes of 12 steady tones, in pairs that share a group."""
    random = np.random.default_rng(0)
    rows = [
        [tone(hertz + random.uniform(-10, 10), 0.5, random), name, f"{name} {take // 2}"]
        for name, hertz in PITCHES.items()
        for take in range(12)
    ]
    return write_task(folder, ["label", "group"], rows)
