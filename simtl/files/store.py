"""Cached results, packed into a few large files that runs on many machines share without a lock.

Each process appends to a pack of its own, and then to that pack's index; nothing is ever changed.
An entry ends with its key and a checksum, so one that is torn, damaged or another's reads as
missing. A cache only saves time: a write that fails is dropped.
"""

import atexit
import hashlib
import json
import os
import struct
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from threading import RLock

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from simtl.files.paths import cache_dir

PLACE = struct.Struct("<QQI")  # an index's row: the hash of a key, its entry's offset and size
TAIL = 12  # an entry: data, key, 4 bytes for the key's length, 8 for the checksum of all before
PACK_BYTES = 8 << 30  # where a new pack is begun
SMALL_BYTES, MOST_SMALL, IDLE_SECONDS = 16 << 20, 16, 60  # when short runs' packs are merged
SYNC_SECONDS = 1.0  # how soon other processes see an entry
MOST_OPEN = 128
ANY_TEXT = "surrogatepass"  # a key may hold a file name that is not UTF-8


class Store:
    """Bytes by key. `identity` is all else that decides them, in a form that JSON can hold."""

    def __init__(self, kind: str, identity: object) -> None:
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
        self.folder = (cache_dir() / kind / name).absolute()
        self.packs = packs_in(self.folder)
        self.packs.looked = 0

    def __contains__(self, key: str) -> bool:
        return self.packs.find(key.encode(errors=ANY_TEXT)) is not None

    def get(self, key: str) -> bytes | None:
        data = self.packs.get(key.encode(errors=ANY_TEXT))
        return None if data is None else bytes(data)

    def buffer(self, key: str) -> bytearray | None:
        """`get` without its copy."""
        return self.packs.get(key.encode(errors=ANY_TEXT))

    def put(self, key: str, data: bytes) -> bool:
        """Whether it was stored."""
        return self.packs.put(key.encode(errors=ANY_TEXT), data)

    def sync(self) -> None:
        """Show this process's entries to other machines now, and look for theirs."""
        self.packs.sync()


class Packs:
    """One store's folder, as this process knows it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.places: dict[int, int] = {}  # by a key's hash: pack number, offset and size, in one
        self.names: list[str] = []  # by pack number
        self.indexed: dict[str, int] = {}  # by name: the bytes of its index that `places` holds
        self.files: dict[str, FileIO] = {}  # open for reading
        self.writer: _Writer | None = None
        self.looked, self.lock = 0.0, RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return packs_in, (self.folder,)

    def find(self, key: bytes) -> int | None:
        hashed = xxh3_64_intdigest(key)
        if hashed not in self.places and time.time() - self.looked > SYNC_SECONDS:
            self.refresh()
        return self.places.get(hashed)

    def get(self, key: bytes) -> bytearray | None:
        if (place := self.find(key)) is None:
            return None
        if (data := self._entry(key, place)) is None:  # its pack may have been merged or pruned
            self.refresh()
            moved = self.find(key)
            return None if moved is None else self._entry(key, moved)
        return data

    def put(self, key: bytes, data: bytes | bytearray) -> bool:
        entry = b"".join([data, key, len(key).to_bytes(4, "little")])
        with self.lock, suppress(OSError):
            writer, hashed = self._writer(), xxh3_64_intdigest(key)
            offset = writer.append(hashed, entry + xxh3_64_digest(entry))
            self.places[hashed] = self._number(writer.name) | offset << 32 | len(entry) + 8
            self.indexed[writer.name] = writer.rows * PLACE.size
            return True
        return False

    def refresh(self) -> None:
        """Take in what other processes have written or deleted. The newest pack's entry counts."""
        with self.lock:
            try:
                indexes = sorted(self.folder.glob("*.index"))
            except OSError:
                indexes = []
            if not self.indexed.keys() <= {index.stem for index in indexes}:
                self.close()
                self.places, self.indexed = {}, {}
            if indexes and not self.indexed:
                with suppress(OSError):
                    os.utime(self.folder)  # pruning spares a store that is in use
            for index in indexes:
                with suppress(OSError):
                    self._read_index(index)
            self.looked = time.time()

    def sync(self) -> None:
        with self.lock:
            if self.writer:
                self.writer.close()
            self.looked = 0

    def close(self) -> None:
        self.sync()
        while self.files:
            self.files.popitem()[1].close()

    def keys(self, names: Iterable[str]) -> dict[str, list[bytes]]:
        """Those of each of these packs, without the entries that newer ones have replaced."""
        keys: dict[str, list[bytes]] = {name: [] for name in names}
        with self.lock:
            for name, offset, size in map(self._unpacked, sorted(self.places.values())):
                if name in keys:
                    end = offset + size - TAIL
                    length = min(size, int.from_bytes(self._read(name, end, 4), "little"))
                    keys[name].append(bytes(self._read(name, end - length, length)))
        return keys

    def rewrite(self, kept: dict[str, list[bytes]]) -> None:
        """Delete these packs, once the entries with these keys are in this process's own."""
        with self.lock:
            if self.writer and self.writer.name in kept:
                self.close()
                self.writer = None
            for name, keys in kept.items():
                entries = ((key, self.get(key)) for key in keys)
                if all(data is None or self.put(key, data) for key, data in entries):
                    self.close()
                    with suppress(OSError):
                        (self.folder / f"{name}.index").unlink(missing_ok=True)
                        (self.folder / f"{name}.pack").unlink(missing_ok=True)
            self.refresh()

    def prune(self, keep: Callable[[bytes], bool]) -> None:
        """Rewrite the packs that hold an entry which is replaced, or which is not to `keep`."""
        self.refresh()
        kept = {name: list(filter(keep, keys)) for name, keys in self.keys(self.indexed).items()}
        rows = {name: size // PLACE.size for name, size in self.indexed.items()}
        self.rewrite({name: keys for name, keys in kept.items() if len(keys) < (rows[name] or 1)})

    def _writer(self) -> "_Writer":
        if self.writer and not self.writer.renew():
            self.writer = None
        if self.writer is None:
            self.refresh()
            self.writer = _Writer(self.folder)
            idle, states = time.time() - IDLE_SECONDS, {}
            for name in self.indexed:
                with suppress(OSError):
                    states[name] = (self.folder / f"{name}.pack").stat()
            small = [n for n, s in states.items() if s.st_size < SMALL_BYTES and s.st_mtime < idle]
            if len(small) > MOST_SMALL:
                self.rewrite(self.keys(small))
        return self.writer

    def _read_index(self, index: Path) -> None:
        name, known = index.stem, self.indexed.get(index.stem, 0)
        with index.open("rb") as file:
            file.seek(known)
            rows = file.read()
        rows = rows[: len(rows) - len(rows) % PLACE.size]  # the last may be half written
        pack = self._number(name)
        self.places.update((h, pack | at << 32 | size) for h, at, size in PLACE.iter_unpack(rows))
        self.indexed[name] = known + len(rows)
        if rows and name in self.files:  # NFS shows what was added only to a newly opened file
            self.files.pop(name).close()

    def _number(self, name: str) -> int:
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name) << 96

    def _unpacked(self, place: int) -> tuple[str, int, int]:
        return self.names[place >> 96], place >> 32 & (1 << 64) - 1, place & (1 << 32) - 1

    def _entry(self, key: bytes, place: int) -> bytearray | None:
        name, offset, size = self._unpacked(place)
        with self.lock:
            entry = self._read(name, offset, size)
        tail = key + len(key).to_bytes(4, "little") + xxh3_64_digest(memoryview(entry)[:-8])
        if not entry.endswith(tail):
            return None
        del entry[-len(tail) :]
        return entry

    def _read(self, name: str, offset: int, size: int) -> bytearray:
        """Empty where it cannot be read."""
        try:
            if name not in self.files:
                if len(self.files) >= MOST_OPEN:
                    self.files.popitem()[1].close()
                self.files[name] = FileIO(self.folder / f"{name}.pack")
            file = self.files[name]
            if size < SMALL_BYTES or offset + size <= file.seek(0, os.SEEK_END):  # or it is damaged
                file.seek(offset)
                if file.readinto(data := bytearray(size)) == size:
                    return data
        except (OSError, OverflowError):
            pass
        return bytearray()


class _Writer:
    """A new pack and its index. Nothing is buffered here, so a killed process loses one entry."""

    def __init__(self, folder: Path) -> None:
        self.name, self.size, self.rows = f"{time.time_ns()}-{os.urandom(4).hex()}", 0, 0
        self.paths = [folder / f"{self.name}.{suffix}" for suffix in ("pack", "index")]
        folder.mkdir(parents=True, exist_ok=True)
        for path in self.paths:
            path.touch(exist_ok=False)
        self.files: list[FileIO] = []
        self.opened = 0.0

    def renew(self) -> bool:
        """Whether there is still room. Closing now and then hands NFS's server what was written."""
        if time.time() - self.opened > SYNC_SECONDS:
            self.close()
        return self.size < PACK_BYTES and bool(self.files or self.paths[1].exists())

    def append(self, hashed: int, entry: bytes) -> int:
        """Its offset. The next entry takes the place of one that a full disk has cut short."""
        if not self.files:
            self.files, self.opened = [FileIO(path, "r+") for path in self.paths], time.time()
        row, offset = PLACE.pack(hashed, self.size, len(entry)), self.size
        for file, at, data in zip(
            self.files, (offset, self.rows * len(row)), (entry, row), strict=True
        ):
            file.seek(at)
            if file.write(data) != len(data):
                raise OSError("the disk is full")
        self.size, self.rows = offset + len(entry), self.rows + 1
        return offset

    def close(self) -> None:
        while self.files:
            with suppress(OSError):
                self.files.pop().close()


_known: dict[Path, Packs] = {}


def packs_in(folder: Path) -> Packs:
    return _known.get(folder) or _known.setdefault(folder, Packs(folder))


@atexit.register
def close_all() -> None:
    """Also in a forked child, which must share neither its parent's pack nor its files' offsets."""
    for packs in list(_known.values()):
        packs.lock = RLock()
        packs.close()
        packs.writer = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=close_all)
