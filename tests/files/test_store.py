import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from simtl.files import Store, cache_dir, store
from simtl.files.digests import file_digests
from tests.caches import new_process

WRITER = """if True:
    import sys
    from simtl.files import Store
    store, name = Store("features", 1), sys.argv[1]
    for number in range(int(sys.argv[2])):
        assert store.put(key := f"{name} {number}", key.encode() * 5000)
        print(number, flush=True)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    return Store("features", 1).folder


def writer(name, count):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, name, str(count)], stdout=subprocess.PIPE
    )


def test_writers_share_a_store_and_a_killed_one_loses_nothing_that_it_finished(folder):
    with writer("a", 300) as whole, writer("b", 10**5) as killed:
        for _ in range(100):
            killed.stdout.readline()
        killed.send_signal(signal.SIGKILL)
        done = 100 + len(killed.stdout.readlines())
        whole.communicate()
    cached = Store("features", 1)
    for key in [*(f"a {n}" for n in range(300)), *(f"b {n}" for n in range(done))]:
        assert cached.get(key) == key.encode() * 5000
    assert cached.get(f"b {done + 1}") is None
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize("suffix", ["pack", "index"])
def test_any_cut_or_changed_byte_gives_the_right_entry_or_none(folder, suffix):
    entries = {"dog": b"barks", "cat": b"meows", "nothing": b""}
    assert all(Store("features", 1).put(*pair) for pair in entries.items())
    [file] = folder.glob(f"*.{suffix}")
    good = file.read_bytes()
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x81]) + good[at + 1 :]):
            new_process()
            file.write_bytes(damaged)
            read = {key: Store("features", 1).get(key) for key in entries}
            assert None in read.values()
            assert all(read[key] in (None, entries[key]) for key in entries)


def test_keys_with_one_hash_never_get_each_others_entry(monkeypatch):
    monkeypatch.setattr(store, "xxh3_64_intdigest", lambda _: 7)
    cached = Store("features", 1)
    assert cached.put("dog", b"barks") and cached.put("a dog", b"growls")
    assert (cached.get("dog"), cached.get("a dog")) == (None, b"growls")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_a_pack_of_its_own():
    cached = Store("features", 1)
    cached.put("before", b"1")
    if not (child := os.fork()):
        os._exit(not (cached.get("before") == b"1" and cached.put("child", b"2")))
    assert os.waitpid(child, 0)[1] == 0
    cached.put("after", b"3")
    new_process()
    assert [cached.get(key) for key in ("before", "child", "after")] == [b"1", b"2", b"3"]


def test_many_short_runs_leave_few_files_and_a_long_one_goes_on_reading(folder, monkeypatch):
    monkeypatch.setattr(store, "IDLE_SECONDS", -1)
    long_run = store.Packs(folder)
    assert long_run.put(b"first", b"1")
    long_run.close()
    for run in range(60):
        new_process()
        Store("features", 1).put(str(run), b"x" * run)
    assert len(list(folder.iterdir())) <= 2 * (store.MOST_SMALL + 1)
    assert long_run.get(b"first") == b"1" and long_run.put(b"last", b"2")
    long_run.close()
    new_process()
    cached = Store("features", 1)
    assert [cached.get(str(run)) for run in range(60)] == [b"x" * run for run in range(60)]
    assert cached.get("last") == b"2"


def test_a_large_store_is_several_packs_and_may_be_deleted_under_a_run(folder, monkeypatch):
    monkeypatch.setattr(store, "PACK_BYTES", 1000)
    cached = Store("features", 1)
    assert all(cached.put(str(number), bytes([number]) * 400) for number in range(9))
    assert len(list(folder.glob("*.pack"))) == 3
    assert all(cached.get(str(number)) == bytes([number]) * 400 for number in range(9))
    shutil.rmtree(cache_dir())
    cached.sync()
    assert cached.put("again", b"1")
    new_process()
    assert (cached.get("again"), cached.get("0")) == (b"1", None)


def test_pruning_frees_what_is_of_no_use_and_nothing_else(cli, tmp_path, folder):
    files = [tmp_path / f"{name}.wav" for name in ("kept", "deleted", "replaced", "copy")]
    for file in files:
        file.write_text(file.stem)
    shutil.copy(files[3], tmp_path / "original.wav")
    digests = file_digests([*files, tmp_path / "original.wav"])[:4]
    for digest in digests:
        Store("features", 1).put(f"{digest[:32]}.0", os.urandom(10**6))
    Store("text-features", 1).put("a dog barks", b"1")
    (unused := Store("search", "an old model")).put(digests[0], b"1")
    os.utime(unused.folder, (0, time.time() - 31 * 86_400))
    old = [folder / "ab/abc.0", cache_dir() / "index/sha256" / f"{time.time_ns()}-1f.json"]
    theirs = [
        cache_dir() / name for name in ("weights/a.pt", "features/notes/a", "references/spice/a")
    ]
    for file in old + theirs:
        file.parent.mkdir(parents=True)
        file.write_text("1")
    for file in files[1::2]:
        file.unlink()
    files[2].write_text("another length")

    def megabytes(*options):
        rows = [line.split() for line in cli("cache", *options).out.splitlines()[2:]]
        return {kind: float(size) for kind, _, size in rows}["features"]

    assert megabytes() == pytest.approx(4, abs=0.25)
    assert megabytes("--prune") == pytest.approx(2, abs=0.25)
    new_process()
    left = [Store("features", 1).get(f"{digest[:32]}.0") is not None for digest in digests]
    assert left == [True, False, False, True]
    assert Store("text-features", 1).get("a dog barks") == b"1"
    assert not any(map(os.path.exists, [unused.folder, *old])) and all(map(os.path.exists, theirs))
