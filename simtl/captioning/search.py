"""Ranking the moments of many recordings by their likeness to a sentence."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simtl.captioning.generator import Generator
from simtl.captioning.memory import Memory
from simtl.captioning.results import Match
from simtl.captioning.timeline import analyse
from simtl.captioning.windows import Windowing
from simtl.encoders import AudioEncoder
from simtl.errors import SimtlError
from simtl.progress import track

Moments = NDArray[np.void]  # records of start, end and embedding


def embed_moments(
    generator: Generator,
    encoder: AudioEncoder,
    fingerprint: str,
    paths: Sequence[Path],
    windowing: Windowing,
    on_error: Callable[[SimtlError], None],
) -> Iterator[tuple[Path, Moments]]:
    """Every good recording's windows. Only new and changed recordings are encoded."""
    width = generator.model.config.bart.width
    record = np.dtype([("start", "<f8"), ("end", "<f8"), ("embedding", "<f4", width)])
    memory = Memory("search", [fingerprint, asdict(windowing)], encoder, paths)
    new = []
    for path in paths:
        if (kept := memory.recall(path)) is None:
            new.append(path)
        else:
            yield path, np.frombuffer(kept, record)
    embedded = analyse(
        encoder,
        new,
        windowing,
        lambda clips: generator.embed([clip.values for clip in clips]).numpy(),
        generator.batch_size,
    )
    for path, windows in zip(track(new, "Indexing"), embedded, strict=True):
        try:
            moments = np.fromiter(windows, record)
        except SimtlError as error:
            on_error(error)
        else:
            memory.keep(path, moments.tobytes())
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
