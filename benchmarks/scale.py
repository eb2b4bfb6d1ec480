"""`simtl train experiment=small` on cached features: its start, an epoch and its memory (Linux).

    python benchmarks/scale.py AUDIOCAPS_TRAIN.csv [--clips 3200] [OVERRIDE ...]

The captions are real, and the features are random arrays of ConvNeXt's shape. It uses only the
command line, so it can time any release that is installed.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

VALIDATION, SHAPE = 100, (31, 768)


def write_task(folder, captions):
    rng = np.random.default_rng(0)
    with (folder / "clips.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["path", "caption", "split"])
        for number, caption in enumerate(captions):
            np.save(folder / f"{number}.npy", rng.standard_normal(SHAPE, np.float32))
            table.writerow([f"{number}.wav", caption, "val" if number < VALIDATION else "train"])


def measure(folder, overrides):
    """Seconds to the first step and for the second epoch with its validation, and peak GB."""
    command = [sys.executable, "-m", "simtl", "train", "experiment=small", "device=cpu"]
    command += ["encoder=npy", f"encoder_weights={folder}", f"data.manifest={folder}/clips.csv"]
    command += [f"out={folder}/run", "train.epochs=2", *overrides]
    began = time.time()
    environment = os.environ | {"SIMTL_CACHE": f"{folder}/cache"}
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment).pid, 0)
    if status:
        sys.exit("the run failed")
    with (folder / "run" / "logs" / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    first, second = (float(row["time"]) for row in rows if row["val_cider_d"])
    return float(rows[0]["time"]) - began, second - first, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--clips", type=int, default=3200)
    options, overrides = parser.parse_known_args()
    with options.captions.open(encoding="utf-8") as file:
        captions = [row["caption"] for row in csv.DictReader(file)][: VALIDATION + options.clips]
    with tempfile.TemporaryDirectory() as scratch:
        write_task(Path(scratch), captions)
        start, epoch, peak = measure(Path(scratch), overrides)
    clips = len(captions) - VALIDATION
    print(f"{clips:,} clips: first step after {start:.1f} s, with the captions' encoding")
    print(f"an epoch in {epoch:.1f} s, {clips / epoch:.0f} captions a second, peak {peak:.2f} GB")
