"""Whether a timeline names the right events at the right times.

    python benchmarks/recordings_events.py ESC50.csv [--model builtin] [--fold 5] [--gain-db 0]

Whole clips of one fold are joined, in a seeded order, with 2 to 6 s of faint hiss between. A cue
belongs to a clip if it lies within it, give or take a quarter of a second. Whether it names the
clip's sound goes by the word list in builtin_words.py. Shares have 95% intervals over clips.
"""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from builtin_words import ESC50, names

import simtl
from simtl.audio import read_audio, write_audio
from simtl.captioning.formats import SUBTITLES, Layout, formatted
from simtl.manifest import read_manifest
from simtl.metrics.intervals import intervals
from simtl.metrics.measure import mean_of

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
            events.append((clip.labels[0].replace(" ", "_"), start, start + len(parts[-1]) / RATE))
    add_noise()
    return np.concatenate(parts), events


def score(cues, events):
    own = [
        [cue for cue in cues if start - TOLERANCE <= cue.start < cue.end <= end + TOLERANCE]
        for _, start, end in events
    ]
    named = [
        any(names(ESC50[label], cue.text) for cue in found)
        for (label, _, _), found in zip(events, own, strict=True)
    ]
    return {
        "clips": len(events),
        "clips_with_a_cue": share([bool(found) for found in own]),
        "clips_named": share(named),
        "cues": len(cues),
        "cues_reaching_into_hiss": len(cues) - sum(map(len, own)),
    }


def share(flags):
    return np.round([np.mean(flags), *intervals([mean_of(flags)])[0]], 3).tolist()


def cues_that_ffmpeg_reads(cues, path):
    named = (("", cue) for cue in cues)
    path.write_text(formatted(named, path.suffix[1:], Layout(timed=True)), "utf-8")
    command = ["ffmpeg", "-v", "error", "-xerror", "-i", path, "-f", "ass", "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout.count(b"\nDialogue:")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest")
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--gain-db", type=float, default=0)
    parser.add_argument("--fold", default="5")
    parser.add_argument("--per-label", type=int, default=8)
    args = parser.parse_args()
    samples, events = join_clips(args.manifest, args.fold, args.per_label)
    with tempfile.TemporaryDirectory() as folder:
        write_audio(path := Path(folder, "joined.wav"), samples * 10 ** (args.gain_db / 20), RATE)
        cues = list(simtl.load(args.model).timeline(path))
        read = {
            form: cues_that_ffmpeg_reads(cues, path.with_suffix(f".{form}")) for form in SUBTITLES
        }
    minutes = round(len(samples) / RATE / 60, 1)
    print(json.dumps({"minutes": minutes, **score(cues, events), "read_by_ffmpeg": read}))


if __name__ == "__main__":
    main()
