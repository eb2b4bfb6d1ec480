"""Captioning many files, such that a stopped job goes on where it was."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from simtl.captioning.cache import ResultCache
from simtl.captioning.captioner import Captioner
from simtl.captioning.results import Caption, Cue, times_and_caption
from simtl.captioning.windows import Windowing
from simtl.errors import SimtlError
from simtl.progress import note

Results = Iterator[Caption | Cue]  # of one file; raises if the file is bad


def caption_files(
    captioner: Captioner, paths: Sequence[Path], windowing: Windowing | None
) -> Iterator[Results]:
    """Each file's one caption or, given a `windowing`, its cues."""
    if windowing:
        return captioner.timeline_each(paths, **asdict(windowing))
    return map(_only, captioner.caption_each(paths))


def caption_cache(
    captioner: Captioner, paths: Sequence[Path], windowing: Windowing | None
) -> ResultCache:
    settings = [asdict(captioner.generator.decoding), windowing and asdict(windowing)]
    return ResultCache("captions", [captioner.fingerprint, settings], captioner.encoder, paths)


def continue_files(
    captioner: Captioner, paths: Sequence[Path], windowing: Windowing | None, cache: ResultCache
) -> Iterator[Results]:
    """`caption_files` for what the cache lacks. A damaged file gives no results at all."""
    done = {path: kept for path in paths if (kept := cache.get(path)) is not None}
    if done:
        note(f"{len(done):,} of {len(paths):,} files were captioned before, and are not redone")
    fresh = caption_files(captioner, [path for path in paths if path not in done], windowing)

    def keeping(path: Path, results: Results) -> Results:
        whole = list(results)
        cache.put(path, json.dumps([_to_row(result) for result in whole]).encode())
        yield from whole

    for path in paths:
        yield map(_from_row, json.loads(done[path])) if path in done else keeping(path, next(fresh))


def _only(result: Caption | SimtlError) -> Results:
    if isinstance(result, SimtlError):
        raise result
    yield result


Row = tuple[list[float], list[tuple[str, float]]]  # times, if any, and the captions


def _to_row(result: Caption | Cue) -> Row:
    times, best = times_and_caption(result)
    return times, [(caption.text, caption.score) for caption in best.top()]


def _from_row(row: Row) -> Caption | Cue:
    times, caption = row[0], Caption.best_of(row[1])
    return Cue(times[0], times[1], caption) if times else caption
