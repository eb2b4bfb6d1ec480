"""Naming, making and checking train, val and test splits."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from simtl.errors import SimtlError
from simtl.manifest.clip import SPLITS, Clip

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
    return _hold_out([replace(clip, split="train") for clip in clips], ("test", "val"), seed)


def hold_out_validation(clips: Sequence[Clip], seed: int = 0) -> list[Clip]:
    """With training clips but no validation clips, move whole groups from train to val."""
    splits = {clip.split for clip in clips}
    if "val" in splits or "train" not in splits:
        return list(clips)
    return _hold_out(clips, ("val",), seed)


def groups_across_splits(clips: Iterable[Clip]) -> dict[str, list[str]]:
    """Each group that lies in more than one split, with those splits."""
    seen = defaultdict(set)
    for clip in clips:
        if clip.group and clip.split:
            seen[clip.group].add(clip.split)
    return {
        group: [split for split in SPLITS if split in splits]
        for group, splits in seen.items()
        if len(splits) > 1
    }


def _hold_out(clips: Sequence[Clip], splits: Sequence[str], seed: int) -> list[Clip]:
    sizes = Counter(_group(clip) for clip in clips if clip.split == "train")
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
        replace(clip, split=moved.get(_group(clip), "train")) if clip.split == "train" else clip
        for clip in clips
    ]


def _group(clip: Clip) -> str:
    return f"group {clip.group}" if clip.group else f"clip {clip.name or clip.path}"
