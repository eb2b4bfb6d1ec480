"""How often each metric prefers the same caption as people do, on FENSE's pairs of captions.

    python benchmarks/judgements.py audiocaps_eval.json clotho_eval.json [--metrics NAMES]

The files are in `dataset/` of blmoistawinde/fense (Zhou et al. 2022). Four people voted on each
pair. Pairs on which they were evenly split are left out, and a metric's tie counts as half right.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from simtl.metrics import METRICS, evaluate, tokenise, unavailable_reason
from simtl.metrics.intervals import group_intervals
from simtl.metrics.measure import mean_of

UNRANKED = ("vocab", "fer")
KINDS = {  # by the prefix of a pair's key
    "HC": "two people",
    "HI": "wrong clip",
    "HM": "person, model",
    "MM": "two models",
}


def read_pairs(path):
    """Each pair's clip number, kind, two captions, their two sets of references, and verdict."""
    for number, clip in enumerate(json.loads(path.read_bytes())):
        for key, pair in clip.items():
            if key[:2] not in KINDS or not pair or not sum(pair[-1]):
                continue
            # A person's caption is among its clip's references, and must not be scored against
            # itself. As in the authors' code, both sides then have one reference fewer.
            first, second = pair[:2]
            left_out = {"HC": (first, second), "MM": ("", "")}.get(key[:2], (first, first))
            references = [
                [text for text in clip["references"] if tokenise(text) != tokenise(caption)]
                for caption in left_out
            ]
            yield number, key[:2], (first, second), references, np.sign(sum(pair[-1]))


def agreement(pairs, metrics):
    """By metric, 1 for each pair that it gets right, 0.5 for a tie and 0 otherwise."""
    _, _, captions, references, verdicts = zip(*pairs, strict=True)
    # One call, so that each distinct sentence is encoded once.
    sides = ([side for pair in each for side in pair] for each in (captions, references))
    per_clip = evaluate(*sides, metrics).per_clip
    leads = {name: scores[::2] - scores[1::2] for name, scores in per_clip.items()}
    return {name: (1 + np.sign(lead) * verdicts) / 2 for name, lead in leads.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--metrics", help="By default, all that can run here.")
    arguments = parser.parse_args()
    ready = [name for name in METRICS if name not in UNRANKED and not unavailable_reason(name)]
    for path in arguments.files:
        pairs = list(read_pairs(path))
        clips, kinds = (np.array([pair[column] for pair in pairs]) for column in (0, 1))
        print(f"\n{path.name}: % of {len(pairs):,} pairs, with a 95% interval over clips")
        print(f"| metric | all | {' | '.join(KINDS.values())} |")
        for name, right in agreement(pairs, arguments.metrics or ready).items():
            [(low, high)] = group_intervals([mean_of(100 * right)], clips)
            cells = [f"{100 * right.mean():.1f} ({low:.1f} to {high:.1f})"]
            cells += [f"{100 * right[kinds == kind].mean():.1f}" for kind in KINDS]
            print(f"| {METRICS[name].title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
