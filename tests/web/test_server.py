import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests

from simtl.audio import read_audio, write_audio
from simtl.captioning import Caption, Cue
from simtl.web.uploads import upload_folder
from tests import toy
from tests.recordings import ffmpeg, kind_of, recording
from tests.web.browsers import until


def upload(served, path, name=None):
    query = {"name": name or path.name}
    answer = requests.post(f"{served.url}/recordings", path.read_bytes(), params=query)
    return f"{served.url}/recordings/{answer.text}"


def events(address, **query):
    with requests.post(address, params=query, stream=True, timeout=120) as answer:
        yield from (json.loads(line) for line in answer.iter_lines(None) if line)


def saved(path, samples):
    write_audio(path, samples, toy.RATE)
    return path


def test_eight_clients_at_a_time_each_get_their_own_answer(served, tmp_path):
    def client(number):
        kind = [*toy.CAPTIONS][number % 3]
        path = saved(tmp_path / f"clip{number}.wav", toy.sound(kind, number))
        *_, last = events(upload(served, path) + "/timeline")
        name, _, _, _, caption = last["result"]["csv"].splitlines()[1].split(",", 4)
        return (name, kind_of(caption.rpartition(",")[0])) == (path.name, kind)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(client, range(18)))


def test_cues_are_the_timelines_and_progress_is_their_share(served, captioner, tmp_path):
    path = saved(tmp_path / "a.wav", recording([("low", 1), (None, 2), ("noise", 21), (None, 1)]))
    steps = [event for event in events(upload(served, path) + "/timeline") if "cue" in event]
    ends = {step["cue"]["start"]: step["cue"]["end"] for step in steps}
    assert list(ends.items()) == [(cue.start, cue.end) for cue in captioner.timeline(path)]
    assert [step["share"] for step in steps] == [step["cue"]["end"] / 25 for step in steps]


def test_a_long_sounds_cue_grows_window_by_window(served, captioner, tmp_path, monkeypatch):
    windows = [Cue(start, start + 2, Caption("rain", -1)) for start in (0, 2, 6)]
    monkeypatch.setattr(captioner, "caption_windows", lambda *_, **__: iter(windows))
    _, *steps, last = events(upload(served, saved(tmp_path / "a.wav", recording())) + "/timeline")
    assert [(step["cue"]["start"], step["cue"]["end"]) for step in steps] == [
        (0, 2),
        (0, 4),
        (6, 8),
    ]
    assert last["result"]["srt"].count("rain") == 2


def test_search_ranks_the_moments_and_leaves_nothing_in_the_cache(served, captioner, tmp_path):
    cache, path = Path(os.environ["SIMTL_CACHE"]), saved(tmp_path / "a.wav", recording())
    captioner.embed_text("its encoder may use the cache")
    address, before = upload(served, path), set(cache.rglob("*"))
    for query, starts in [("a low tone hums", [2, 7]), ("a high whistle is blown", [7, 2])]:
        *_, last = events(f"{address}/search", query=query)
        assert [match["start"] for match in last["result"]] == starts
    assert set(cache.rglob("*")) == before
    assert last["result"][0]["score"] == pytest.approx(captioner.search(path, query)[0].score, 0.02)
    assert "has no words" in next(events(f"{address}/search", query="?!"))["refusal"]


def test_work_stops_when_its_client_leaves_and_the_rest_wait_or_are_refused(
    served, tmp_path, monkeypatch
):
    monkeypatch.setattr("simtl.web.jobs.AT_ONCE", 1)
    monkeypatch.setattr("simtl.web.jobs.MOST_WAITING", 1)
    monkeypatch.setattr("simtl.web.jobs.HEARTBEAT_SECONDS", 0.05)
    served.stop()
    served.start()
    served.hold_from, path = 5, saved(tmp_path / "a.wav", recording())
    first = events(upload(served, path, "slow.wav") + "/timeline")
    next(event for event in first if "cue" in event)
    second = events(upload(served, path) + "/timeline")
    assert next(second)["stage"] == "waiting"
    assert "busy" in next(events(upload(served, path) + "/timeline"))["error"]
    first.close()
    assert "result" in list(second)[-1]
    until(lambda: all("closed" in job for job in served.jobs))
    assert [len(job) - 1 for job in served.jobs] == [1, 2]


def test_a_stopping_server_ends_its_jobs_without_a_traceback(served, tmp_path, caplog):
    served.hold_from = 5
    job = events(upload(served, saved(tmp_path / "slow.wav", recording())) + "/timeline")
    next(event for event in job if "cue" in event)
    served.server.should_exit = True
    assert not any(job)
    served.thread.join()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


def test_a_large_upload_is_refused_before_any_of_it_is_sent(served):
    for header, status in [
        (("Content-Length", 8_000_001), 413),
        (("Transfer-Encoding", "chunked"), 411),
    ]:
        connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=60)
        connection.putrequest("POST", "/recordings")
        connection.putheader(*header)
        connection.endheaders()
        assert connection.getresponse().status == status
        connection.close()


def test_a_cut_upload_and_an_old_one_are_removed(served, tmp_path):
    with socket.create_connection(("127.0.0.1", served.port)) as cut:
        cut.sendall(
            b"POST /recordings HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\nRIFF"
        )
        until(lambda: any(served.folder.iterdir()))
    until(lambda: not any(served.folder.iterdir()))
    old, new = (upload(served, saved(tmp_path / "a.wav", toy.sound("low"))) for _ in range(2))
    next(iter(served.uploads.held.values())).used -= 3601
    served.uploads.sweep()
    assert [requests.get(address).status_code for address in (old, new)] == [404, 200]
    assert len(list(served.folder.iterdir())) == 1


def test_a_small_file_of_long_sound_and_a_file_of_no_sound_are_refused(served, tmp_path):
    (tmp_path / "text.wav").write_text("not sound")
    for path, message in [
        (saved(tmp_path / "long.flac", np.zeros(241 * toy.RATE)), "long.flac is longer than 4 min"),
        (tmp_path / "text.wav", "text.wav is not audio"),
    ]:
        for task in ("timeline", "sound", "picture"):
            [only] = events(f"{upload(served, path)}/{task}")
            assert only["refusal"].startswith(message)


def test_no_file_is_served_or_written_but_an_upload(served, tmp_path):
    private = saved(tmp_path / "private.wav", toy.sound("low"))
    own = requests.get(upload(served, private, "../page.html"))
    assert own.content == private.read_bytes()
    assert own.headers["content-type"] == "application/octet-stream"
    assert {path.name for path in tmp_path.iterdir()} == {"private.wav", "uploads"}
    for name in (private, "../private.wav", "../routes.py"):
        for route in ("", "recordings/"):
            quoted = requests.utils.quote(str(name), safe="")
            assert requests.get(f"{served.url}/{route}{quoted}").status_code in (404, 405)


def test_copies_keep_the_clock_and_stand_upright(served, tmp_path):
    """The sound starts a second late, and the camera was on its side."""
    av, story = pytest.importorskip("av"), saved(tmp_path / "a.wav", recording())
    picture = ["-f", "lavfi", "-i", "testsrc=s=1280x720:r=2:d=11"]
    codecs = ["-c:v", "mpeg4", "-c:a", "flac", "-strict", "-2"]
    ffmpeg(*picture, "-itsoffset", 1, "-i", story, *codecs, flat := tmp_path / "flat.mp4")
    content = bytearray(flat.read_bytes())
    matrix = content.rindex(b"tkhd", 0, content.rindex(b"vide\0")) + 44
    content[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    (film := tmp_path / "film.mp4").write_bytes(content)
    address = upload(served, film)
    for part in ("sound", "picture"):
        key = list(events(f"{address}/{part}"))[-1]["result"]
        (tmp_path / part).write_bytes(requests.get(f"{served.url}/recordings/{key}").content)
    loud = np.abs(read_audio(tmp_path / "sound", 1000)) > 0.1
    assert loud.argmax() == pytest.approx(3000, abs=20)
    with av.open(tmp_path / "picture") as copy:
        frames = list(copy.decode(video=0))
    assert [frame.time for frame in frames] == [half / 2 for half in range(22)]
    assert (frames[0].width, frames[0].height) == (360, 640)


@pytest.mark.parametrize("seconds", [10, 200])
def test_the_spectrogram_shows_a_tone_at_its_time_and_pitch(seconds):
    from simtl.web.spectrogram import MOST_COLUMNS, Spectrogram

    spectrogram, samples = (
        Spectrogram(),
        recording([(None, seconds - 9), ("low", 2), (None, 3), ("high", 1), (None, 3)]),
    )
    for chunk in np.array_split(samples.astype(np.float32), 777):
        spectrogram.add(chunk)
    levels = spectrogram.levels()
    times = (np.arange(len(levels)) + 0.5) / len(levels) * seconds - (seconds - 9)
    low, high = (times[levels[:, bands].max(1) > 200] for bands in (slice(20), slice(50, None)))
    assert (spectrogram.seconds, len(levels) <= MOST_COLUMNS) == (pytest.approx(seconds), True)
    assert [low[0], low[-1], high[0], high[-1]] == pytest.approx([0, 2, 5, 6], abs=0.05)


@contextmanager
def command(toy_model, folder, *options):
    """The process and its address, once it holds one upload."""
    with subprocess.Popen(
        [sys.executable, "-m", "simtl", "serve", "--model", toy_model, "--port=0", *options],
        env=os.environ | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # also under nohup
    ) as server:
        try:
            url = server.stdout.readline().strip()
            requests.post(f"{url}/recordings", b"a", timeout=120).raise_for_status()
            yield server, url
        finally:
            server.terminate()


def test_the_command_answers_only_this_machine_and_cleans_up(captioner, toy_model, tmp_path):
    with command(toy_model, tmp_path, "--max-megabytes=1", "--max-minutes=2") as (_, url):
        assert url.startswith("http://127.0.0.1:")
        settings = requests.get(f"{url}/settings").json()
        assert settings == {"megabytes": 1, "minutes": 2, "search": True}
        assert "default-src 'self'" in requests.get(url).headers["content-security-policy"]
        for header in ({"Host": "other.test"}, {"Origin": "http://other.test"}):
            assert requests.post(f"{url}/recordings", b"a", headers=header).status_code == 403
        assert len(list(tmp_path.glob("simtl-*/*"))) == 1
    assert not list(tmp_path.glob("simtl-*")), "uploads outlived the server"


def test_uploads_go_with_a_hang_up_and_a_killed_servers_at_the_next_start(
    captioner, toy_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with upload_folder() as living:
        (living / "kept").touch()
        with command(toy_model, tmp_path) as (server, _):
            server.kill()
        [left] = set(tmp_path.glob("simtl-*/*")) - {living / "kept"}
        with command(toy_model, tmp_path) as (server, _):
            assert not left.parent.exists()
            server.send_signal(signal.SIGHUP)
            server.wait(60)
        assert list(tmp_path.glob("simtl-*/*")) == [living / "kept"]
    assert not list(tmp_path.glob("simtl-*"))


def test_a_damaged_upload_is_captioned_and_played_with_a_note(served, tmp_path):
    path = saved(tmp_path / "a.wav", recording())
    path.write_bytes(path.read_bytes()[: 2 * 6 * toy.RATE])
    first, *_, last = events((address := upload(served, path)) + "/timeline")
    assert first["recording"]["notes"] == [
        "the file is cut short (truncated), and ends after 6.0 s"
    ]
    assert kind_of(last["result"]["srt"]) == "low"
    assert "result" in [*events(f"{address}/sound")][-1]


def test_a_port_in_use_gets_one_line(cli):
    pytest.importorskip("uvicorn", reason="needs the extra web")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "--port", taken.getsockname()[1])
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "choose another --port" in result.err
