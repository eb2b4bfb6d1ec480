"""Naming, making and checking splits. A group, such as one recording's cuts, stays whole."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from simtl.clip import SPLITS, Clip
from simtl.errors import SimtlError

HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT = 2  # CIDEr-D is undefined on one clip
MOST_HELD_OUT = 1000  # Clotho holds out 1,045

SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("dev", "devel", "development"), "dev"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
}


def split_names(written: Collection[str]) -> dict[str, str]:
    """The standard name of each spelling in one file. Unknown spellings are left out."""
    if not any(written):
        return {"": ""}
    kinds = {name: SPELLINGS[name.lower()] for name in written if name.lower() in SPELLINGS}
    present = set(kinds.values())
    # Clotho trains on "development" and tests on "evaluation"; elsewhere both words mean val.
    meanings = {
        "dev": "val" if "train" in present else "train",
        "eval": "val" if "test" in present and "val" not in present else "test",
    }
    return {name: meanings.get(kind, kind) for name, kind in kinds.items()}


def with_splits(clips: Sequence[Clip], seed: int = 0) -> list[Clip]:
    """Clips with no split get a seeded one, about 80/10/10, that keeps each group whole."""
    if any(clip.split for clip in clips):
        return list(clips)
    return _hold_out(clips, ("test", "val"), seed, None)


def hold_out_validation(clips: Sequence[Clip], seed: int = 0) -> list[Clip]:
    """With training clips but no validation clips, move whole groups from train to val."""
    splits = {clip.split for clip in clips}
    if "val" in splits or "train" not in splits:
        return list(clips)
    return _hold_out(clips, ("val",), seed)


def split_sources(clips: Sequence[Clip], seed: int = 0) -> list[Clip]:
    """`with_splits`, but given folds come first: the last is test, and the one before it val.

    Published folds share a few recordings (four in ESC-50). Only the held-out side keeps them.
    """
    if not any(clip.split for clip in clips):
        folds = fold_order({clip.fold for clip in clips if clip.fold})
        if held_out := dict(zip(folds[:0:-1], ("test", "val"), strict=False)):
            clips = [replace(clip, split=held_out.get(clip.fold or "", "train")) for clip in clips]
    clips = with_splits(clips, seed)
    home = {clip.group: split for split in SPLITS for clip in clips if clip.split == split}
    return [clip for clip in clips if not clip.group or clip.split == home[clip.group]]


def group_key(clip: Clip) -> str:
    """A clip with no group is a group of its own."""
    return f"group {clip.group}" if clip.group else f"clip {clip.name or clip.key}"


def groups_across_splits(clips: Iterable[Clip]) -> dict[str, list[str]]:
    """Each group that lies in more than one split, with those splits."""
    splits = places((clip.group, clip.split) for clip in clips)
    return {g: sorted(each, key=SPLITS.index) for g, each in splits.items() if len(each) > 1}


def groups_across_folds(clips: Iterable[Clip]) -> dict[str, list[str]]:
    folds = places((clip.group, clip.fold) for clip in clips)
    return {group: fold_order(each) for group, each in folds.items() if len(each) > 1}


def places(pairs: Iterable[tuple[str | None, str | None]]) -> dict[str, set[str]]:
    """The splits or folds where each group or class occurs, from (name, place) pairs."""
    by_name = defaultdict(set)
    for name, place in pairs:
        if name and place:
            by_name[name].add(place)
    return {name: by_name[name] for name in sorted(by_name)}


def fold_order(folds: Iterable[str]) -> list[str]:
    """2 before 10."""
    return sorted(folds, key=lambda fold: (len(fold), fold))


def _hold_out(
    clips: Sequence[Clip], splits: Sequence[str], seed: int, pool: str | None = "train"
) -> list[Clip]:
    """Clips of the split `pool` go to `splits`, and the rest of them to train."""
    sizes = Counter(group_key(clip) for clip in clips if (clip.split or None) == pool)
    wanted = min(max(round(HELD_OUT_SHARE * sizes.total()), FEWEST_HELD_OUT), MOST_HELD_OUT)

    def rank(group: str) -> tuple[int, bytes]:
        # A hash makes the split independent of row order. Oversized groups are the last resort.
        return max(sizes[group], 2 * wanted), hashlib.sha256(f"{seed} {group}".encode()).digest()

    waiting = sorted(sizes, key=rank, reverse=True)
    moved: dict[str, str] = {}
    for split in splits:
        taken = 0
        while taken < wanted and len(waiting) > 1:
            group = waiting.pop()
            moved[group] = split
            taken += sizes[group]
        if taken < FEWEST_HELD_OUT:
            raise SimtlError(
                f"{sizes.total()} clips in {len(sizes)} groups are too few to hold out "
                f"{' and '.join(splits)} clips: add clips, or give each a split of your own"
            )
    return [
        replace(clip, split=moved.get(group_key(clip), "train"))
        if (clip.split or None) == pool
        else clip
        for clip in clips
    ]
