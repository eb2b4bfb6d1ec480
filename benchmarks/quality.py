"""Train on audiocaps-mini with YAMNet, and score the test clips with their own and others' audio.

    python benchmarks/quality.py small [--seeds 1 2 3] [--manifest FILE.csv] [--out DIR]
    python benchmarks/quality.py paper --seeds 1

Runs are kept in `--out`, and a finished one is only scored again.
"""

import argparse
import random
import statistics
from dataclasses import replace
from pathlib import Path

import torch

import simtl
from simtl import training
from simtl.encoders import FeatureCache
from simtl.evaluation.testing import score_clips
from simtl.manifest import read_manifest
from simtl.metrics import NGRAM_METRICS
from simtl.training import read_settings

MINI = Path(__file__).resolve().parents[2] / "shared" / "data" / "audiocaps-mini.csv"
RECIPES = {
    "small": "experiment=small",
    # So few captions give too few steps for the paper's rate and schedule.
    "paper": "experiment=paper text_encoder=sentence-transformers/all-MiniLM-L6-v2 data.views=0 "
    "model.steps=8 train.epochs=8 train.batch_size=16 train.lr=1e-4 train.projection_lr=2e-3 "
    "train.translator_lr=2e-5 train.beta=0.95 train.warmup_epochs=0.5 train.cycle_epochs=null "
    "train.validations_per_epoch=1 train.patience=8 train.keep_from=0.6",
}
SHOWN = ("bleu_4", "rouge_l", "cider_d")


def with_other_audio(clips):
    """Every clip's references with another clip's audio."""
    order = random.Random(0).sample(clips, len(clips))
    return [replace(clip, path=order[i - 1].path) for i, clip in enumerate(order)]


def nearest_clip_scores(encoder, train, test):
    """Each test clip gets the first caption of the training clip that sounds most like it."""
    cache = FeatureCache(encoder)
    known, asked = (
        torch.stack([cache.get(clip.path).values.mean(0) for clip in clips])
        for clips in (train, test)
    )
    nearest = torch.cosine_similarity(asked[:, None], known, -1).argmax(1)
    captions = [train[index].captions[0] for index in nearest]
    return simtl.evaluate(captions, [clip.captions for clip in test], NGRAM_METRICS).corpus


def agreement(captioner, variant, clips):
    """The variant's scores, and how many of its captions are the usual ones."""
    usual, other = (score_clips(c, clips, NGRAM_METRICS) for c in (captioner, variant))
    same = len(set(usual.predictions) & set(other.predictions))
    return other.scores.corpus, f"{same} of {len(clips)} captions the same"


def show(name, scores, remark=""):
    print(f"{name:28}{''.join(f'{scores[metric]:9.3f}' for metric in SHOWN)}  {remark}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--manifest", type=Path, default=MINI)
    parser.add_argument("--out", type=Path, default=Path("checkpoints/quality"))
    options = parser.parse_args()
    clips = read_manifest(options.manifest)
    train, test = ([clip for clip in clips if clip.split == split] for split in ("train", "test"))

    print(f"{len(test)} test clips".ljust(28) + "".join(f"{metric:>9}" for metric in SHOWN))
    own, shuffled = [], []
    for seed in options.seeds:
        overrides = [*RECIPES[options.recipe].split(), "encoder=yamnet", "score_test=false"]
        overrides += [f"data.manifest={options.manifest}", f"seed={seed}"]
        settings = read_settings([*overrides, f"out={options.out}/{options.recipe}-{seed}"])
        model = training.train(settings).model
        captioner = simtl.load(model, precision="fp32")
        report = score_clips(captioner, test, NGRAM_METRICS)
        own.append(report.scores.corpus)
        shuffled.append(score_clips(captioner, with_other_audio(test), NGRAM_METRICS).scores.corpus)
        show(
            f"seed {seed}",
            own[-1],
            "{:.2f} to {:.2f}".format(*report.scores.intervals()["cider_d"]),
        )
        show(f"seed {seed}, shuffled audio", shuffled[-1])
        if options.recipe == "paper":
            flipped = not captioner.config.decoding.trained_tokens_only
            other = replace(captioner.config.decoding, trained_tokens_only=flipped)
            variant = simtl.Captioner(captioner.checkpoint, captioner.encoder, other)
            show(f"seed {seed}, trained only {flipped}", *agreement(captioner, variant, test))
        for precision in ("bf16", "int8"):
            rounded = simtl.load(model, precision=precision)
            show(f"seed {seed}, {precision}", *agreement(captioner, rounded, test))
    for name, runs in (("mean", own), ("mean, shuffled audio", shuffled)):
        show(name, {metric: statistics.mean(run[metric] for run in runs) for metric in SHOWN})
    show("nearest training clip", nearest_clip_scores(captioner.encoder, train, test))
    for yardstick in report.yardsticks:
        show(yardstick.name, yardstick.scores.corpus)
