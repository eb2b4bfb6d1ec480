"""The clips of a run: found, split, checked and encoded."""

import gc
import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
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
from simtl.files import cache_dir, expand
from simtl.manifest import SPLITS, Clip, hold_out_validation, read_manifest, with_splits
from simtl.metrics import normalise
from simtl.progress import note
from simtl.training.processes import Processes
from simtl.training.settings import DATASETS, DataSettings
from simtl.training.sharing import share_out

MOST_WORDS = 200
MOST_STYLES = 100
NAMELESS = ("", "manifest", "metadata", "train")  # files that go by their folder
CLIPS_TIMED = 100  # enough for the usual length, which timelines pad short sounds to


@dataclass(frozen=True)
class Corpus:
    train: list[Clip]  # set by set, with normalised captions. Each has one style, or none.
    val: list[Clip]
    test: list[Clip]  # as listed, with or without audio
    sources: list[dict[str, Any]]  # for the record
    seen: Seen
    styles: list[str]  # the default first. None of them if there is only one.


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
        name = data.manifest
        clips = read_manifest(name, data.clip_column, data.caption_column, need_captions=True)
    elif data.dataset:
        name, clips = _dataset(data.dataset, data.root, data)
    else:
        raise SimtlError(
            "there is nothing to train on: add data.manifest=FILE.csv, "
            "or set data.dataset to clotho or audiocaps"
        )
    sources = {name: hold_out_validation(with_splits(clips, data.split_seed), data.split_seed)}
    for extra in data.extra:
        name, clips = (
            _dataset(extra, None, data) if extra in DATASETS else (extra, read_manifest(extra))
        )
        if name in sources:
            raise SimtlError(f"{extra} is given twice: list each set once")
        sources[name] = [replace(clip, split=clip.split or "train") for clip in clips]
    styles = _set_names([data.manifest or str(data.dataset), *data.extra])
    return {
        name: [_normalised(clip, name, style if data.styles else None) for clip in clips]
        for (name, clips), style in zip(sources.items(), styles, strict=True)
    }


def _dataset(name: str, root: str | None, data: DataSettings) -> tuple[str, list[Clip]]:
    folder = root or cache_dir() / "datasets" / name
    if name == "clotho":
        return name, prepare_clotho(folder, data.offline)
    return f"{name} v{data.version}", prepare_audiocaps(folder, data.offline, data.version)


def _set_names(sets: Sequence[str]) -> list[str]:
    """A file's name up to its first dot, or else its folder's. A number tells equal ones apart."""
    names: list[str] = []
    for each in sets:
        path = Path(os.path.abspath(expand(each)))  # noqa: PTH100 (links keep their names)
        stem = path.name.partition(".")[0].lower()
        name = (path.parent.name.lower() if stem in NAMELESS else stem) or "set"
        names.append(f"{name}-{len(names) + 1}" if name in names else name)
    return names


def styles_of(sources: Iterable[Sequence[Clip]], known: Collection[str]) -> list[str]:
    """Those that need a token: the main set's commonest first, then `init`'s and the others."""
    counts = [
        Counter(style for clip in clips if clip.split == "train" for style in clip.styles)
        for clips in sources
    ]
    styles = [*(style for each in counts for style, _ in each.most_common()), *known]
    if len(distinct := list(dict.fromkeys(styles))) > MOST_STYLES:
        raise SimtlError(
            f"the style column has {len(distinct):,} values ({some_of(distinct, 3)}), and a model "
            f"may have {MOST_STYLES} styles: rename the column, or set data.styles=false"
        )
    return distinct if len(distinct) > 1 else []


def build_corpus(
    sources: dict[str, list[Clip]],
    data: DataSettings,
    cache: FeatureCache,
    seen: Seen,
    processes: Processes | None = None,
    known_styles: Collection[str] = (),
) -> Corpus:
    """`seen` and `known_styles` are what the model that the run starts from has already met.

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
    styles = styles_of(used.values(), known_styles) if data.styles else []
    tokens = list(dict.fromkeys([*known_styles, *styles]))
    records = [_record(name, clips, cache, cached_views[0], tokens) for name, clips in used.items()]
    test = [clip for clip in sources[main] if clip.split == "test"]
    seen = seen.adding(cache.encoder, train, val)
    train = [part for clip in train for part in _by_style(clip, styles).values()]
    parts = (_by_style(clip, styles) for clip in val)
    val = [next(each[style] for style in [*styles, ""] if style in each) for each in parts]
    return Corpus(train, val, test, records, seen, styles)


def _by_style(clip: Clip, styles: Collection[str]) -> dict[str, Clip]:
    """The clip with its captions of each of `styles`. Any others are under the empty name."""
    captions: dict[str, list[str]] = {}
    for caption, style in clip.styled_captions:
        captions.setdefault(style if style in styles else "", []).append(caption)
    return {
        style: replace(clip, captions=tuple(texts), styles=(style,) * len(texts) if style else ())
        for style, texts in captions.items()
    }


def _normalised(clip: Clip, source: str, style: str | None) -> Clip:
    """Only training captions change; the others are references, which scoring reads as written.

    `style` is for captions that have none. Without it, none keeps its own.
    """
    if clip.split == "test":
        return clip
    captions = tuple(map(normalise, clip.captions)) if clip.split == "train" else clip.captions
    if not captions or not all(captions):
        raise SimtlError(f"{source}: {clip.name} lacks a caption with words in it: write one")
    if any(caption.count(" ") >= MOST_WORDS for caption in captions):
        raise SimtlError(f"{source}: {clip.name} has a caption over {MOST_WORDS} words: shorten it")
    styles = (given.lower() or style for _, given in clip.styled_captions) if style else ()
    return replace(clip, captions=captions, styles=tuple(styles))


def _missing(sources: dict[str, list[Clip]], encoder: AudioEncoder, excused: bool) -> set[str]:
    absent: set[str] = set()
    for name, clips in sources.items():
        missing, listed = encoder.missing(clips), Counter(clip.split for clip in clips)
        absent |= {clip.key for clip in missing}
        for split in SPLITS:
            if names := [clip.name for clip in missing if clip.split == split]:
                count = f"{len(names)} of {listed[split]} {split} clips"
                finding = f"{name}: no audio for {count}: {some_of(names)}"
                is_main = name == next(iter(sources))
                if split == "train" and not is_main and len(names) == listed[split]:
                    raise SimtlError(f"{finding}; add its audio, or leave it out of data.extra")
                needed = split == "train" or (split == "val" and is_main)
                if needed and not excused:
                    raise SimtlError(
                        f"{finding}; check the paths with `simtl check`, "
                        "or add data.partial=true to go without"
                    )
                note(finding)
    return absent


def _record(
    name: str, clips: list[Clip], cache: FeatureCache, view: int, styles: list[str]
) -> dict[str, Any]:
    identities = short_digests(cache.encoder, clips)
    train = [clip for clip in clips if clip.split == "train"]
    times = [cache.get(clip, view).times for clip in train[:: 1 + len(train) // CLIPS_TIMED]]
    content: list[object] = [
        (i, clip.split, clip.captions) for i, clip in zip(identities, clips, strict=True)
    ]
    if numbers := {style: number for number, style in enumerate(styles)}:  # a file may be renamed
        content += [numbers.get(style) for clip in clips for style in clip.styles]
    its_styles = sorted({style for clip in train for style in clip.styles})
    return (
        {
            "source": Path(name).name,  # a shared model should not give away its owner's folders
            "clips": dict(Counter(clip.split for clip in clips)),
            "training_captions": sum(len(clip.captions) for clip in train),
            "seconds": round(median(float(t[0] + t[-1]) for t in times), 1) if times else None,
            "fingerprint": hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
        }
        | ({"styles": its_styles} if its_styles else {})
    )
