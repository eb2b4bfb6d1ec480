"""The paper's rows, and what the best systems add, on scenes in which order matters.

    python benchmarks/order.py train [OVERRIDE ...] --esc50 ESC50.csv [--rows ROW ...] [--seeds 1 2]
    python benchmarks/order.py table [--split val]
    python benchmarks/order.py probe --rows momentum fusion --seeds 1

Scenes and runs are kept in `--out`. `train` skips finished runs and those that another process is
training, so it may be started twice. Choose settings with `--split val`.
"""

import argparse
import csv
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import simtl
from simtl.data import compose_scenes
from simtl.encoders import FeatureCache
from simtl.evaluation.comparison import System, compare_systems
from simtl.evaluation.testing import score_clips
from simtl.manifest import read_manifest, read_predictions
from simtl.metrics import evaluate, normalise
from simtl.metrics.measure import Measure, ratio
from simtl.training import read_settings, train

SCENES = {"train": 3000, "val": 200, "test": 1000}  # from folds 1 to 3, fold 4 and fold 5
COMMON = (
    "experiment=small encoder=efficientat encoder_weights={efficientat} data.views=0 "
    "train.epochs=12 score_test=false logger=csv"
)
LONGER = "init={momentum} train.epochs=2 train.lr=3e-4"
# Each row's baseline, and its overrides.
ROWS = {
    "bart": ("bart", "ablation=bart"),
    "contrastive": ("bart", "ablation=contrastive"),
    "translator": ("bart", "ablation=translator"),
    "momentum": ("bart", "ablation=momentum"),
    "fusion": ("momentum", "encoder=[efficientat,yamnet] encoder_weights=[{efficientat},{yamnet}]"),
    "layer-mix": ("momentum", "encoder_layer=mix"),
    "mixup": ("momentum", "train.mixup=0.4"),
    "rerank": ("momentum", None),  # it needs no training
    "longer": ("momentum", LONGER),
    "fine-tuned": ("momentum", f"{LONGER} train.encoder_lr=1e-4"),
}
RERANK = 0.5
LINK = re.compile(" followed by | while ")


def folder(row, seed):
    return options.out / row / f"seed={seed}"


def predictions(row, seed, split):
    return folder(row, seed) / f"predictions-{split}.csv"


def held_out(split):
    return [clip for clip in read_manifest(manifest) if clip.split == split]


def trained(row, seed):
    momentum = folder("momentum", seed) / "model"
    if row == "rerank":
        return simtl.load(momentum, decoding={"rerank": RERANK})
    weights = {name: getattr(options, name) or "null" for name in ("efficientat", "yamnet")}
    overrides = [
        override.format(momentum=momentum, **weights)
        for override in f"{COMMON} {ROWS[row][1]}".split()
    ]
    overrides += [f"data.manifest={manifest}", f"out={folder(row, seed)}", f"seed={seed}", *extra]
    last = {override.partition("=")[0]: override for override in overrides}
    return train(read_settings(list(last.values()))).captioner


def run(row, seed, timeout=0):
    """Gives up after `timeout` seconds if another process has this run; -1 waits for it."""
    if row in ("rerank", "longer", "fine-tuned"):
        run("momentum", seed, timeout=-1)
    with suppress(Timeout), FileLock(options.out / f".{row}-{seed}.lock", timeout):
        if not predictions(row, seed, "test").exists():
            captioner = trained(row, seed)
            folder(row, seed).mkdir(parents=True, exist_ok=True)
            for split in ("val", "test"):
                report = score_clips(captioner, held_out(split), ["cider_d"])
                report.save_predictions(predictions(row, seed, split))


def train_rows():
    options.out.mkdir(parents=True, exist_ok=True)
    with FileLock(options.out / ".scenes.lock"):
        if not manifest.exists():
            if not options.esc50:
                parser.error("give --esc50, a manifest with ESC-50's labels, folds and groups")
            compose_scenes(manifest.parent, options.esc50, **SCENES)
    for seed, row in product(options.seeds, options.rows):
        run(row, seed)


def score(file, clips):
    """CIDEr-D. And on "X followed by Y": how often both are named, and then how often X first."""
    written = read_predictions(file)
    captions = [written[clip.name] for clip in clips]
    counts = np.zeros((len(clips), 3))  # in order, both named, a sequence
    for count, clip, caption in zip(counts, clips, captions, strict=True):
        truth, named = normalise(clip.captions[0]).split(" followed by "), LINK.split(caption)
        if len(truth) == 2:
            count[:] = named == truth, sorted(named) == sorted(truth), True
    scores = evaluate(captions, [clip.captions for clip in clips], ["cider_d"])
    measures = scores.measures | {
        name: Measure(columns, lambda sums: ratio(sums[:, 0], sums[:, 1]))
        for name, columns in (("both", counts[:, 1:]), ("order", counts[:, :2]))
    }
    corpus = {name: measure.corpus for name, measure in measures.items()}
    return replace(scores, corpus=corpus, measures=measures)


def probe():
    """What limits a row. Of the sounds that overlap no other, how many does its captioner name,
    and how many a linear classifier on the same features, which is told where each sound lies?"""
    clips = {c.name: c for c in read_manifest(manifest) if " while " not in c.captions[0]}
    with manifest.with_name("events.csv").open(encoding="utf-8-sig", newline="") as file:
        events = [event for event in csv.DictReader(file) if event["path"] in clips]
    known, asked = (
        [event for event in events if clips[event["path"]].split == split]
        for split in ("train", options.split)
    )

    def pooled(cache, event):
        frames = cache.get(clips[event["path"]])
        start, end = float(event["start"]), float(event["end"])
        distance = (start - frames.times).maximum(frames.times - end).clamp(min=0)
        return frames.values[distance == distance.min()].mean(0).numpy()

    def named(captions, events):
        return np.mean([e["label"] in LINK.split(captions[e["path"]]) for e in events])

    for row, seed in product(options.rows, options.seeds):
        captioner = simtl.load(folder(row, seed) / "model")
        cache = FeatureCache(captioner.encoder)
        cache.fill(list(clips.values()))
        linear = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500))
        linear.fit([pooled(cache, e) for e in known], [e["label"] for e in known])
        accuracy = linear.score([pooled(cache, e) for e in asked], [e["label"] for e in asked])
        scenes = list(dict.fromkeys(clips[event["path"]] for event in known[:500]))
        by_heart = dict(score_clips(captioner, scenes, ["cider_d"]).predictions)
        held = read_predictions(predictions(row, seed, options.split))
        print(
            f"{row}, seed {seed}: the captioner names {named(by_heart, known[:500]):.3f} of 500 "
            f"training sounds and {named(held, asked):.3f} of {len(asked)} {options.split} sounds; "
            f"the classifier names {accuracy:.3f}"
        )


def table():
    """A row and its baseline are compared on the seeds that both have finished."""
    clips, split = held_out(options.split), options.split
    scores = {
        row: {
            s: score(f, clips) for s in options.seeds if (f := predictions(row, s, split)).exists()
        }
        for row in ROWS
    }
    pairs = [(row, ROWS[row][0]) for row in options.rows]
    for row, baseline in [*pairs, ("fine-tuned", "longer")]:
        if not (seeds := sorted(scores[row].keys() & scores[baseline].keys())):
            continue
        systems = [System(name, [scores[name][s] for s in seeds]) for name in (baseline, row)]
        result = compare_systems(systems).rows[1]
        cells = [f"{row} - {baseline}".ljust(24)]
        for name, gain in result.differences.items():
            span = "{:+.3f} to {:+.3f}".format(*gain.interval)
            cells.append(f"{name} {result.scores[name]:.3f} {gain.value:+.3f} ({span})")
        by_seed = (f"{scores[row][seed].corpus['cider_d']:.2f}" for seed in seeds)
        print(*cells, "by seed", *by_seed, sep="  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "table", "probe"])
    parser.add_argument("--out", type=Path, default=Path("checkpoints/order"))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--esc50", type=Path, help="needed until the scenes are composed")
    parser.add_argument("--efficientat", type=Path, help="its weights, if not the published ones")
    parser.add_argument("--yamnet", type=Path, help="likewise")
    options, extra = parser.parse_known_args()
    manifest = options.out / "scenes" / "manifest.csv"
    {"train": train_rows, "table": table, "probe": probe}[options.job]()
