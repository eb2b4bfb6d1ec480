"""The time of `simtl probe` with warm features, and of its fits beside scikit-learn's.

python benchmarks/probe.py esc50.csv yamnet whisper-tiny

"""

import argparse
import json
import subprocess
import sys
import time

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from simtl.encoders import FeatureCache, load_audio_encoder
from simtl.hardware import choose_hardware
from simtl.probe import read_task
from simtl.probe.features import LogMelFeatures
from simtl.probe.linear import fit_linear, linear_logits
from simtl.probe.settings import MelSettings


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def plain_accuracy(vectors, clips) -> float:
    names, folds = np.array([(clip.labels[0], clip.fold) for clip in clips]).T
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    named = cross_val_predict(pipeline, vectors.numpy(), names, groups=folds, cv=LeaveOneGroupOut())
    return (named == names).mean()


def own_accuracy(vectors, task) -> float:
    right = 0
    for round_ in task.rounds:
        weights = fit_linear(vectors[round_.train], task.labels.take(round_.train), 1.0, False)
        named = linear_logits(weights, vectors[round_.scored]).argmax(1).numpy()
        right += task.labels.targets[round_.scored, named].sum()
    return right / len(task.scored)


def measure(manifest: str, name: str) -> None:
    task, cache = read_task(manifest), FeatureCache(load_audio_encoder(name, choose_hardware()))
    paths = [clip.path for clip in task.clips]
    for each in (cache, FeatureCache(LogMelFeatures(MelSettings()))):
        each.fill(paths)
    command = [sys.executable, "-m", "simtl", "probe", manifest, "--encoder", name, "--json"]
    seconds, process = timed(lambda: subprocess.run(command, capture_output=True, check=True))
    accuracies = {
        m: found["accuracy"] for m, found in json.loads(process.stdout)["methods"].items()
    }
    print(f"{name}: the whole command takes {seconds:.1f} s, for {accuracies}")

    vectors = torch.stack([cache.get(path).values.mean(0) for path in paths])
    with threadpool_limits(1):  # scikit-learn is several times slower on two threads
        plain, theirs = timed(lambda: plain_accuracy(vectors, task.clips))
        own, ours = timed(lambda: own_accuracy(vectors, task))
    print(
        f"  mean pooling's fits on one thread: scikit-learn {plain:.1f} s ({theirs:.4f}), "
        f"simtl {own:.1f} s ({ours:.4f}), ratio {plain / own:.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="single-label, with folds")
    parser.add_argument("encoders", nargs="+")
    arguments = parser.parse_args()
    for encoder in arguments.encoders:
        measure(arguments.manifest, encoder)
