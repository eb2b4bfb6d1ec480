"""Results kept in the cache by a clip's content, so that a stopped job goes on where it was."""

import json
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version

from simtl.captioning.results import Caption, Cue, times_and_caption
from simtl.clip import Clip
from simtl.encoders import AudioEncoder
from simtl.files import Store
from simtl.progress import note

VERSION = 2  # raise it whenever the same model and settings would give other results
Results = Iterator[Caption | Cue]  # of one clip; raises if the clip is bad


class ResultCache:
    """`identity` is all that decides a result, apart from the clip."""

    def __init__(
        self, kind: str, identity: object, encoder: AudioEncoder, clips: Sequence[Clip]
    ) -> None:
        self.identity, self.encoder = [VERSION, version("simtl"), identity], encoder
        self.store = Store(kind, self.identity)
        digests = zip(clips, encoder.digests(clips), strict=True)
        self.digests = {clip.key: digest for clip, digest in digests if isinstance(digest, str)}

    def get(self, clip: Clip) -> bytes | None:
        """None if there is no result, or a damaged one."""
        return self.store.get(digest) if (digest := self.digests.get(clip.key)) else None

    def put(self, clip: Clip, result: bytes) -> None:
        if (digest := self.digests.get(clip.key)) and self.encoder.digests([clip]) == [digest]:
            self.store.put(digest, result)  # it did not change while it was read

    def inputs(self, clips: Sequence[Clip]) -> object:
        """All that decides these clips' results, in a form that JSON can hold."""
        return [self.identity, [self.digests.get(clip.key) for clip in clips]]


def continue_captions(
    clips: Sequence[Clip], cache: ResultCache, caption: Callable[[list[Clip]], Iterator[Results]]
) -> Iterator[Results]:
    """`caption` for what the cache lacks. A damaged clip gives no results at all."""
    saved = [cache.get(clip) for clip in clips]
    if done := len(clips) - saved.count(None):
        note(f"{done:,} of {len(clips):,} files were captioned before, and are not redone")
    fresh = caption([clip for clip, rows in zip(clips, saved, strict=True) if rows is None])

    def keeping(clip: Clip, results: Results) -> Results:
        whole = list(results)
        cache.put(clip, json.dumps([_to_row(result) for result in whole]).encode())
        yield from whole

    for clip, rows in zip(clips, saved, strict=True):
        yield keeping(clip, next(fresh)) if rows is None else map(_from_row, json.loads(rows))


Row = tuple[list[float], list[tuple[str, float]]]  # times, if any, and the captions


def _to_row(result: Caption | Cue) -> Row:
    times, best = times_and_caption(result)
    return times, [(caption.text, caption.score) for caption in best.top()]


def _from_row(row: Row) -> Caption | Cue:
    times, caption = row[0], Caption.best_of(row[1])
    return Cue(times[0], times[1], caption) if times else caption
