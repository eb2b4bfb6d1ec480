"""The built-in models on recordings that they never learned from.

python -m benchmarks.builtin DATA [--model builtin-whisper] [--split val]

Choose on `--split val`. The test split is for a model that will not change again.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import simtl
from benchmarks.builtin_words import ESC50, MAN, MUSIC, SPEECH, WOMAN, names, place
from recipes import sounds
from recipes.sounds import RATE, Sound, read_sounds, rows
from simtl.audio import Samples, read_audio
from simtl.metrics.intervals import intervals
from simtl.metrics.measure import mean_of

Caption = Callable[[Sequence[Samples]], list[str]]
Figure = tuple[str, Sequence[float]]  # what is measured, and its value for each clip
SCENES = 300


def read(clips: Sequence[Sound]) -> list[Samples]:
    return [read_audio(clip.path, RATE) for clip in clips]


def audiocaps(data: Path, split: str, caption: Caption) -> Iterator[Figure]:
    references = defaultdict(list)
    for row in rows(data / f"AUDIOCAPS/csv_files_v1/{split}.csv"):
        references["{youtube_id}_{start_time}".format(**row)].append(row["caption"])
    paths = sorted((data / "AUDIOCAPS/audio_16000Hz" / split).iterdir())
    wanted = [references[path.stem] for path in paths]
    captions = caption([read_audio(path, RATE) for path in paths])

    def cider(captions: list[str]) -> np.ndarray:
        return np.array(simtl.evaluate(captions, wanted, ["cider_d"]).per_clip["cider_d"])

    yield "AudioCaps, CIDEr-D", cider(captions)
    shuffles = [np.random.default_rng(seed).permutation(captions).tolist() for seed in range(10)]
    yield "the same with the audio shuffled", np.mean(list(map(cider, shuffles)), 0)


def esc50(held_out: list[Sound], caption: Caption) -> Iterator[Figure]:
    clips = [sound for sound in held_out if sound.kind]
    waves = read(clips)
    captions = caption(waves)
    right = [names(ESC50[clip.kind], text) for clip, text in zip(clips, captions, strict=True)]
    yield "ESC-50, names the sound", right
    yield "ESC-50, mentions speech", [names(SPEECH, text) for text in captions]

    rng = np.random.default_rng(0)
    pairs = [rng.choice(len(clips), 2, replace=False) for _ in range(SCENES)]
    pairs = [pair for pair in pairs if clips[pair[0]].kind != clips[pair[1]].kind]
    scenes = [np.concatenate([np.trim_zeros(waves[n]) for n in pair]) for pair in pairs]
    places = [
        [place(ESC50[clips[n].kind], text) for n in pair]
        for pair, text in zip(pairs, caption(scenes), strict=True)
    ]
    both = [None not in pair and pair[0] != pair[1] for pair in places]
    yield "X then Y, names both", both
    yield "of those, in order", [x < y for (x, y), named in zip(places, both, strict=True) if named]


def music(held_out: list[Sound], caption: Caption) -> Iterator[Figure]:
    clips = [sound for sound in held_out if sounds.MUSIC in sound.labels]
    yield "music, named", [names(MUSIC, text) for text in caption(read(clips))]


def voices(held_out: list[Sound], caption: Caption) -> Iterator[Figure]:
    words = {sounds.MALE: (MAN, WOMAN), sounds.FEMALE: (WOMAN, MAN)}
    known = [(s, words[sex]) for s in held_out for sex in words if words.keys() & s.labels == {sex}]
    captions = caption(read([sound for sound, _ in known]))
    for column, figure in enumerate(("right", "wrong")):
        pairs = zip(known, captions, strict=True)
        yield (
            f"a speaker's sex, {figure}",
            [names(sexes[column], text) for (_, sexes), text in pairs],
        )


def measure(data: Path, split: str, caption: Caption) -> dict[str, dict[str, float]]:
    """Each figure with its 95% interval over clips."""
    every = read_sounds(data)
    held_out = [sound for sound in every if sound.split == split]
    figures = [
        *audiocaps(data, split, caption),
        *esc50(held_out, caption),
        *music(held_out, caption),
        *voices([sound for sound in every if sound.split == "val"], caption),
    ]
    results = {}
    for name, values in figures:
        [(low, high)] = intervals([mean_of(values)])
        results[name] = {"mean": np.mean(values), "low": low, "high": high, "clips": len(values)}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/builtin.md describes")
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--split", default="test", choices=["val", "test"])
    options = parser.parse_args()
    model = simtl.load(options.model)
    results = measure(
        options.data, options.split, lambda waves: [c.text for c in model.caption(waves, RATE)]
    )
    for name, result in results.items():
        print("{:34} {mean:.3f}  ({low:.3f} to {high:.3f}, {clips} clips)".format(name, **result))


if __name__ == "__main__":
    main()
