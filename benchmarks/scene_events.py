"""Event F1 and order accuracy of a study on composed scenes.

    simtl data scenes esc50.csv -o SCENES
    simtl ablate experiment=small data.manifest=SCENES/manifest.csv out=STUDY
    python benchmarks/scene_events.py SCENES STUDY

F1 is over the labels that the test captions name. Order is counted on the "X, followed by Y"
scenes whose caption names both sounds: it is right if X comes first. Chance is a half.
"""

import argparse
import csv
import re
from collections import defaultdict
from pathlib import Path
from statistics import mean


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def measure(predictions, truth, sequences, label):
    hits = claimed = present = 0
    ordered = []
    for row in rows(predictions):
        real = truth[row["file_name"]]
        named = list(dict.fromkeys(label.findall(row["caption_predicted"])))
        found = [name for name in named if name in real]
        hits, claimed, present = hits + len(found), claimed + len(named), present + len(real)
        if row["file_name"] in sequences and len(found) == len(real):
            ordered.append(found == real)
    return 2 * hits / (claimed + present), ordered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("study", type=Path)
    options = parser.parse_args()

    truth = defaultdict(list)  # in the caption's order
    for event in rows(options.scenes / "events.csv"):
        truth[event["path"]].append(event["label"])
    scenes = rows(options.scenes / "manifest.csv")
    sequences = {scene["path"] for scene in scenes if "followed by" in scene["caption"]}
    longest_first = sorted({name for names in truth.values() for name in names}, key=len)[::-1]
    label = re.compile(rf"\b(?:{'|'.join(map(re.escape, longest_first))})\b")

    for variant in sorted({run.parent for run in options.study.glob("*/seed=*")}):
        runs = [
            measure(predictions, truth, sequences, label)
            for predictions in variant.glob("seed=*/predictions-test.csv")
        ]
        ordered = [right for _, each in runs for right in each]
        f1 = mean(f1 for f1, _ in runs)
        print(f"{variant.name:24} event F1 {f1:.3f}  order {sum(ordered)} of {len(ordered)}")
