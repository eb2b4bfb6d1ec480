import io
import random

import pytest
import requests

from simtl.errors import SimtlError
from simtl.files import downloads, drive
from tests.loopback import serve

CONTENT = random.Random(0).randbytes(2_000_000)
QUOTA = (
    '<html>\n<p class="uc-error-subcaption">Too many users have viewed or downloaded this file '
    "recently. It may take up to 24 hours to be able to view or download the file.</p>\n</html>"
)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", ())
    with serve({"uc": CONTENT}) as server:
        yield server


@pytest.fixture
def get(server, tmp_path):
    return lambda url=f"{server.url}/uc": drive.fetch_from_drive(url, tmp_path / "file", str)


def test_a_cut_download_is_continued_by_the_next_run(server, get, tmp_path):
    server.cut_at["uc"] = 1_500_000
    with pytest.raises(SimtlError, match="run again"):
        get()
    assert not (tmp_path / "file").exists()
    server.cut_at.clear()
    assert get().read_bytes() == CONTENT
    assert server.requests[-1][1] >= 1_000_000


@pytest.mark.parametrize(
    ("module", "limit", "seconds_per_byte"),
    [(drive, "STALL_SECONDS", 0.02), (downloads, "PATIENCE_SECONDS", 60)],
    ids=["trickles", "falls silent"],
)
def test_a_stalling_server_cannot_hang_the_run(
    server, get, monkeypatch, module, limit, seconds_per_byte
):
    monkeypatch.setattr(module, limit, 0.2)
    server.seconds_per_byte = seconds_per_byte
    with pytest.raises(SimtlError, match="could not be downloaded"):
        get()


def test_drives_own_words_about_its_quota_are_passed_on(get, monkeypatch):
    def answer(_, request, **options):
        response = requests.Response()
        response.status_code, response.url, response.request = 200, request.url, request
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        response.raw = io.BytesIO(QUOTA.encode())
        return response

    monkeypatch.setattr(requests.Session, "send", answer)  # nothing leaves this process
    with pytest.raises(SimtlError, match=r"\(Too many users.*24 hours.*\): run again later"):
        get("https://drive.google.com/uc?id=1")
