"""AudioCaps 1 and 2: the published captions, matched with whatever audio the user has."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from simtl.audio import find_audio
from simtl.data.archives import dataset_folder, first_file
from simtl.data.youtube import Excerpt, fetch_excerpts, require_yt_dlp
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.files.downloads import fetch
from simtl.manifest import SPLITS, Clip, Table, read_table
from simtl.manifest.cells import identifier
from simtl.manifest.columns import audiocaps_name, row_captions
from simtl.progress import note

# The authors correct these files in place, so no checksum can be pinned: the rows are checked.
URL = "https://raw.githubusercontent.com/cdjkim/audiocaps/master/{folder}/{split}.csv"
FOLDERS = {1: "dataset", 2: "dataset2.0"}
VERSION_1_TRAINING_ROWS = 49_838
COLUMNS = ("youtube_id", "start_time", "caption")
CLIP_NAME = re.compile(r"([\w-]+)_(\d{1,6})", re.ASCII)
RATE_FOLDER = re.compile(r"audio_(\d+)Hz")


@dataclass(slots=True)
class _Entry:
    split: str
    video: str
    start: int
    captions: list[str] = field(default_factory=list)
    caption_ids: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.video}_{self.start}"


def prepare_audiocaps(
    root: str | Path,
    offline: bool = False,
    version: int = 1,
    youtube: bool = False,
    cookies: str | Path | None = None,
) -> list[Clip]:
    """Every clip that the caption files list, with or without its audio.

    Downloads the caption files that `root` lacks, unless `offline`. With `youtube`, also tries
    to get each missing clip from there, logged in by a browser's `cookies` file if there is one.
    """
    if version not in FOLDERS:
        raise SimtlError(f"AudioCaps has no version {version}: choose 1 or 2")
    if offline and youtube:
        raise SimtlError("YouTube cannot be reached offline: choose one of the two")
    if cookies and not youtube:
        raise SimtlError("the cookies are for YouTube: add --youtube")
    if youtube:
        require_yt_dlp()
    base = dataset_folder(root, "AUDIOCAPS", offline)
    entries = _entries(base, version, offline)
    paths = _locate(base, entries)
    folders = {split: base / "audio" / split for split in SPLITS}
    clips, wanted = [], []
    for entry, file in zip(entries, paths, strict=True):
        path = file or folders[entry.split] / f"{entry.name}.flac"
        captions = tuple(entry.captions)
        clips.append(Clip(path, captions, split=entry.split, group=entry.video, name=path.name))
        if youtube and not file:
            wanted.append(Excerpt(entry.video, entry.start, path))
    if wanted:
        # Test clips first: they matter most.
        fetch_excerpts(wanted[::-1], base / "audio", expand(cookies) if cookies else None)
    return clips


def _entries(base: Path, version: int, offline: bool) -> list[_Entry]:
    folders = [base / f"csv_files_v{version}", base / FOLDERS[version]]
    if not first_file(folders, "train.csv") and _loose_files_fit(base, version):
        folders.append(base)
    tables = {split: first_file(folders, f"{split}.csv") for split in SPLITS}
    if offline and not any(tables.values()):
        raise SimtlError(
            f"{base} holds no train.csv, val.csv or test.csv of AudioCaps {version}: "
            "give AudioCaps' folder and its version, or allow the download"
        )
    entries = []
    for split, path in tables.items():
        if path:
            entries += _read(path, split)
        elif offline:
            note(f"{base} has no {split}.csv of AudioCaps {version}, so that split is left out")
        else:
            url = URL.format(folder=FOLDERS[version], split=split)
            entries += _download(url, folders[0] / f"{split}.csv", split)
    return entries


def _loose_files_fit(base: Path, version: int) -> bool:
    """Both versions call their files the same. Only the training file's length tells."""
    if not (base / "train.csv").is_file():
        return True
    rows = len(_table(base / "train.csv").rows)
    return rows <= VERSION_1_TRAINING_ROWS if version == 1 else rows != VERSION_1_TRAINING_ROWS


def _download(url: str, path: Path, split: str) -> list[_Entry]:
    fetch(url, path, None)
    try:
        return _read(path, split)
    except SimtlError as error:
        path.unlink(missing_ok=True)
        raise SimtlError(
            f"{url} did not give AudioCaps' captions, and was discarded; check for a proxy or "
            f"login page ({error})"
        ) from error


def _table(path: Path) -> Table:
    # A few of version 2's training captions run on to a line of their own.
    table = read_table(path, ["youtube_id"], spilling="caption" if path.stem == "train" else None)
    if not table.rows or not set(COLUMNS) <= set(table.columns):
        raise SimtlError(f"{path} is not AudioCaps': it needs rows of {', '.join(COLUMNS)}")
    return table


def _read(path: Path, split: str) -> list[_Entry]:
    entries: dict[str, _Entry] = {}
    for row in _table(path).rows:
        name, captions = audiocaps_name(row), row_captions(row, ["caption"])
        match = CLIP_NAME.fullmatch(name)
        if not match or not row.cells["start_time"].strip():
            raise SimtlError(
                f"{path}, line {row.line}: {name} is not a video id and a start in whole "
                "seconds; restore the published file (spreadsheets damage ids that start with -)"
            )
        if captions is None:
            raise SimtlError(f"{path}, line {row.line}: the caption is empty; delete the row")
        entry = entries.setdefault(name, _Entry(split, match[1], int(match[2])))
        entry.captions.append(captions[0])
        entry.caption_ids.append(identifier(row.cells.get("audiocap_id", "")))
    return list(entries.values())


def _locate(base: Path, entries: list[_Entry]) -> list[Path | None]:
    """Names are built from the table and looked up, never parsed: ids hold `_` and `Y` too."""
    files = defaultdict(list)
    for path in find_audio(base):
        files[path.stem].append(path)
    excerpts_of = Counter(video for video, _ in {(entry.video, entry.start) for entry in entries})
    depth = len(base.parts)

    def locate(entry: _Entry) -> Path | None:
        fits = files.get(entry.name)
        if not fits and excerpts_of[entry.video] == 1:
            fits = files.get(f"Y{entry.video}")
        # A bare number says little, so one in another split's folder is not taken.
        fits = fits or [
            path
            for number in entry.caption_ids
            for path in files.get(number, ())
            if all(part == entry.split for part in path.parts[depth:] if part in SPLITS)
        ]
        return max(fits, key=_preference) if len(fits) > 1 else next(iter(fits), None)

    return [locate(entry) for entry in entries]


def _preference(path: Path) -> tuple[bool, int]:
    """Among copies of a clip: a lossless one, at the highest of aac-datasets' rates."""
    rate = RATE_FOLDER.fullmatch(path.parent.parent.name)
    return path.suffix.lower() in (".wav", ".flac"), int(rate[1]) if rate else 0
