"""Parquet files and WebDataset tars: their rows as a table, and their audio read in place.

A clip inside goes by its shard's path and its own name, as in `train/000.tar/dog.flac`.
"""

import hashlib
import json
import os
import re
import tarfile
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from simtl.clip import Clip, ParquetCell, TarMember
from simtl.errors import SimtlError, some_of
from simtl.extras import require_extra
from simtl.files import protect
from simtl.files.digests import cached_per_clip, cached_per_file
from simtl.manifest.json_records import record_cells
from simtl.manifest.names import AUDIO, path_parts
from simtl.manifest.splits import SPELLINGS
from simtl.manifest.table import Row, Table, column_name, refuse_other_formats

SUFFIXES = (".parquet", ".tar")
SIDECARS = {"txt": "caption", "text": "caption", "cls": "label", "json": None}  # and their columns
MOST_SIDECAR_BYTES = 16 << 20
MOST_GROUPS, GROUP_BYTES = 16, 256 << 20  # of Parquet's row groups are kept, and always two
_groups: OrderedDict[tuple[object, ...], Any] = OrderedDict()
_reading = Lock()


class _Sample(NamedTuple):
    shard: Path
    member: TarMember | ParquetCell | None  # None where a row only names a file
    cells: dict[str, str]


def find_shards(path: Path) -> list[Path]:
    """The file, if it is one, or those at any depth of the folder, but for hidden ones."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        return [path] if path.suffix.lower() in SUFFIXES else []
    shards = []
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        shards += [Path(parent, n) for n in names if n.lower().endswith(SUFFIXES) and n[0] != "."]
    return sorted(shards)


def shard_table(path: Path, chosen: Sequence[str] = (), naming: Sequence[str] = ()) -> Table:
    """`chosen` is the user's clip column. `naming` are those that can name audio without a name."""
    folder = path if path.is_dir() else path.parent
    names = {shard: shard.relative_to(folder).as_posix() for shard in find_shards(path)}
    protect(names)
    tars = [shard for shard in names if shard.suffix.lower() == ".tar"]
    listings = dict(zip(tars, cached_per_file("tar-listing-1", tars, _list_tar), strict=True))
    splits, samples, resolved = _splits(path, names), [], folder.resolve()
    for shard, name in names.items():
        if isinstance(listing := listings.pop(shard, None), SimtlError):
            raise listing
        rows = _parquet_rows(shard, chosen, naming) if listing is None else _tar_rows(listing)
        absolute, split = resolved / name, splits.get(shard)
        for member, cells in rows:
            if split and not cells.get("split"):
                cells["split"] = split
            samples.append(_Sample(absolute, member, cells))

    table, members = [], {}
    relative = {str(resolved / name): name for name in names.values()}
    for number, (shard, member, cells) in enumerate(_merged(samples), 1):
        if member:
            cells["path"] = name = f"{relative[str(shard)]}/{member.name}"
            cells.update({column: name for column in chosen if column in cells})
            members[f"{shard}/{member.name}".replace("/", os.sep)] = shard, member
        table.append(Row(number, cells))
    columns = tuple(dict.fromkeys(column for row in table for column in row.cells))
    return Table(path, columns, table, "row", members)


def read_member(clip: Clip) -> bytes:
    """The bytes of the audio file that lies in `clip.path`."""
    with _explained(clip.path):
        if isinstance(member := clip.member, TarMember):
            with clip.path.open("rb") as file:
                file.seek(member.offset)
                return file.read(member.size)
        assert member is not None
        return bytes(_row_group(clip.path, member.column, member.group)[member.row].as_py() or b"")


def member_digests(clips: Sequence[Clip]) -> list[str | SimtlError]:
    """Those that the same audio would have as files."""
    return cached_per_clip("sha256", clips, lambda c: hashlib.sha256(read_member(c)).hexdigest())


def _splits(path: Path, names: dict[Path, str]) -> dict[Path, str]:
    """As in `train-00001-of-00042.parquet` or `test/7.tar`."""
    words = {shard: re.findall("[a-z]+", name.lower()) for shard, name in names.items()}
    splits = {shard: word for shard, each in words.items() for word in each if word in SPELLINGS}
    if splits and (others := [name for shard, name in names.items() if shard not in splits]):
        raise SimtlError(
            f"{path}: some shards are named after a split, but not {some_of(others, 3)}: "
            "put train, val or test in their names, or move them out"
        )
    return splits


def _merged(samples: list[_Sample]) -> list[_Sample]:
    """Parquet repeats a clip's audio for each caption. Equal names and bytes are one clip."""
    names = [s.member.name if isinstance(s.member, ParquetCell) else "" for s in samples]
    uses = Counter(names)
    rows = [row for row, name in enumerate(names) if name and uses[name] > 1]
    clips = [Clip(samples[row].shard, member=samples[row].member) for row in rows]
    firsts: dict[object, tuple[Path, TarMember | ParquetCell]] = {}
    in_shard: dict[tuple[Path, str], object] = {}
    for row, digest in zip(rows, member_digests(clips), strict=True):
        shard, member, cells = samples[row]
        assert isinstance(member, ParquetCell)
        if in_shard.setdefault((shard, member.name), digest) != digest:  # only its name is shared
            member = member._replace(name=f"{member.group}-{member.row}/{member.name}")
        first = firsts.setdefault((names[row], digest, cells.get("split")), (shard, member))
        samples[row] = _Sample(*first, cells)
    return samples


def _inner_name(name: str) -> str:
    return "/".join(part for part in path_parts(name) if part != "..")


@contextmanager
def _explained(shard: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, IndexError, NotImplementedError, tarfile.TarError) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:100]
        fix = "check the path" if isinstance(error, FileNotFoundError) else "download it again"
        raise SimtlError(f"cannot read {shard} ({cause}): {fix}") from error


def _list_tar(shard: Path) -> str:
    """As JSON, each audio member's name, offset, size and cells. No audio is read."""
    audio: dict[str, tuple[int, int]] = {}
    texts: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by a name without its suffix
    with _explained(shard), shard.open("rb") as file:
        refuse_other_formats(shard, file.read(512), tar=True)
        file.seek(0)
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                stem, _, suffix = (name := _inner_name(member.name)).rpartition(".")
                if name.rpartition("/")[2].startswith("."):  # as macOS adds to each file
                    continue
                if AUDIO.search(name) and (member.islnk() or member.issym() or member.issparse()):
                    raise SimtlError(f"{shard}/{name} is a link or sparse: pack the file itself")
                if AUDIO.search(name) and member.isfile():
                    audio[name] = member.offset_data, member.size
                elif suffix.lower() in SIDECARS and member.size < MOST_SIDECAR_BYTES:
                    file.seek(member.offset_data)
                    data = file.read(member.size)
                    if len(data) == member.size and member.isfile():  # else the tar is cut short
                        texts[stem] |= _sidecar(f"{shard}/{name}", suffix.lower(), data)
            file.seek(tar.offset)
        if file.read(512) != bytes(512):  # tarfile takes a cut or a damaged header for the end
            raise tarfile.ReadError("it is damaged or cut short")
    if not audio:
        raise SimtlError(f"{shard} holds no audio files: give a tar of NAME.flac and NAME.json")

    def cells(name: str) -> dict[str, str]:
        key = re.sub(r"\.[^/]*$", "", name)  # WebDataset's ends at the first dot
        return texts.get(name.rpartition(".")[0]) or texts.get(name) or texts.get(key, {})

    return json.dumps([(name, *place, cells(name)) for name, place in audio.items()])


def _sidecar(name: str, suffix: str, data: bytes) -> dict[str, str]:
    try:
        text = data.decode("utf-8-sig")
        record = {column: text} if (column := SIDECARS[suffix]) else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SimtlError(f"{name} is not {suffix.upper()} in UTF-8: mend it") from error
    return record_cells(record if isinstance(record, dict) else {"captions": record})


def _tar_rows(listing: str) -> Iterator[tuple[TarMember, dict[str, str]]]:
    for name, offset, size, cells in json.loads(listing):
        yield TarMember(name, offset, size), defaultdict(str, cells)


def _parquet_rows(
    shard: Path, chosen: Sequence[str], naming: Sequence[str]
) -> Iterator[tuple[ParquetCell | None, dict[str, str]]]:
    require_extra("parquet", "pyarrow")
    from pyarrow import parquet

    with _explained(shard), parquet.ParquetFile(shard) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        kinds = {
            leaf.path: _kind(leaf) for leaf in map(file.schema.column, range(len(file.schema)))
        }
        audio = _audio_column(shard, kinds, features, chosen)
        wanted = [leaf for leaf, kind in kinds.items() if kind == "cells"]
        for group in range(file.num_row_groups):
            columns = file.read_row_group(group, wanted, use_threads=False).to_pydict()
            for column in columns.keys() & features.keys():
                columns[column] = _class_names(columns[column], features[column])
            facts = file.metadata.row_group(group)
            records = (
                {c: each[row] for c, each in columns.items()} for row in range(facts.num_rows)
            )
            if audio is None:
                yield from ((None, record_cells(record)) for record in records)
                continue
            top = column_name(audio.partition(".")[0])
            statistics = facts.column([*kinds].index(audio)).statistics
            # Without bytes, a row only names a file. Statistics mostly spare reading the audio.
            inside = [True] * facts.num_rows
            if statistics and statistics.null_count:
                inside = _row_group(shard, audio, group).is_valid().to_pylist()
            for row, cells in enumerate(map(record_cells, records)):
                name = next(filter(None, map(cells.get, (*chosen, top, *naming))), "")
                cells["path"] = cells[top] = name
                cell = ParquetCell(_inner_name(name) or f"{group}-{row}", audio, group, row)
                yield cell if inside[row] else None, cells


def _kind(leaf: Any) -> str:
    if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE":
        return "bytes"
    # Lists of floats are embeddings or samples, which may be most of the file.
    floats = leaf.physical_type in ("FLOAT", "DOUBLE")
    return "floats" if floats and leaf.max_repetition_level else "cells"


def _audio_column(
    shard: Path, kinds: dict[str, str], features: dict[str, Any], chosen: Sequence[str]
) -> str | None:
    """The leaf that holds files' bytes, such as `audio.bytes`."""
    columns = {}
    for leaf, kind in kinds.items():
        top, _, inner = leaf.partition(".")
        if kind == "bytes" and inner in ("", "bytes") and "Image" not in str(features.get(top)):
            columns[column_name(top)] = leaf
    if not columns and any(kind == "floats" and ".array." in leaf for leaf, kind in kinds.items()):
        raise SimtlError(f"{shard} holds decoded samples: cast them to Audio, and save it again")
    if named := [columns[name] for name in (*chosen, "audio") if name in columns]:
        return named[0]
    if len(columns) > 1:
        raise SimtlError(f"{shard} may have audio in {some_of([*columns])}: give --clip-column")
    return next(iter(columns.values()), None)


def _class_names(cells: Any, feature: Any) -> Any:
    """Hugging Face stores a class as its number, and no class as -1."""
    match feature:
        case [inner] | {"feature": inner}:
            return _class_names(cells, inner)
        case {"names": list()} if isinstance(cells, list):
            return [_class_names(cell, feature) for cell in cells]
        case {"names": list(names)}:
            return names[cells] if cells in range(len(names)) else None
    return cells


def _row_group(shard: Path, column: str, group: int) -> Any:
    """One column of a row group, which is the least that Parquet can read."""
    from pyarrow import parquet

    status = shard.stat()
    key = shard, status.st_mtime_ns, status.st_ctime_ns, column, group
    with _reading:
        if key not in _groups:
            with parquet.ParquetFile(shard) as file:
                table = file.read_row_group(group, [column], use_threads=False)
            _groups[key] = table.flatten().column(0)
            large = sum(each.nbytes for each in _groups.values()) > GROUP_BYTES
            while len(_groups) > (2 if large else MOST_GROUPS):
                _groups.popitem(last=False)
        _groups.move_to_end(key)
        return _groups[key]
