"""Ranking the moments of many recordings by their likeness to a sentence."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simtl.captioning.cache import ResultCache
from simtl.captioning.inference import Timed
from simtl.captioning.results import Match, Noted
from simtl.clip import Clip
from simtl.errors import SimtlError
from simtl.progress import track

Moments = NDArray[np.void]  # records of start, end and embedding
Embedded = Noted[Timed[NDArray[np.float32]]]  # one clip's moments


def index(
    clips: Sequence[Clip],
    embed: Callable[[Sequence[Clip]], Iterator[Embedded]],
    width: int,
    cache: ResultCache,
    on_error: Callable[[SimtlError], None],
) -> Iterator[tuple[Clip, Moments]]:
    """Every good clip's moments. Only new and changed clips are encoded."""
    record = np.dtype([("start", "<f8"), ("end", "<f8"), ("embedding", "<f4", width)])
    new = []
    for clip in clips:
        if (kept := cache.get(clip)) is None:
            new.append(clip)
        else:
            yield clip, np.frombuffer(kept, record)
    for clip, windows in zip(track(new, "Indexing"), embed(new), strict=True):
        try:
            moments = np.fromiter(windows, record)
        except SimtlError as error:
            on_error(error)
        else:
            cache.put(clip, moments.tobytes(), windows.notes)
            yield clip, moments


def rank(
    recordings: Iterable[tuple[Clip, Moments]],
    query: NDArray[np.float32],
    top: int,
    per_file: int,
) -> list[Match]:
    def matches() -> Iterator[Match]:
        for clip, moments in recordings:
            scores = moments["embedding"] @ query
            for best in np.argsort(-scores, kind="stable")[:per_file]:
                start, end = float(moments["start"][best]), float(moments["end"][best])
                yield Match(clip.file, start, end, float(scores[best]))

    listed, uses = [], Counter[Path]()  # a file may be several clips
    for match in sorted(matches(), key=lambda match: (-match.score, match.path, match.start)):
        uses[match.path] += 1
        if uses[match.path] <= per_file:
            listed.append(match)
    return listed[:top]
