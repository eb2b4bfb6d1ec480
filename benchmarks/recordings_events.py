"""Whether a timeline names the right events at the right times.

    python benchmarks/recordings_events.py MODEL ESC50.csv [--fold 5] [--per-label 8]

MODEL was trained on `simtl data scenes ESC50.csv`, which trains on folds 1 to 3 and validates on
fold 4. Whole clips of one fold are joined, in a seeded order, with 2 to 6 s of faint noise between.

Each different sound that a cue names is one claim. It is right if the cue lies within a clip of
that label, give or take a quarter of a second. Precision is the share of claims that are right, and
recall the share of clips with a right claim. An exact cue is its clip's label and nothing more.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import simtl
from simtl.audio import read_audio, write_audio
from simtl.captioning.formats import SUBTITLES, WRITERS, Layout
from simtl.manifest import read_manifest

RATE, NOISE_DB, TOLERANCE = 16_000, -55, 0.25


def join_clips(manifest, fold, per_label):
    """The recording, and each clip's (label, start, end)."""
    rng, taken, parts, events = np.random.default_rng(0), Counter(), [], []
    clips = [clip for clip in read_manifest(manifest) if clip.fold == fold]

    def add_noise():
        parts.append(rng.normal(0, 10 ** (NOISE_DB / 20), round(rng.uniform(2, 6) * RATE)))

    for clip in (clips[index] for index in rng.permutation(len(clips))):
        taken[clip.labels] += 1
        if taken[clip.labels] <= per_label:
            add_noise()
            start = sum(map(len, parts)) / RATE
            parts.append(read_audio(clip.path, RATE))
            events.append((clip.labels[0].replace("_", " "), start, start + len(parts[-1]) / RATE))
    add_noise()
    return np.concatenate(parts), events


def score(cues, events):
    def clip_around(cue):
        inside = (e for e in events if e[1] - TOLERANCE <= cue.start < cue.end <= e[2] + TOLERANCE)
        return next(inside, None)

    claims = [
        (cue, name) for cue in cues for name in set(re.split(" while | followed by ", cue.text))
    ]
    right = [event for cue, name in claims if (event := clip_around(cue)) and event[0] == name]
    return {
        "clips": len(events),
        "cues": len(cues),
        "precision": round(len(right) / len(claims), 3),
        "recall": round(len(set(right)) / len(events), 3),
        "exact_cues": sum((clip_around(cue) or [""])[0] == cue.text for cue in cues),
        "cues_reaching_into_quiet": sum(clip_around(cue) is None for cue in cues),
    }


def cues_that_ffmpeg_reads(cues, path):
    with path.open("w", encoding="utf-8") as stream:
        WRITERS[path.suffix[1:]]((("", cue) for cue in cues), stream, Layout(timed=True))
    command = ["ffmpeg", "-v", "error", "-xerror", "-i", path, "-f", "ass", "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout.count(b"\nDialogue:")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("manifest")
    parser.add_argument("--fold", default="5")
    parser.add_argument("--per-label", type=int, default=8)
    args = parser.parse_args()
    samples, events = join_clips(args.manifest, args.fold, args.per_label)
    with tempfile.TemporaryDirectory() as folder:
        write_audio(path := Path(folder, "joined.wav"), samples, RATE)
        cues = list(simtl.load(args.model).timeline(path))
        read = {
            form: cues_that_ffmpeg_reads(cues, path.with_suffix(f".{form}")) for form in SUBTITLES
        }
    minutes = round(len(samples) / RATE / 60, 1)
    print(json.dumps({"minutes": minutes, **score(cues, events), "read_by_ffmpeg": read}))


if __name__ == "__main__":
    main()
