"""Text-to-audio recall: each caption of a split is a query, and its own clip is the answer.

python benchmarks/recordings_search.py MANIFEST.csv [--model builtin] [--split test]
"""

import argparse
import json
import os
import tempfile
import time

import numpy as np

import simtl
from simtl.manifest import read_manifest
from simtl.metrics.intervals import group_intervals
from simtl.metrics.measure import mean_of

DEPTHS = (1, 5, 10)


def recall(ranks):
    return {depth: round(sum(rank < depth for rank in ranks) / len(ranks), 3) for depth in DEPTHS}


def recall_with_intervals(ranks, paths):
    """A clip's captions are not independent, so the 95% intervals resample whole clips."""
    hits = [mean_of([rank < depth for rank in ranks]) for depth in DEPTHS]
    ranges = group_intervals(hits, np.unique([str(p) for p in paths], return_inverse=True)[1])
    return {
        d: [v, r and np.round(r, 3).tolist()]
        for (d, v), r in zip(recall(ranks).items(), ranges, strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest")
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    clips = [clip for clip in read_manifest(args.manifest) if clip.split == args.split]
    paths = [clip.path for clip in clips]
    queries = [(caption, clip.path) for clip in clips for caption in clip.captions]
    captioner = simtl.load(args.model)

    similarity = captioner.embed_text(text for text, _ in queries) @ captioner.embed_audio(paths).T
    whole = [
        int((row >= row[paths.index(path)]).sum()) - 1
        for row, (_, path) in zip(similarity, queries, strict=True)
    ]
    searched, seconds = [], []
    with tempfile.TemporaryDirectory() as os.environ["SIMTL_CACHE"]:  # an empty index
        for text, path in queries:
            start = time.perf_counter()
            found = [match.path for match in captioner.search(paths, text, top=len(paths))]
            seconds.append(round(time.perf_counter() - start, 3))
            searched.append(found.index(path) if path in found else len(paths))
    answers = [path for _, path in queries]
    report = {
        "clips": len(clips),
        "queries": len(queries),
        "search": recall_with_intervals(searched, answers),
        "whole_clips": recall_with_intervals(whole, answers),
        "chance": recall(range(len(clips))),
        "first_and_second_query_seconds": seconds[:2],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
