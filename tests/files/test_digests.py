import hashlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from simtl.errors import SimtlError
from simtl.files import digests
from simtl.files.digests import cached_per_file, file_digests
from tests.caches import new_process


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    paths = [tmp_path / f"{number:03}.txt" for number in range(100)]
    for path in paths:
        path.write_text(path.stem)
    return paths


def new_run(paths):
    """The results, and the files that had to be read, in a run that starts from the disk."""
    new_process()
    read = []
    return cached_per_file("text", paths, lambda path: read.append(path) or path.read_text()), read


def test_a_second_run_reads_only_what_changed(files):
    assert new_run(files)[0] == [path.stem for path in files]
    files[1].write_text("changed")
    assert new_run([files[2], files[1], files[1]]) == (["002", "changed", "changed"], [files[1]])
    assert new_run(files)[1] == []


def test_a_file_replaced_by_one_of_the_same_size_and_date_is_read_again(files):
    os.utime(files[0], (1, 1))
    new_run(files)
    files[0].write_text("abc")
    os.utime(files[0], (1, 1))
    assert new_run(files)[0][0] == "abc"


def test_bad_files_are_named_and_the_rest_still_read(files, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    missing, pipe, good = file_digests([tmp_path / "gone.wav", tmp_path / "pipe", files[0]])
    assert isinstance(missing, SimtlError) and "gone.wav: no such file" in str(missing)
    assert isinstance(pipe, SimtlError)
    assert good == hashlib.sha256(b"000").hexdigest()


@pytest.mark.parametrize("damage", [b"", b'[["cut', b"\xff\x00", b"7", b"[[1]]"])
def test_a_damaged_index_is_rebuilt(files, tmp_path, damage):
    expected, _ = new_run(files)
    for part in (tmp_path / "cache").rglob("*.pack"):
        part.write_bytes(damage)
    assert new_run(files)[0] == expected
    assert new_run(files) == (expected, [])


def test_a_cache_that_cannot_be_written_only_costs_time(files, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(files[0]))
    assert new_run(files[:2])[0] == ["000", "001"]


def test_an_interrupted_run_keeps_its_work(files):
    def stop_halfway(path):
        if path == files[50]:
            raise KeyboardInterrupt
        return path.read_text()

    with pytest.raises(KeyboardInterrupt):
        cached_per_file("text", files, stop_halfway)
    again = new_run(files)[1]
    assert files[50] in again and min(again) == files[50]


def test_processes_share_the_index_and_keep_it_small(files, tmp_path):
    script = (
        "import sys; from pathlib import Path; from simtl.files import digests as file_index\n"
        "for name in sys.argv[1:]: file_index.cached_per_file('text', [Path(name)], Path.read_text)"
    )
    runs = [subprocess.Popen([sys.executable, "-c", script, *files[n::2]]) for n in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert new_run(files) == ([path.stem for path in files], [])
    assert len(list((tmp_path / "cache").rglob("*.pack"))) == 2


def test_a_clip_copied_over_another_is_noticed_where_the_ctime_stays(files, monkeypatch):
    """On Windows it is the time of creation, and a copy keeps its archive's mtime."""

    def windows_stat(path):
        status = os.stat(path)  # noqa: PTH116
        kept = {name: getattr(status, name) for name in ("st_mode", "st_size", "st_ino")}
        return SimpleNamespace(**kept, st_mtime_ns=1, st_ctime_ns=1)

    monkeypatch.setattr(digests, "os", SimpleNamespace(**vars(os) | {"stat": windows_stat}))
    monkeypatch.setattr(digests, "sys", SimpleNamespace(platform="win32"))
    silence = "0" * 200_000
    files[1].write_text(silence + "dog" * 5000 + silence)
    new_run(files)
    files[0].write_text("new")
    files[1].write_text(silence + "cat" * 5000 + silence)
    texts, read = new_run(files)
    assert sorted(read) == files[:2]
    assert texts[0] == "new"
