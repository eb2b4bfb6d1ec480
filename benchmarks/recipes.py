"""Cross-validate `recipe=plus` against `experiment=small` on audiocaps-mini, with YAMNet.

    python benchmarks/recipes.py [--folds 5] [--manifest FILE.csv] [--out DIR]

Each clip is captioned once by each recipe, by a model that neither trained nor validated on it.
Runs are kept in `--out`, and a finished one is only scored again.
"""

import argparse
import random
from dataclasses import replace
from pathlib import Path

import simtl
from simtl import training
from simtl.captioning.testing import score_clips
from simtl.cli.overrides import read_settings
from simtl.manifest import hold_out_validation, read_manifest, write_manifest
from simtl.metrics.intervals import differences
from simtl.metrics.measure import mean_of

MINI = Path(__file__).resolve().parents[2] / "shared" / "data" / "audiocaps-mini.csv"
RECIPES = {"small": [], "plus": ["recipe=plus"]}


def folds(clips, count):
    groups = sorted({clip.group or clip.name for clip in clips})
    random.Random(1).shuffle(groups)
    for fold in range(count):
        tested = set(groups[fold::count])
        split = [
            replace(clip, split="test" if (clip.group or clip.name) in tested else "train")
            for clip in clips
        ]
        yield hold_out_validation(split)


def captions_by_variant(manifest, fold, out):
    """Each recipe's captions for the test clips, and plus's with small's way of decoding."""
    test = [clip for clip in read_manifest(manifest) if clip.split == "test"]
    captioners = {}
    for name, recipe in RECIPES.items():
        overrides = ["experiment=small", *recipe, "encoder=yamnet", f"data.manifest={manifest}"]
        overrides += [f"seed={fold}", "score_test=false", f"out={out}/{name}-{fold}"]
        captioners[name] = training.train(read_settings(overrides)[0]).captioner
    small, plus = captioners.values()
    for name, model, decoding in (("training", plus, small), ("decoding", small, plus)):
        mixed = simtl.Captioner(model.checkpoint, model.encoder, decoding.config.decoding)
        captioners[f"plus's {name} alone"] = mixed
    return test, {n: score_clips(c, test, ["cider_d"]).captions for n, c in captioners.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--manifest", type=Path, default=MINI)
    parser.add_argument("--out", type=Path, default=Path("checkpoints/recipes"))
    options = parser.parse_args()

    references, said = [], {}
    for fold, clips in enumerate(folds(read_manifest(options.manifest), options.folds)):
        write_manifest(clips, manifest := options.out / f"fold-{fold}.csv")
        test, variants = captions_by_variant(manifest, fold, options.out)
        references += [clip.captions for clip in test]
        for name, captions in variants.items():
            said.setdefault(name, []).extend(captions)

    scores = {n: simtl.evaluate(c, references, ["cider_d"]).per_clip for n, c in said.items()}
    small = mean_of(scores.pop("small")["cider_d"])
    print(f"CIDEr-D over {len(references)} clips\n{'small':24}{small.corpus:.3f}")
    for name, per_clip in scores.items():
        [gain] = differences([small], [mean_of(per_clip["cider_d"])])
        print(
            f"{name:24}{small.corpus + gain.value:.3f}  {gain.value:+.3f} "
            f"({gain.value / small.corpus:+.0%}), {gain.interval[0]:+.3f} to "
            f"{gain.interval[1]:+.3f}, p = {gain.p_value:.3f}"
        )
