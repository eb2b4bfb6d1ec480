"""Time an audit of 50,000 clips, and a model's record of 40,000, and check what each finds.

    python benchmarks/audit_scale.py ESC50_MANIFEST WORK_FOLDER

The first run fills WORK_FOLDER with 4 GB: every ESC-50 clip at 25 speeds, a semitone apart, each
cut or looped to 5 s. Fold 5 is the test split, and 200 of its clips are replaced by disguised
copies of training clips.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr
from audit_planted import USUAL, disguised

from simtl.audio import read_audio, write_audio
from simtl.audit.cues import survey
from simtl.data.identity import sound_digests
from simtl.data.seen import SEEN_SKETCHES, Seen
from simtl.encoders import AudioEncoder
from simtl.manifest import read_manifest, write_manifest

RATE, SEMITONES, COPIES = 8000, range(-12, 13), 200


def prepare(manifest, work):
    clips, random = [], np.random.default_rng(0)
    for clip in read_manifest(manifest):
        wave, split = read_audio(clip.path, 2 * RATE), "test" if clip.fold == "5" else "train"
        for step in SEMITONES:
            path = work / "audio" / clip.path.stem / f"{step}.wav"
            other = soxr.resample(wave, 2 * RATE * 2 ** (step / 12), RATE, "LQ")
            write_audio(path, np.resize(other, 5 * RATE), RATE)
            clips.append(replace(clip, path=path, split=split, fold=None))
    train, test = (
        random.choice([i for i, c in enumerate(clips) if c.split == split], COPIES, replace=False)
        for split in ("train", "test")
    )
    for source, target in zip(train, test, strict=True):
        wave, codec = read_audio(clips[source].path, RATE), USUAL[source % len(USUAL)]
        write_audio(clips[target].path, disguised(wave, RATE, codec, random), RATE)
    (work / "copies.json").write_text(json.dumps(np.stack([train, test], axis=1).tolist()))
    write_manifest(clips, work / "many.csv")


def main(manifest, work):
    os.environ["SIMTL_CACHE"] = str(work / "cache")
    if not (work / "many.csv").exists():
        prepare(manifest, work)
    clips = read_manifest(work / "many.csv")
    start = time.process_time()
    survey(clips)
    print(f"decoding, unless cached: {time.process_time() - start:.0f} s of processor time")
    shutil.rmtree(work / "cache/matches", ignore_errors=True)
    command = [sys.executable, "-m", "simtl", "audit", "many.csv", "--overwrite"]
    output = subprocess.run([*command, "--json"], cwd=work, check=True, capture_output=True).stdout
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{len(clips):,} clips, audit: {seconds:.0f} CPU s, {usage.ru_maxrss / 2**20:.1f} GB")

    details = json.loads(output)["leak_details"]
    pairs = {tuple(leak["paths"]) for leak in details if leak["kind"] != "same group"}
    copies = {
        (clips[a].name, clips[b].name) for a, b in json.loads((work / "copies.json").read_text())
    }
    others = {name for pair in pairs - copies for name in pair}
    print(f"{len(pairs & copies)} of {COPIES} copies found; {len(others)} clips in other pairs")

    train, test = ([clip for clip in clips if clip.split == split] for split in ("train", "test"))
    sound_digests(clips)  # fills the cache, as training does
    start = time.process_time()
    Seen().adding(AudioEncoder(), train).save(work)
    made, size = time.process_time(), (work / SEEN_SKETCHES).stat().st_size
    named = {clip.name for clip, use in zip(test, Seen.load(work).copies(test), strict=True) if use}
    planted = {copy for _, copy in copies}
    print(
        f"sketches of {len(train):,} clips: {size / 1e6:.1f} MB, made in {made - start:.0f} s. "
        f"Of {len(test):,} test clips they name {len(named & planted)} copies and "
        f"{len(named - planted)} others, in {time.process_time() - made:.0f} s"
    )


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
