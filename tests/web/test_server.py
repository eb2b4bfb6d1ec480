import http.client
import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from simtl.audio import write_audio
from tests import toy
from tests.loopback import serve
from tests.recordings import kind_of


def upload(served, path):
    files = {"files": (path.name, path.read_bytes())}
    return requests.post(f"{served.url}/gradio_api/upload", files=files).json()[0]


def ask(served, name, session):
    data = [{"path": str(name), "meta": {"_type": "gradio.FileData"}}]
    request = {"data": data, "fn_index": 0, "session_hash": session}
    return requests.post(f"{served.url}/gradio_api/queue/join", json=request)


def describe(served, path):
    ask(served, upload(served, path), session := os.urandom(8).hex()).raise_for_status()
    address = f"{served.url}/gradio_api/queue/data?session_hash={session}"
    with requests.get(address, stream=True, timeout=120) as events:
        done = next(line for line in events.iter_lines() if b'"process_completed"' in line)
    return json.loads(done.removeprefix(b"data:"))["output"]["data"][0]


def test_eight_clients_at_a_time_each_get_their_own_answer(served, tmp_path):
    def client(number):
        kind = [*toy.CAPTIONS][number % 3]
        write_audio(path := tmp_path / f"clip{number}.wav", toy.sound(kind, number), toy.RATE)
        answer = describe(served, path)
        assert f"<h2>{path.name}</h2>" in answer
        assert kind_of(re.search("<td><span>(.*?)<", answer)[1]) == kind
        return requests.get(served.url).status_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(client, range(24))) == [200] * 24


def test_a_large_upload_is_refused_before_any_of_it_is_sent(served):
    for header, status in [
        (("Content-Length", 10**9), 413),
        (("Transfer-Encoding", "chunked"), 411),
    ]:
        connection = http.client.HTTPConnection(served.url.removeprefix("http://"), timeout=60)
        connection.putrequest("POST", "/gradio_api/upload")
        connection.putheader(*header)
        connection.endheaders()
        assert connection.getresponse().status == status
        connection.close()


def test_a_small_file_of_long_sound_and_a_file_of_no_sound_are_refused(served, tmp_path):
    write_audio(tmp_path / "long.flac", np.zeros(61 * toy.RATE), toy.RATE)
    (tmp_path / "text.wav").write_text("not sound")
    assert ">long.flac is longer than 1 min" in describe(served, tmp_path / "long.flac")
    assert ">text.wav is not audio" in describe(served, tmp_path / "text.wav")


def test_no_file_is_served_or_read_but_an_upload(served):
    write_audio(private := served.scratch / "private.wav", toy.sound("low"), toy.RATE)
    own = upload(served, private)
    assert requests.get(f"{served.url}/gradio_api/file={own}").content == private.read_bytes()
    with serve({"a.wav": private.read_bytes()}) as elsewhere:
        roundabout = f"{os.path.dirname(own)}/../../private.wav"  # noqa: PTH120
        for name in (private, "private.wav", roundabout, f"{elsewhere.url}/a.wav"):
            quoted = requests.utils.quote(str(name), safe="")
            for route in ("gradio_api/file=", "gradio_api/proxy=", "static/"):
                assert requests.get(f"{served.url}/{route}{quoted}").status_code == 404
            assert ask(served, name, "session").status_code == 403


def test_only_this_machine_and_this_page_are_answered(served):
    assert served.url.startswith("http://127.0.0.1:")
    for header in ({"Host": "other.test"}, {"Origin": "http://other.test"}):
        assert requests.get(served.url, headers=header).status_code == 403
    assert requests.get(f"{served.url}/config").json()["analytics_enabled"] is False


def test_a_port_in_use_gets_one_line(cli):
    pytest.importorskip("gradio", reason="needs the extra web")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "--model", "any", "--port", taken.getsockname()[1])
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "choose another --port" in result.err
