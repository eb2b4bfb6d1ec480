"""Time the `simtl data` commands on small and large inputs.

    python benchmarks/data_speed.py CLOTHO_FOLDER AUDIOCAPS_FOLDER

The folders need only the caption files. Empty files stand in for all of AudioCaps' audio, which
these commands find and never open.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from simtl.data import prepare_audiocaps


def timed(title: str, *arguments: object) -> None:
    """Processor time of a whole process, start-up included."""
    command, start = [sys.executable, "-m", "simtl", "data"], sum(os.times()[2:4])
    subprocess.run([*command, *map(str, arguments)], check=True, capture_output=True)
    print(f"{title}: {sum(os.times()[2:4]) - start:.1f} s", flush=True)


def main(clotho: Path, audiocaps: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        timed("Clotho", "clotho", clotho, "--offline", "-o", work / "clotho.csv")
        shutil.copytree(audiocaps / "csv_files_v1", work / "csv_files_v1")
        timed("AudioCaps, no audio", "audiocaps", work, "--offline", "-o", work / "none.csv")
        for clip in prepare_audiocaps(work, offline=True):
            clip.path.parent.mkdir(parents=True, exist_ok=True)
            clip.path.touch()
        timed("AudioCaps, every file", "audiocaps", work, "--offline", "-o", work / "all.csv")
        for count in (10, 500):
            counts = ("--train", count, "--val", 0, "--test", 0)
            timed(f"{count} scenes", "scenes", "-o", work / f"scenes-{count}", *counts)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
