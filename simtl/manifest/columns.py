"""The one way into a file of clips: whatever its format, which columns name and caption them."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from simtl.clip import time_fragment
from simtl.errors import SimtlError
from simtl.manifest.cells import BROKEN_LIST, MISSING, identifier, listed, seconds, unless_na
from simtl.manifest.json_records import is_json, json_table
from simtl.manifest.layouts import FILE_COLUMNS, as_manifest, find_table
from simtl.manifest.names import EXTENSION, split_fragment
from simtl.manifest.shards import find_shards, shard_table
from simtl.manifest.splits import split_names
from simtl.manifest.table import (
    Row,
    Table,
    column_name,
    keyed_lines,
    no_such_column,
    parse_table,
    read_text,
)

# What names a clip, in order of preference.
PATH_COLUMNS = (
    *("path", "file_name", "filename", "file_path", "filepath", "fname", "file"),
    *("audio_path", "audio_file", "audio_filename", "audio_filepath", "wav_path"),
)
VAGUE_COLUMNS = ("audio", "wav", "source", "location", "key")  # paths only if they look like it
VIDEO_COLUMNS = ("youtube_id", "ytid")
ID_COLUMNS = ("image_id", "audio_id", "audiocap_id")
LAST_COLUMNS = ("key", "id")  # may only number the rows, so any column of files is a better guess
LABEL_COLUMNS = ("label", "labels")

# Patterns for the columns that hold text. The first that matches any column decides.
REFERENCES = (
    r"references|m?refs|(caption_reference|reference|ref)_?\d+|ground_truths?",
    r"captions?|caption_?\d+",
    r"reference|(reference|gt)_captions?|caption_reference",
)
VAGUE_REFERENCES = (r"texts?|text_?\d+", r"sentences?", r"descriptions?")
PREDICTIONS = (
    r"caption_pred(icted)?|(pred|predicted|generated)_(caption|text)",
    r"cands|candidates?",
    r"predictions?|pred|hypothesis",
)
WORD = re.compile(r"[^\W_]")
PHRASE = re.compile(r"[^\W\d_]\W?\s\W?[^\W\d_]{2}|[\u3040-\u9fff]{3}")
SEPARATORS = ("|||", "|", "\n", ";")  # between captions in one cell
SAMPLE = 100  # the rows that tell what a column holds


class ClipTable:
    """`clip_column` and `caption_column` are a user's choice: one name, or several with commas."""

    def __init__(
        self, path: str | Path, clip_column: str | None = None, caption_column: str | None = None
    ) -> None:
        self.chosen_clips, self.chosen_captions = _names(clip_column), _names(caption_column)
        self.table = as_manifest(_read(find_table(path), self.chosen_clips))
        self.path, self.rows = self.table.path, self.table.rows

    @cached_property
    def path_column(self) -> str | None:
        """None where clips are known only by an id."""
        if self.table.members:
            return "path"
        if chosen := self.table.first_of(self.chosen_clips):
            return chosen if chosen in PATH_COLUMNS or self._holds_files(chosen) else None
        if self._is_wavcaps:
            return None
        vague = filter(self._holds_files, VAGUE_COLUMNS)
        return self.table.first_of(PATH_COLUMNS) or next(vague, None)

    @cached_property
    def clip_column(self) -> str:
        table = self.table
        column = table.first_of(self.chosen_clips) or self.path_column
        ids = ("id",) if self._is_wavcaps else (*VIDEO_COLUMNS, *ID_COLUMNS)
        column = column or table.first_of(ids)
        if not column and (last := table.first_of(LAST_COLUMNS)):
            others = (other for other in table.columns if other != last)
            column = None if any(map(self._holds_files, others)) else last
        if not column:
            raise no_such_column(table, self.chosen_clips or PATH_COLUMNS, "--clip-column")
        return column

    @property
    def _is_wavcaps(self) -> bool:
        """Its `audio` is a placeholder, and any `file_name` is a title that many sounds share."""
        return "id" in self.table.columns and set(self._sample("audio")) == {"wav_path"}

    @cached_property
    def splits(self) -> dict[str, str]:
        """The standard name of each split as it is written here."""
        return split_names({row.cells.get("split", "").strip() for row in self.rows})

    def meaning_of_split(self, name: str) -> str:
        """What `dev` and `eval` mean depends on the file's other splits."""
        return split_names({*self.splits, name}).get(name, name)

    @cached_property
    def caption_columns(self) -> list[str]:
        """Those of the references, in the order of their numbers. There may be none."""
        if self.chosen_captions:
            return self._chosen_columns()
        columns = self.matching(REFERENCES)
        if not columns and self.table.first_of(("source", "key")):  # elsewhere a target is a class
            columns = self.matching(["target"])
        if not columns and (columns := self.matching(VAGUE_REFERENCES)):
            labelled = self.table.first_of(LABEL_COLUMNS)
            if labelled and not all(row.cells[columns[0]].strip() for row in self.rows):
                return []  # remarks on some clips
        written = (row.cells.get(c, "").strip() for row in self.rows for c in columns)
        return columns if any(written) else []

    def require_chosen_clips(self) -> None:
        if self.chosen_clips and not self.table.first_of(self.chosen_clips):
            raise no_such_column(self.table, self.chosen_clips, "--clip-column")

    def require_captions(self) -> None:
        if self.caption_columns:
            return
        if empty := self.matching(REFERENCES):
            where = self.table.at(self.rows[0])
            raise SimtlError(f"{where}: {empty[0]} is empty, as on every row; write the captions")
        raise no_such_column(self.table, ("caption", "caption_1"), "--caption-column")

    def matching(self, patterns: Sequence[str]) -> list[str]:
        for pattern in patterns:
            if columns := list(filter(re.compile(pattern).fullmatch, self.table.columns)):
                return sorted(columns, key=lambda column: int("0" + re.sub(r"\D", "", column)[:9]))
        return []

    def _chosen_columns(self) -> list[str]:
        """A name that is no column stands for its numbered ones: `sent` for `sent_1`, `sent_2`."""
        columns = []
        for name in self.chosen_captions:
            if not (numbered := self.matching([re.escape(name), rf"{re.escape(name)}_?\d+"])):
                raise no_such_column(self.table, [name], "--caption-column")
            columns += numbered
        return list(dict.fromkeys(columns))

    def name(self, row: Row) -> str:
        """What the row's clip goes by: `file_name`, then any stretch, as in `yard.wav#t=1,3`."""
        return self.file_name(row) + time_fragment(*self.stretch(row))

    @cached_property
    def _time_columns(self) -> dict[str, str]:
        """Those of the start, the end and the duration. A duration alone only describes a file."""
        table = self.table
        if self.clip_column in VIDEO_COLUMNS:  # its times are the video's, and its files are cut
            return {}
        start = table.first_of(("start", "onset", "offset"))
        end = table.first_of(("end", "offset") if start == "onset" else ("end",))
        columns = {"start": start, "end": end, "duration": start and table.first_of(["duration"])}
        return {role: column for role, column in columns.items() if column}

    def stretch(self, row: Row) -> tuple[float, float | None]:
        """The clip's start and end in its file. Empty cells mean the file's own."""
        times: dict[str, float] = {}
        for role, column in self._time_columns.items():
            if (cell := unless_na(row.cells[column]).strip()) and (
                role != "duration" or "end" not in times
            ):
                if (time := seconds(cell)) is None:
                    raise self.fault(row, f"{column} is '{cell}'; write seconds, as 90.5 or 1:30.5")
                times[role] = time
        if not times:
            return split_fragment(row.cells[self.clip_column])[1:]
        start = times.get("start", 0.0)
        end = round(start + times["duration"], 6) if "duration" in times else times.get("end")
        if end is not None and end <= start:
            raise self.fault(row, f"it starts at {start:g} s and ends at {end:g} s; end it later")
        return start, end

    def file_name(self, row: Row) -> str:
        """The row's path as written, or its id. Raises if it has none."""
        column = self.clip_column
        name = split_fragment(row.cells[column])[0]
        if not name.strip():
            what = "the path" if self.path_column else column
            raise self.fault(row, f"{what} is empty; name the audio file or delete the row")
        if name == "#NAME?":  # left alone, it would merge different clips into one
            cause = "a spreadsheet has replaced a name that began with '-' by #NAME?"
            raise self.fault(row, f"{cause}; use the original file")
        if column in VIDEO_COLUMNS:
            return audiocaps_name(row, column)
        return name if self.path_column else identifier(name)

    def aliases(self, row: Row) -> list[str]:
        """Other names that a prediction may use for the row's clip."""
        ids = [identifier(row.cells[column]) for column in self._alias_columns]
        if self._time_columns:  # a file's only segment may go by the file's name
            ids.append(self.file_name(row))
        return list(filter(None, ids))

    def captions(self, row: Row) -> list[str] | None:
        """None if a caption is empty. Only the last of several may stay unused."""
        return _complete(self.texts(row, self.caption_columns, self.separator))

    def texts(self, row: Row, columns: Sequence[str], separator: str | None = None) -> list[str]:
        texts = []
        for column in columns:
            if (cell := row.cells.get(column)) is None:  # a JSON record need not have every key
                continue
            cell = cell.strip()
            if (items := listed(cell)) is not None:
                texts += items
            elif "[" in cell and _is_broken_list(cell, column):
                cause = f"{column} holds a list that is cut short, nested or unquoted"
                raise self.fault(row, f"{cause}; write it as ['one caption', 'another']")
            else:
                texts += cell.split(separator) if separator else [cell]
        return ["" if text in MISSING else text for text in texts]

    def fault(self, row: Row, cause: str) -> SimtlError:
        return SimtlError(f"{self.table.at(row)}: {cause}")

    def sentence_columns(self) -> list[str]:
        """The columns that look like captions, whatever they are called."""
        sentence = re.compile(r"[^\W\d_],? [^\W\d_]+,? [^\W\d_]|[\u3040-\u9fff]{4}")

        def holds_sentences(column: str) -> bool:
            cells = self._sample(column)
            return 2 * sum(bool(sentence.search(cell)) for cell in cells) > len(cells)

        return [c for c in self.table.columns if c != self.clip_column and holds_sentences(c)]

    @cached_property
    def _alias_columns(self) -> list[str]:
        last = [
            c for c in LAST_COLUMNS if not any(identifier(x).isdigit() for x in self._sample(c))
        ]
        return [column for column in (*ID_COLUMNS, *last) if column in self.table.columns]

    @cached_property
    def separator(self) -> str | None:
        """What divides a clip's captions, where they were joined into one cell."""
        if len(self.caption_columns) != 1:
            return None
        [column] = self.caption_columns
        cells = [cell for cell in self._sample(column) if listed(cell) is None]
        if _is_plural(column):
            common = (s for s in SEPARATORS if 2 * sum(s in cell for cell in cells) > len(cells))
            return next(common, None)

        def divides_all(separator: str) -> bool:
            phrases = ([*filter(PHRASE.search, cell.split(separator))] for cell in cells)
            return len(cells) > 1 and all(len(each) > 1 for each in phrases)

        if divides_all(";") and not self.chosen_captions:
            raise SimtlError(
                f"{self.path}: every {column} holds ';'. If that divides several, call the column "
                f"captions; if each is one, name the column with --caption-column"
            )
        return next(filter(divides_all, SEPARATORS[:2]), None)

    def _holds_files(self, column: str) -> bool:
        cells = self._sample(column)
        return bool(cells) and 2 * sum(
            bool(EXTENSION.search(split_fragment(cell)[0])) for cell in cells
        ) > len(cells)

    def _sample(self, column: str) -> list[str]:
        rows = self.rows[:: len(self.rows) // SAMPLE + 1]
        return [cell for row in rows if (cell := row.cells.get(column, "").strip())]


def row_captions(row: Row, columns: Sequence[str]) -> list[str] | None:
    """From plain cells. None if a caption is empty."""
    return _complete([row.cells[column] for column in columns])


def audiocaps_name(row: Row, column: str = "youtube_id") -> str:
    """AudioCaps' and MusicCaps' files have no path column: a clip is a video and a start time."""
    start = identifier(row.cells.get("start_time") or row.cells.get("start_s", ""))
    video = row.cells[column].strip()
    return f"{video}_{start}" if start else video


def _read(path: Path, chosen: Sequence[str]) -> Table:
    sure = (*chosen, *PATH_COLUMNS, *VIDEO_COLUMNS, *ID_COLUMNS, *FILE_COLUMNS)
    vague = (*VAGUE_COLUMNS, *LAST_COLUMNS)
    if path.is_dir() or find_shards(path):
        table = shard_table(path, chosen, (*sure, *LAST_COLUMNS))
    elif is_json(path, text := read_text(path)):
        table = json_table(path, text, (*sure, *vague))
    else:
        # A few of AudioCaps 2's captions run on to a line of their own.
        spilling = "caption" if re.search(r"(?i)audiocap.id", text[:10_000]) else None
        hints = (*vague, "caption", "captions", "caption_1", "caption_predicted", "label", "split")
        table = keyed_lines(path, text) or parse_table(path, text, sure, spilling, hints)
    table.require_rows()
    return table


def _complete(texts: list[str]) -> list[str] | None:
    captions = [" ".join(text.split()) for text in texts]
    while captions and not captions[-1]:
        captions.pop()
    return captions if captions and all(map(WORD.search, captions)) else None


def _is_broken_list(cell: str, column: str) -> bool:
    """Under `caption`, "[door slams, dog barks]" is one caption in the style of subtitles."""
    unquoted = cell[0] + cell[-1] == "[]" and "," in cell
    return bool(BROKEN_LIST.search(cell)) or (unquoted and _is_plural(column))


def _is_plural(column: str) -> bool:
    return column.endswith("s")


def _names(option: str | None) -> list[str]:
    return [column_name(name) for name in (option or "").split(",") if name.strip()]
