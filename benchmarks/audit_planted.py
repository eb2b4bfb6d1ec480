"""Plant faults in ESC-50, and count how many the audit finds.

    python benchmarks/audit_planted.py ESC50_MANIFEST WORK_FOLDER [SEED]

The manifest needs labels, folds and groups. Every clip is saved as 16-bit WAV at 16 kHz. The leak
search was tuned on folds 1 and 2, so the copies here come from folds 3 and 4. Fold 5 is the test
split. Pairs that nobody planted are judged by their waveforms, which the audit never compares.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from simtl.audio import read_audio, write_audio
from simtl.audit import audit, save_report
from simtl.audit.interventions import round_trip
from simtl.data.leaks import SAME_GROUP
from simtl.manifest import read_manifest, write_manifest

RATE = 16_000
USUAL = [("libmp3lame", 32, 44_100), ("libmp3lame", 16, 16_000), ("libopus", 16, 16_000)]
USUAL += [("aac", 24, 22_050)]
HARSH = [("libmp3lame", 8, 8000), ("libopus", 8, 16_000)]
COPIES_A_CODEC = 50
SAME_WAVEFORM = 0.5  # the correlation of two clips' best half second


def disguised(wave, rate, codec, random):
    """Up to 1 s off each end, but at most a quarter of the energy; another gain; a codec."""
    energy = np.cumsum(wave.astype(float) ** 2)
    first, last = np.searchsorted(energy, [0.25 * energy[-1], 0.75 * energy[-1]])
    start, tail = (random.integers(1 + min(rate, room)) for room in (first, len(wave) - 1 - last))
    gain = np.float32(10 ** (random.uniform(-18, 0) / 20))
    return round_trip(wave[start : len(wave) - tail] * gain, rate, *codec)


def copies_of(clips, codecs, folder, random):
    """Test clips under new names and groups, by the name of their original."""
    pool = [clip for clip in clips if clip.fold in ("3", "4")]
    copies = {}
    for index, codec in zip(random.permutation(len(pool)), codecs, strict=False):
        path = folder / f"copy{len(copies)}.wav"
        wave = read_audio(pool[index].path, RATE)
        write_audio(path, disguised(wave, RATE, codec, random), RATE)
        copies[pool[index].path] = replace(pool[index], path=path, split="test", group=path.stem)
    return copies


def run(clips, manifest):
    write_manifest([replace(clip, fold=None) for clip in clips], manifest)
    result = audit(manifest)
    save_report(result, manifest.with_suffix(".html"), overwrite=True)
    return result, {tuple(manifest.parent / path for path in pair) for pair in result.leaks}


def correlation(first, second):
    """At the best lag, over the half second where the two have most in common."""
    a, b = (np.diff(read_audio(path, 8000).astype(float)) for path in (first, second))
    size = len(a) + len(b)
    lag = np.abs(np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(b, size).conj(), size)).argmax()
    b = np.roll(np.pad(b, (0, len(a))), lag)[: len(a)]
    ab, aa, bb = (np.convolve(x, np.ones(4000), "valid") for x in (a * b, a * a, b * b))
    best = np.abs(ab).argmax()
    return abs(ab[best]) / np.sqrt(aa[best] * bb[best])


def show_giveaways(result, planted=()):
    for each in result.shortcuts["label"].giveaways:
        mark = " (planted class)" * (each.label in planted)
        print(
            f"  {each.cue}: {each.found:.0%} of {each.label}, {each.mistaken:.0%} of the rest{mark}"
        )


def untouched(manifest, work):
    result = audit(manifest)
    save_report(result, work / "untouched.html", overwrite=True)
    print("untouched, across folds:", dict(Counter(leak.kind for leak in result.leak_details)))
    doubtful = set()
    for leak in result.leak_details:
        if leak.kind != SAME_GROUP:
            alike = correlation(*(manifest.parent / path for path in leak.paths))
            doubtful |= set(leak.paths) if alike < SAME_WAVEFORM else set()
            print(f"  {' '.join(leak.paths)}: {leak.agreement:.0%} of bits, waveforms {alike:.2f}")
    flagged = {path for pair in result.leaks for path in pair}
    print(f"  {len(flagged)} clips flagged, {len(doubtful)} not borne out by group or waveform")
    show_giveaways(result)


def main(manifest, work, seed=2):
    random, clips = np.random.default_rng(seed), []
    untouched(manifest, work)
    for clip in read_manifest(manifest):
        path = work / "clean" / f"{clip.path.stem}.wav"
        if not path.exists():
            write_audio(path, read_audio(clip.path, RATE), RATE)
        clips.append(replace(clip, path=path, split="test" if clip.fold == "5" else "train"))

    coded, late = random.choice(sorted({clip.labels[0] for clip in clips}), 2, replace=False)
    faults = {
        coded: lambda wave: round_trip(wave, RATE, "libmp3lame", 16, RATE),
        late: lambda wave: np.pad(wave, (round(random.uniform(0.3, 1) * RATE), 0))[: len(wave)],
    }
    planted = list(clips)
    for index, clip in enumerate(clips):
        if fault := faults.get(clip.labels[0]):
            planted[index] = replace(clip, path=work / "planted" / clip.path.name)
            write_audio(planted[index].path, fault(read_audio(clip.path, RATE)), RATE)
    copies = copies_of(planted, USUAL * 5, work / "planted", random)
    result, pairs = run([*planted, *copies.values()], work / "planted.csv")
    found = sum((original, copy.path) in pairs for original, copy in copies.items())
    print(f"planted: MP3 on {coded}, silence before {late}; {found} of {len(copies)} copies found")
    show_giveaways(result, faults)

    codecs = (USUAL + HARSH) * COPIES_A_CODEC
    copies = copies_of(clips, codecs, work / "codecs", random)
    _, pairs = run([*clips, *copies.values()], work / "codecs.csv")
    hits = Counter(
        codec
        for codec, (original, copy) in zip(codecs, copies.items(), strict=True)
        if (original, copy.path) in pairs
    )
    for codec in USUAL + HARSH:
        print("{} at {} kbit/s and {} Hz:".format(*codec), f"{hits[codec]} of {COPIES_A_CODEC}")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:3]), *map(int, sys.argv[3:]))
