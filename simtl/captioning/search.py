"""Ranking the moments of many recordings by their likeness to a sentence."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simtl.captioning.cache import ResultCache
from simtl.captioning.results import Match
from simtl.captioning.timeline import Timed
from simtl.errors import SimtlError
from simtl.progress import track

Moments = NDArray[np.void]  # records of start, end and embedding
Embedded = Iterator[Timed[NDArray[np.float32]]]  # one recording's windows


def index(
    paths: Sequence[Path],
    embed: Callable[[Sequence[Path]], Iterator[Embedded]],
    width: int,
    cache: ResultCache,
    on_error: Callable[[SimtlError], None],
) -> Iterator[tuple[Path, Moments]]:
    """Every good recording's windows. Only new and changed recordings are encoded."""
    record = np.dtype([("start", "<f8"), ("end", "<f8"), ("embedding", "<f4", width)])
    new = []
    for path in paths:
        if (kept := cache.get(path)) is None:
            new.append(path)
        else:
            yield path, np.frombuffer(kept, record)
    for path, windows in zip(track(new, "Indexing"), embed(new), strict=True):
        try:
            moments = np.fromiter(windows, record)
        except SimtlError as error:
            on_error(error)
        else:
            cache.put(path, moments.tobytes())
            yield path, moments


def rank(
    recordings: Iterable[tuple[Path, Moments]],
    query: NDArray[np.float32],
    top: int,
    per_file: int,
) -> list[Match]:
    def matches() -> Iterator[Match]:
        for path, moments in recordings:
            scores = moments["embedding"] @ query
            for best in np.argsort(-scores, kind="stable")[:per_file]:
                start, end = float(moments["start"][best]), float(moments["end"][best])
                yield Match(path, start, end, float(scores[best]))

    return heapq.nsmallest(top, matches(), lambda match: (-match.score, match.path, match.start))
