"""A manifest's rows, gathered into clips."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from simtl.clip import Clip, ParquetCell, TarMember, time_fragment
from simtl.errors import SimtlError, some_of
from simtl.files import expand, protect
from simtl.manifest.cells import identifier, unless_na
from simtl.manifest.columns import LABEL_COLUMNS, VIDEO_COLUMNS, ClipTable
from simtl.manifest.labels import split_labels
from simtl.manifest.names import EXTENSION, NameIndex, split_fragment
from simtl.manifest.table import Row, column_name

INSIDE = re.compile(r".*?\.(tar|parquet)(?=[/\\])", re.IGNORECASE)  # a shard, in a longer path


def read_manifest(
    path: str | Path,
    clip_column: str | None = None,
    caption_column: str | None = None,
    need_captions: bool = False,
) -> list[Clip]:
    """One clip for each audio file or segment, in the file's order. No audio is opened."""
    scan = Scan(path, clip_column, caption_column)
    if need_captions:
        scan.table.require_captions()
    if scan.faults:
        more = f" (`simtl check` finds {len(scan.faults) - 1} more)" if scan.faults[1:] else ""
        raise SimtlError(scan.faults[0] + more)
    return scan.clips()


def read_column(
    path: str | Path,
    column: str,
    required: bool = True,
    clip_column: str | None = None,
    caption_column: str | None = None,
) -> dict[str, str]:
    """Each clip's cell in any column, by `Clip.key`. Empty cells are left out."""
    scan, wanted = Scan(path, clip_column, caption_column), column_name(column)
    table = scan.table
    if wanted not in table.table.columns and required:
        columns = some_of(table.table.columns, 12)
        raise SimtlError(f"{table.path} has no column {column}: choose {columns}")
    cells: dict[str, str] = {}
    for row in table.rows:
        name, cell = table.name(row), row.cells.get(wanted, "").strip()
        if cell and (first := cells.setdefault(scan.key(row), cell)) != cell:
            both = f"{wanted} {first} and {wanted} {cell}"
            raise table.fault(row, f"{name} is in both {both}; keep it in one")
    return cells


def named_clip(name: str, locate: Callable[[str], str | Path], captions: Iterable[str]) -> Clip:
    """The clip that goes by a name such as `yard.wav#t=1,3`, whose file `locate` finds."""
    file, start, end = split_fragment(name)
    return Clip(Path(locate(file)), tuple(captions), name=name, start=start, end=end)


@dataclass(slots=True)
class _Draft:
    """What the rows so far have said of one clip."""

    path: str
    name: str
    stretch: tuple[float, float | None]
    facts: dict[str, str] = field(default_factory=dict)  # its split, fold and group
    captions: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    styles: list[str] = field(default_factory=list)  # of each caption


class Scan:
    """A manifest read to its end, with one line for each faulty row."""

    def __init__(
        self, path: str | Path, clip_column: str | None = None, caption_column: str | None = None
    ) -> None:
        self.table = table = ClipTable(path, clip_column, caption_column)
        table.require_chosen_clips()
        self.faults: list[str] = []
        # Without captions: rows that add nothing to an earlier one, and an id that two files use.
        self.duplicates: list[str] = []
        self._by_video = table.clip_column in VIDEO_COLUMNS
        self._folder = str((table.path if table.path.is_dir() else table.path.parent).resolve())
        self._members, self._shards = (
            dict(table.table.members),
            set[str](),
        )  # and the shards looked into
        embedded = self._members and table.table.first_of(VIDEO_COLUMNS)
        self._video_column = table.clip_column if self._by_video else embedded
        self._label_column = table.table.first_of(LABEL_COLUMNS)
        self._labels = split_labels(map(self._label_cell, table.rows), self._label_column)
        self._owners: dict[str, str] = {}  # the first key of each id
        self._drafts: dict[str, _Draft] = {}  # by key
        table.separator  # noqa: B018 (a doubt about the whole column is no fault of one row)
        for row in table.rows:
            try:
                self._add(row)
            except SimtlError as fault:
                self.faults.append(str(fault))
        protect(d.path for d in self._drafts.values() if d.path not in self._members)

    def clips(self) -> list[Clip]:
        """The segments of a file form a group, unless they are given groups."""
        drafts = self._drafts.values()
        cut = {
            d.path: d.name.rpartition("#t=")[0] for d in reversed(drafts) if d.stretch != (0, None)
        }
        cut |= {
            d.path: d.facts["group"]
            for d in reversed(drafts)
            if d.path in cut and "group" in d.facts
        }
        return [
            Clip(
                path,
                tuple(d.captions),
                tuple(d.labels),
                d.facts.get("split"),
                d.facts.get("fold"),
                d.facts.get("group") or cut.get(d.path),
                d.name,
                *d.stretch,
                member=member,
                styles=tuple(d.styles) if any(d.styles) else (),
            )
            for d in drafts
            for path, member in [self.source(d.path)]
        ]

    def key(self, row: Row) -> str:
        path, member = self.source(self.locate(self.table.file_name(row)))
        return Clip(path, member=member).key + time_fragment(*self.table.stretch(row))

    def source(self, path: str) -> tuple[Path, TarMember | ParquetCell | None]:
        """A file, or a shard and a place in it: any table may list `000.tar/dog.flac`."""
        if path not in self._members and (shard := INSIDE.match(path)):
            if shard[0] not in self._shards and Path(shard[0]).is_file():
                self._members |= ClipTable(shard[0]).table.members
            self._shards.add(shard[0])
        return self._members.get(path) or (Path(path), None)

    def locate(self, name: str) -> str:
        """A clip's absolute path. An id means the audio beside the table that is named after it."""
        if not self.table.path_column:
            files, index = self._audio_beside
            fits = index.find(name)[1] if files else ()
            name = files[min(fits)] if len(fits) == 1 else name + ".wav" * self._by_video
        # Strings, because pathlib would take most of the time on a large manifest.
        path = name.rstrip().replace("\\", "/")
        if path.startswith("~/"):
            path = str(expand(path))
        return os.path.normpath(os.path.join(self._folder, path))  # noqa: PTH118

    @cached_property
    def _audio_beside(self) -> tuple[list[str], NameIndex]:
        folder = Path(self._folder)
        names = (str(file.relative_to(folder)) for p in ("*", "audio/*") for file in folder.glob(p))
        files = sorted(filter(EXTENSION.search, names))
        return files, NameIndex((file, ()) for file in files)

    def _add(self, row: Row) -> None:
        file, stretch = self.table.file_name(row), self.table.stretch(row)
        path, fragment = self.locate(file), time_fragment(*stretch)
        key, name = path + fragment, file + ".wav" * self._by_video + fragment
        repeated = key in self._drafts
        draft = self._drafts.setdefault(key, _Draft(path, name, stretch))
        facts, captions, labels = draft.facts, draft.captions, draft.labels

        for column, value in self._facts(row).items():
            if value and facts.setdefault(column, value) != value:
                both = f"{column} {facts[column]} and {column} {value}"
                self._fault(row, f"{name} is in both {both}; keep it in one")

        listed = dict.fromkeys(self._labels[self._label_cell(row)])
        new_labels = [label for label in listed if label not in labels]
        labels.extend(new_labels)
        if not self.table.caption_columns:
            self._note_duplicate(row, key, repeated and not new_labels)
        elif (written := self.table.captions(row)) is not None:
            captions.extend(written)
            draft.styles += [identifier(unless_na(row.cells.get("style", "")))] * len(written)
        elif not (captions and new_labels):  # a clip may have more labels than captions
            self._fault(row, f"a caption of {name} is empty; write one or delete the row")

    def _label_cell(self, row: Row) -> str:
        return unless_na(row.cells[self._label_column]) if self._label_column else ""

    def _note_duplicate(self, row: Row, key: str, adds_nothing: bool) -> None:
        its_id, where = identifier(row.cells.get("id", "")), self.table.table.at(row)
        if adds_nothing:
            self.duplicates.append(f"{where}: {self._drafts[key].name} is listed again")
        elif its_id and (owner := self._owners.setdefault(its_id, key)) != key:
            self.duplicates.append(f"{where}: {self._drafts[owner].name} has id {its_id} too")

    def _facts(self, row: Row) -> dict[str, str]:
        split = row.cells.get("split", "").strip()
        if split not in self.table.splits:
            self._fault(row, f"the split is '{split}'; write train, val or test")
        group = "" if self._by_video else row.cells.get("group", "")
        group = identifier(group or row.cells.get(self._video_column or "group", ""))
        fold = identifier(unless_na(row.cells.get("fold", "")))
        return {"split": self.table.splits.get(split, ""), "fold": fold, "group": group}

    def _fault(self, row: Row, cause: str) -> None:
        self.faults.append(str(self.table.fault(row, cause)))
