import errno
import hashlib
import io
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from simtl.errors import SimtlError
from simtl.files import downloads
from simtl.files.downloads import fetch
from tests.loopback import md5, serve

CONTENT = random.Random(0).randbytes(50_000)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    monkeypatch.setattr(downloads, "RATE_LIMIT_SECONDS", 0)
    with serve({"file.bin": CONTENT}) as server:
        yield server


@pytest.fixture
def get(server, tmp_path):
    def get(checksum=md5(CONTENT)):  # noqa: B008
        return fetch(f"{server.url}/file.bin", tmp_path / "file.bin", checksum).read_bytes()

    return get


@pytest.mark.parametrize(
    "checksum", [None, md5(CONTENT), f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"]
)
def test_a_good_file_is_downloaded_once(server, get, checksum):
    assert get(checksum) == get(checksum) == CONTENT
    assert len(server.requests) == 1


def test_a_connection_that_keeps_dropping_is_resumed(server, get):
    server.bytes_per_connection = 10_000
    assert get() == CONTENT
    assert [start for _, start in server.requests] == [0, 10_000, 20_000, 30_000, 40_000]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_download_cut_short_is_finished_by_the_next_run(server, get, tmp_path, honours_ranges):
    server.cut_at, server.honours_ranges = {"file.bin": 30_000}, honours_ranges
    with pytest.raises(SimtlError, match="run again"):
        get()
    assert not (tmp_path / "file.bin").exists()
    server.cut_at, server.requests = {}, []
    assert get() == CONTENT
    assert server.requests == [("file.bin", 30_000)]


@pytest.mark.parametrize("leftover", [b"wrong start", CONTENT, CONTENT + b"and more"], ids=len)
def test_whatever_a_killed_run_left_needs_no_clean_up(get, tmp_path, leftover):
    (tmp_path / ".file.bin.partial").write_bytes(leftover)
    assert get() == CONTENT


def test_a_wrong_checksum_keeps_nothing_and_the_next_run_succeeds(server, get, tmp_path):
    server.files["file.bin"] = b"<html>Please log in</html>"
    with pytest.raises(SimtlError, match="checksum"):
        get()
    assert [path for path in tmp_path.iterdir() if path.suffix != ".lock"] == []
    server.files["file.bin"] = CONTENT
    assert get() == CONTENT


def test_a_file_damaged_later_is_replaced(get, tmp_path):
    get()
    (tmp_path / "file.bin").write_bytes(CONTENT[:100])
    assert get() == CONTENT


def test_too_little_space_is_refused_before_the_transfer(get, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
        with pytest.raises(SimtlError, match="free some space"):
            get()
    assert get() == CONTENT


def test_a_disk_that_fills_up_midway(get, monkeypatch):
    real_open = Path.open

    class Filling(io.FileIO):
        def write(self, block):
            super().write(block[:10])
            raise OSError(errno.ENOSPC, "No space left on device")

    def open_on_full_disk(path, mode="r", *args, **options):
        return Filling(path, mode) if mode == "wb" else real_open(path, mode, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_full_disk)
        with pytest.raises(SimtlError, match=r"file\.bin.*No space left.*free some space"):
            get()
    assert get() == CONTENT


@pytest.mark.parametrize("seconds_per_byte", [0.02, 5], ids=["trickles", "falls silent"])
def test_a_stalling_server_cannot_hang_the_run(server, get, monkeypatch, seconds_per_byte):
    monkeypatch.setattr(downloads, "PATIENCE_SECONDS", 0.1)
    server.seconds_per_byte = seconds_per_byte
    with pytest.raises(SimtlError, match="could not be downloaded"):
        get()


def test_a_busy_server_is_asked_again_and_a_missing_file_is_not(server, get):
    server.refusals = [404, 503, 429]
    with pytest.raises(SimtlError, match=r"HTTP 404.*put it at"):
        get()
    assert len(server.requests) == 1
    assert get() == CONTENT


def test_a_server_that_refuses_anonymous_clients_as_zenodo_does(server, get):
    server.refused_agents = ("python-requests", "Mozilla")
    assert requests.get(f"{server.url}/file.bin").status_code == 403
    assert get() == CONTENT


@pytest.mark.parametrize("form", ["seconds", "date", "none"])
def test_a_rate_limit_is_waited_out(server, get, monkeypatch, capsys, form):
    def sleep(seconds):
        server.closed_until -= seconds

    monkeypatch.setattr(downloads, "RATE_LIMIT_SECONDS", 60)
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic))
    forms = {"seconds": "59", "date": formatdate(time.time() + 60, usegmt=True), "none": ""}
    server.closed_until, server.retry_after = time.monotonic() + 58, forms[form]
    assert get() == CONTENT
    assert len(server.requests) == 2 and "HTTP 429: waiting" in capsys.readouterr().err


def test_a_pause_of_hours_is_reported_and_not_slept(server, get):
    server.closed_until, server.retry_after = time.monotonic() + 7200, "7200"
    with pytest.raises(SimtlError, match="closed for 120 minutes"):
        get()


def test_each_address_is_tried_until_one_gives_the_right_file(server, tmp_path):
    server.files |= {"wrong": b"<html>Log in</html>", "cut": CONTENT}
    server.cut_at["cut"] = 20_000
    bad, path = [f"{server.url}/{name}" for name in ("gone", "wrong", "cut")], tmp_path / "a"
    with pytest.raises(SimtlError, match=r"gone.*404.*wrong.*checksum.*cut.*put it at"):
        fetch(bad, path, md5(CONTENT))
    good = [f"{server.url}/file.bin", f"{server.url}/never"]
    assert fetch(bad[2:] + good, path, md5(CONTENT)).read_bytes() == CONTENT
    assert server.requests[-1] == ("file.bin", 20_000)


def test_a_log_file_gets_lines_of_progress(get, capsys, monkeypatch):
    monkeypatch.setattr(downloads, "LINE_SECONDS", 0)
    get()
    assert "file.bin: 0 of 0 MB" in capsys.readouterr().err


def test_runs_that_start_together_download_once(server, get):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: get(), range(4))) == [CONTENT] * 4
    assert len(server.requests) == 1


def test_a_terminal_gets_a_progress_bar(get, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    get()
    assert "50.0/50.0 kB" in capsys.readouterr().err
