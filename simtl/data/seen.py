"""A model's record of the audio that it has met, which travels in its folder."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from simtl.audio.fingerprints import SKETCH, from_sketches
from simtl.audio.matching import find_matches
from simtl.clip import Clip
from simtl.data.identity import (
    DIGITS,
    Encoder,
    read_fingerprints,
    sound_digests,
    sound_sketches,
    source_digests,
)
from simtl.errors import SimtlError, some_of
from simtl.files import atomic, save_text
from simtl.progress import note

SEEN_AUDIO, SEEN_SKETCHES = SEEN_FILES = ("seen_audio.json", "seen_sketches.npy")
ROW = np.dtype([("sketch", SKETCH), ("trained", "?")])  # or only validated on
SKETCHES_AT_ONCE = 20_000
MOST_NAMED = 20


@dataclass(frozen=True, eq=False)
class Seen:
    """Digests find the same bytes or samples. Sketches find a recording after a codec or a cut."""

    digests: dict[str, str] = field(default_factory=dict)  # -> "train" or "val"
    sketches: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, ROW))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Raises OSError or ValueError for a damaged folder. Models of 0.2.0 have no sketches."""
        digests = json.loads((folder / SEEN_AUDIO).read_bytes())
        sketches = np.zeros(0, ROW)
        if (folder / SEEN_SKETCHES).exists():
            with (folder / SEEN_SKETCHES).open("rb") as file:
                sketches = np.lib.format.read_array(file)
        if not isinstance(digests, dict) or sketches.dtype != ROW:
            raise ValueError(f"{SEEN_AUDIO} or {SEEN_SKETCHES} is not a record of audio")
        return cls(digests, sketches)

    def save(self, folder: Path) -> None:
        save_text(folder / SEEN_AUDIO, json.dumps(self.digests))
        np.save(data := io.BytesIO(), self.sketches)  # to a path, numpy would add a suffix
        with atomic(folder / SEEN_SKETCHES) as scratch:
            scratch.write_bytes(data.getbuffer())

    def adding(self, encoder: Encoder, train: Sequence[Clip], val: Sequence[Clip] = ()) -> Self:
        """This record, with more clips. Training on a clip outranks validating on it."""
        digests, rows = dict(self.digests), [self.sketches]
        for use, clips in (("train", train), ("val", val)):
            sounds, sketches = sound_sketches(clips)
            for digest in filter(None, [*source_digests(encoder, clips), *sounds]):
                digests[digest[:DIGITS]] = min(use, digests.get(digest[:DIGITS], use))
            rows.append(np.empty(len(sketches), ROW))
            rows[-1]["sketch"], rows[-1]["trained"] = sketches, use == "train"
        joined = np.concatenate(rows)
        # Sorting hides the manifest's order, and drops what a parent model had already met.
        return type(self)(digests, np.unique(joined.view(f"V{ROW.itemsize}")).view(ROW))

    def __or__(self, other: Self) -> Self:
        """What either model has met, for an ensemble or an average."""
        trained = {digest: use for digest, use in self.digests.items() if use == "train"}
        joined = np.concatenate([self.sketches, other.sketches]).view(f"V{ROW.itemsize}")
        return type(self)(self.digests | other.digests | trained, np.unique(joined).view(ROW))

    def __bool__(self) -> bool:
        return bool(self.digests)

    def uses(self, encoder: Encoder, clips: Sequence[Clip]) -> list[str | None]:
        """For each clip, "train" or "val" if the model has met that very audio, else None."""
        if not self:
            return [None] * len(clips)
        keys = zip(source_digests(encoder, clips), sound_digests(clips), strict=True)
        each = ([self.digests.get(digest[:DIGITS]) for digest in pair] for pair in keys)
        return [min(filter(None, uses), default=None) for uses in each]

    def copies(self, clips: Sequence[Clip]) -> list[str | None]:
        """Likewise for its recording, whatever the codec, cut or gain."""
        uses: list[str | None] = [None] * len(clips)
        if not len(self.sketches):
            return uses
        prints = list(read_fingerprints(clips, sound_digests(clips)))
        for start in range(0, len(self.sketches), SKETCHES_AT_ONCE):
            rows = self.sketches[start : start + SKETCHES_AT_ONCE]
            sides = np.repeat([0, 1], [len(prints), len(rows)])
            both = prints + from_sketches(rows["sketch"])
            for match in find_matches(both, sides, sketches=True):
                use = "train" if rows["trained"][match.second - len(prints)] else "val"
                uses[match.first] = min(use, uses[match.first] or use)
        return uses

    def notes(self, encoder: Encoder, clips: Sequence[Clip]) -> list[str]:
        """Sentences that name those of the scored clips that are not new to the model."""
        uses = self.uses(encoder, clips)
        new = [clip for clip, use in zip(clips, uses, strict=True) if not use]
        copies = self.copies(new)
        findings = {
            "the model was trained on {} of these clips": _named(clips, uses, "train"),
            "{} of these clips chose this checkpoint": _named(clips, uses, "val"),
            "{} of these clips are re-encoded or cut copies of training clips": _named(
                new, copies, "train"
            ),
            "{} of these clips are re-encoded or cut copies of validation clips": _named(
                new, copies, "val"
            ),
        }
        return [
            f"not held out: {text.format(f'{len(names):,}')} ({some_of(names, MOST_NAMED)})"
            for text, names in findings.items()
            if names
        ]

    def learned_before(self, encoder: Encoder, clips: Sequence[Clip], drop: bool) -> set[str]:
        """The keys of a new run's validation clips that this, its `init` model, was trained on.

        A test split stays whole, so that its scores can be compared. Their `notes` name any.
        """
        uses = zip(clips, self.uses(encoder, clips), strict=True)
        learned = {clip.key: clip for clip, use in uses if use == "train"}
        if names := [f"{clip.name} ({clip.split})" for clip in learned.values()]:
            finding = f"the init model was trained on held-out audio: {some_of(names, 3)}"
            if not drop:
                raise SimtlError(
                    f"{finding}: add data.drop_leaks=true to leave it out of validation, "
                    "and to score the whole test split with a warning"
                )
            note(f"{finding}: left out of validation; the test split stays whole, with a warning")
        others = [clip for clip in clips if clip.key not in learned]
        if names := _named(others, self.copies(others), "train"):
            note(f"the init model was trained on copies of held-out clips: {some_of(names)}")
        return {key for key, clip in learned.items() if clip.split == "val"}


def _named(clips: Sequence[Clip], uses: Sequence[str | None], wanted: str) -> list[str]:
    return [c.name or c.path.name for c, use in zip(clips, uses, strict=True) if use == wanted]
