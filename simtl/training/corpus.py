"""The clips of a run: found, split, checked and encoded."""

import gc
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from simtl.data import prepare_audiocaps, prepare_clotho
from simtl.data.identity import short_digests, sound_digests
from simtl.data.leaks import leaked_into_training
from simtl.data.seen import Seen
from simtl.encoders import AudioEncoder, FeatureCache
from simtl.errors import SimtlError, some_of
from simtl.files import cache_dir
from simtl.manifest import SPLITS, Clip, hold_out_validation, read_manifest, with_splits
from simtl.metrics import normalise
from simtl.progress import note
from simtl.training.processes import Processes
from simtl.training.settings import DataSettings
from simtl.training.sharing import share_out

MOST_WORDS = 200
CLIPS_TIMED = 100  # enough for the usual length, which timelines pad short sounds to


@dataclass(frozen=True)
class Corpus:
    train: list[Clip]  # with normalised captions
    val: list[Clip]
    test: list[Clip]  # as listed, with or without audio
    sources: list[dict[str, Any]]  # for the record
    seen: Seen


@contextmanager
def _uncollected() -> Iterator[None]:
    """Looking for cycles among 400,000 rows, which have none, takes a third of their reading."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_uncollected()
def read_sources(data: DataSettings) -> dict[str, list[Clip]]:
    """Each source's clips. The first is the one that validates and tests."""
    if data.manifest:
        name, clips = (
            data.manifest,
            read_manifest(data.manifest, data.clip_column, data.caption_column, need_captions=True),
        )
    elif data.dataset in ("clotho", "audiocaps"):
        name, root = data.dataset, data.root or cache_dir() / "datasets" / data.dataset
        if name == "clotho":
            clips = prepare_clotho(root, data.offline)
        else:
            name += f" v{data.version}"
            clips = prepare_audiocaps(root, data.offline, data.version)
    else:
        raise SimtlError(
            "there is nothing to train on: add data.manifest=FILE.csv, "
            "or set data.dataset to clotho or audiocaps"
        )
    sources = {name: hold_out_validation(with_splits(clips, data.split_seed), data.split_seed)}
    for extra in data.extra:
        if extra in sources:
            raise SimtlError(f"{extra} is given twice: list each manifest once")
        sources[extra] = [replace(c, split=c.split or "train") for c in read_manifest(extra)]
    return {name: [_normalised(clip, name) for clip in clips] for name, clips in sources.items()}


def build_corpus(
    sources: dict[str, list[Clip]],
    data: DataSettings,
    cache: FeatureCache,
    seen: Seen,
    processes: Processes | None = None,
) -> Corpus:
    """`seen` is what the model that the run starts from has already met.

    All `processes` must call it at once: they share the decoding and the encoding.
    """
    main = next(iter(sources))
    unusable = _missing(sources, cache.encoder, data.partial)
    present = [[clip for clip in clips if clip.key not in unusable] for clips in sources.values()]
    for identify in (sound_digests, cache.encoder.digests):
        share_out(processes, identify, [clip for clips in present for clip in clips])
    with processes.first_on_each_machine() if processes else nullcontext():
        leaked = leaked_into_training(present, cache.encoder, data.drop_leaks)
    held_out = [clip for clip in present[0] if seen and clip.split != "train"]
    learned = seen.learned_before(cache.encoder, held_out, data.drop_leaks)

    def kept(name: str, split: str) -> list[Clip]:
        return [
            clip
            for clip in sources[name]
            if clip.split == split
            and clip.key not in unusable
            and clip.key not in (leaked if split == "train" else learned)
        ]

    cached_views = range(1, data.views + 1) if data.views and not data.fresh_views else [0]
    val, train = kept(main, "val"), [clip for name in sources for clip in kept(name, "train")]
    bad: dict[Clip, SimtlError] = {}
    for clips, views in (val, [0]), (train, cached_views):
        share_out(processes, partial(cache.fill, views=views), clips)
        bad |= cache.fill(clips, views)
    if bad and not data.drop_unreadable:
        raise SimtlError(
            f"{some_of(list(bad.values()), 3)} (or add data.drop_unreadable=true to train without)"
        )
    for error in bad.values():
        note(f"left out: {error}")
    unusable |= {clip.key for clip in bad}

    used = {name: kept(name, "train") for name in sources}
    train, val = [clip for clips in used.values() for clip in clips], kept(main, "val")
    if not train or len(val) < 2:
        raise SimtlError(
            f"{main} has usable audio for {len(train)} training and {len(val)} validation clips: "
            "at least 1 and 2 are needed, so check the paths and splits with `simtl check`"
        )
    used[main] += val
    records = [_record(name, clips, cache, cached_views[0]) for name, clips in used.items()]
    test = [clip for clip in sources[main] if clip.split == "test" and clip.key not in learned]
    return Corpus(train, val, test, records, seen.adding(cache.encoder, train, val))


def _normalised(clip: Clip, source: str) -> Clip:
    """Only training captions change; the others are references, which scoring reads as written."""
    if clip.split == "test":
        return clip
    captions = tuple(map(normalise, clip.captions)) if clip.split == "train" else clip.captions
    if not captions or not all(captions):
        raise SimtlError(f"{source}: {clip.name} lacks a caption with words in it: write one")
    if any(caption.count(" ") >= MOST_WORDS for caption in captions):
        raise SimtlError(f"{source}: {clip.name} has a caption over {MOST_WORDS} words: shorten it")
    return replace(clip, captions=captions)


def _missing(sources: dict[str, list[Clip]], encoder: AudioEncoder, excused: bool) -> set[str]:
    absent: set[str] = set()
    for name, clips in sources.items():
        missing, listed = encoder.missing(clips), Counter(clip.split for clip in clips)
        absent |= {clip.key for clip in missing}
        for split in SPLITS:
            if names := [clip.name for clip in missing if clip.split == split]:
                count = f"{len(names)} of {listed[split]} {split} clips"
                finding = f"{name}: no audio for {count}: {some_of(names)}"
                if split != "test" and not excused:
                    fix = (
                        "check the paths with `simtl check`, or add data.partial=true to go without"
                    )
                    raise SimtlError(f"{finding}; {fix}")
                note(finding)
    return absent


def _record(name: str, clips: list[Clip], cache: FeatureCache, view: int) -> dict[str, Any]:
    identities = short_digests(cache.encoder, clips)
    train = [clip for clip in clips if clip.split == "train"]
    times = [cache.get(clip, view).times for clip in train[:: 1 + len(train) // CLIPS_TIMED]]
    content = [(i, clip.split, clip.captions) for i, clip in zip(identities, clips, strict=True)]
    return {
        "source": Path(name).name,  # a shared model should not give away its owner's folders
        "clips": dict(Counter(clip.split for clip in clips)),
        "training_captions": sum(len(clip.captions) for clip in train),
        "seconds": round(median(float(t[0] + t[-1]) for t in times), 1) if times else None,
        "fingerprint": hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
    }
