"""`simtl caption` from start to finish: one file, many files, a busy core, and long recordings.

    python benchmarks/commands.py FOLDER [ROW...] [--model builtin] [--files 1000]

FOLDER's ten-second clips are saved as 32 kHz WAV, which is what ConvNeXt takes, and repeated to
make the files. The long recordings are the same clips end to end, as 44.1 kHz FLAC. Nothing is
cached between files or runs. Each time is the median of `--repeats` runs, and memory is the peak.

The row `convnext` is CoNeTTE's encoder alone, in its own code, on clips already in memory: the
faster of one at a time and batches of 8, scaled to `--files`. Its weights are random, which cost
the same. It needs the oracles' environment, `.venv-parity/bin/python` from `scripts/parity`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from simtl.audio import find_audio, read_audio, write_audio

RATE, CONVNEXT_CLIPS = 32_000, 8
ROWS = ["one", "many", "busy", "timeline", "whole", "convnext"]


def run(*command):
    """A Python process's seconds and peak gigabytes."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{command[:6]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def report(commands, repeats):
    """The commands take turns, so that all meet the same machine."""
    turns = [[run(*command) for command in commands.values()] for _ in range(repeats)]
    for name, runs in zip(commands, zip(*turns, strict=True), strict=True):
        seconds, memory = zip(*runs, strict=True)
        print(f"{name:34}{statistics.median(seconds):8.2f} s{max(memory):6.2f} GB", flush=True)


def make_clips(source, folder, count):
    if not folder.exists():
        clips = (read_audio(path, RATE) for path in find_audio(source))
        whole = (samples for samples in clips if abs(len(samples) / RATE - 10) < 0.05)
        for number, samples in enumerate(islice(whole, count)):
            write_audio(folder / f"{number:05}.wav", samples, RATE)
        for number, path in enumerate(islice(cycle(saved := find_audio(folder)), count)):
            if number >= len(saved):
                (folder / f"{number:05}.wav").hardlink_to(path)
    return find_audio(folder)


def make_recording(clips, path, minutes):
    if not path.exists():
        listing = path.with_suffix(".txt")
        listing.write_text("".join(f"file '{c}'\n" for c in islice(cycle(clips), 6 * minutes)))
        joined = ["-f", "concat", "-safe", "0", "-i", listing]
        subprocess.run(["ffmpeg", "-v", "error", *joined, "-ar", "44100", path], check=True)
    return path


def convnext(clips, files, repeats):
    import torch

    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "parity"))
    import encoders_upstream

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        frames = encoders_upstream.convnext(Path(folder)).frames
        waves = [torch.from_numpy(read_audio(clip, RATE)) for clip in clips[:CONVNEXT_CLIPS]]
        waves = torch.nn.utils.rnn.pad_sequence(waves, batch_first=True)

        def seconds(size):
            start = time.perf_counter()
            for batch in waves.split(size):
                frames(batch)
            return (time.perf_counter() - start) / len(waves) * files

        frames(waves[:1])
        best = min(statistics.median(seconds(n) for _ in range(repeats)) for n in (1, len(waves)))
    print(f"{f'ConvNeXt alone, {files:,} clips':34}{best:8.2f} s")


def main(options, work):
    clips = make_clips(options.folder, work / f"clips-{options.files}", options.files)
    caption = ["-m", "simtl", "caption", "--model", options.model, "--precision", options.precision]
    many, repeats = [*caption, clips[0].parent], options.repeats
    for row in options.rows or ROWS:
        if row == "one":
            report(
                {"import torch": ["-c", "import torch"], "one file": [*caption, clips[0]]}, repeats
            )
        elif row == "many":
            report({f"{len(clips):,} files": many}, repeats)
        elif row == "busy":
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
                try:
                    report({f"{len(clips):,} files, one core busy": many}, repeats)
                finally:
                    other.kill()
        elif row == "convnext":
            convnext(clips, len(clips), repeats)
        else:
            kind, extra = ("timeline", ["--timeline"]) if row == "timeline" else ("one caption", [])
            for minutes in (6, 60 if row == "timeline" else 240):
                path = make_recording(clips, work / f"{minutes}.flac", minutes)
                report({f"{kind} of {minutes} minutes": [*caption, path, *extra]}, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", choices=[[], *ROWS], metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, (arguments.keep or Path(scratch)).absolute())
