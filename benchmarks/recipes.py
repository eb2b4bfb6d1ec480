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
from simtl.cli.overrides import read_settings
from simtl.evaluation.testing import score_clips
from simtl.manifest import hold_out_validation, read_manifest, write_manifest
from simtl.metrics.intervals import differences
from simtl.metrics.measure import mean_of

MINI = Path(__file__).resolve().parents[2] / "shared" / "data" / "audiocaps-mini.csv"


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


def captions_by_recipe(manifest, fold, out):
    """`plus` changes only the decoding, so both recipes caption with one trained model."""
    overrides = ["experiment=small", "encoder=yamnet", f"data.manifest={manifest}", f"seed={fold}"]
    overrides += ["score_test=false", f"out={out}/small-{fold}"]
    small = training.train(read_settings(overrides)[0]).captioner
    [settings] = read_settings([*overrides, "recipe=plus"])
    plus = simtl.Captioner(small.checkpoint, small.encoder, settings.decoding)
    test = [clip for clip in read_manifest(manifest) if clip.split == "test"]
    return test, [score_clips(each, test, ["cider_d"]).captions for each in (small, plus)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--manifest", type=Path, default=MINI)
    parser.add_argument("--out", type=Path, default=Path("checkpoints/recipes"))
    options = parser.parse_args()

    references, small, plus = [], [], []
    for fold, clips in enumerate(folds(read_manifest(options.manifest), options.folds)):
        write_manifest(clips, manifest := options.out / f"fold-{fold}.csv")
        test, (by_beams, by_consensus) = captions_by_recipe(manifest, fold, options.out)
        references += [clip.captions for clip in test]
        small += by_beams
        plus += by_consensus

    before, after = (
        mean_of(simtl.evaluate(captions, references, ["cider_d"]).per_clip["cider_d"])
        for captions in (small, plus)
    )
    [gain] = differences([before], [after])
    print(
        f"CIDEr-D, {len(references)} clips: small {before.corpus:.3f}, plus {after.corpus:.3f}\n"
        f"gain {gain.value:+.3f} ({gain.value / before.corpus:+.0%}), "
        f"{gain.interval[0]:+.3f} to {gain.interval[1]:+.3f}, p = {gain.p_value:.3f}"
    )
