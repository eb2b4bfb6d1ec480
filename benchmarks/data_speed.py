"""Time reading AudioCaps, composing scenes and the leak check.

    python benchmarks/data_speed.py AUDIOCAPS_FOLDER WORK_FOLDER

The folder needs version 1's caption files and some of the audio. The first run fills WORK_FOLDER
with 50,000 short clips and their digests.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from simtl.audio import write_audio
from simtl.data import find_leaks, prepare_audiocaps
from simtl.manifest import Clip, write_manifest

MANY, REAL = 50_000, 1_000
LEAK_CHECK = (
    "import sys; from simtl.data import find_leaks; from simtl.manifest import read_manifest;"
    "find_leaks(read_manifest(sys.argv[1]))"
)


def timed(title: str, *arguments: object) -> None:
    """A whole process, start-up included."""
    before, start = os.times(), time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{title}: {seconds:.1f} s on {cpu / seconds:.1f} cores")


def numbered_clips(folder: Path, count: int, suffix: str) -> list[Clip]:
    folder.mkdir(parents=True, exist_ok=True)
    return [Clip(folder / f"{n}{suffix}", split="train" if n else "test") for n in range(count)]


def main(audiocaps: Path, work: Path) -> None:
    os.environ["SIMTL_CACHE"] = str(work / "cache")
    if not (work / "many.csv").exists():
        many, rng = numbered_clips(work / "many", MANY, ".wav"), np.random.default_rng(0)
        for clip in many:
            write_audio(clip.path, rng.uniform(-1, 1, 1000), 16_000)
        find_leaks(many)
        write_manifest(many, work / "many.csv")

    with tempfile.TemporaryDirectory(dir=work) as name:
        scratch, data = Path(name), ("-m", "simtl", "data")
        timed("AudioCaps", *data, "audiocaps", audiocaps, "--offline", "-o", scratch / "all.csv")
        timed("500 synthesised scenes", *data, "scenes", "-o", scratch / "scenes")

        recordings = [c.path for c in prepare_audiocaps(audiocaps, offline=True) if c.path.exists()]
        real = numbered_clips(scratch / "real", REAL, recordings[0].suffix)
        for number, clip in enumerate(real):
            clip.path.symlink_to(recordings[number % len(recordings)])
        write_manifest(real, scratch / "real.csv")
        timed(f"leak check, {REAL:,} new clips", "-c", LEAK_CHECK, scratch / "real.csv")
        timed(f"leak check, {MANY:,} known clips", "-c", LEAK_CHECK, work / "many.csv")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
