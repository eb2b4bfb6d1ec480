import threading
import time

import pytest

import simtl
from simtl.captioning.timeline import Windowing
from tests.web.browsers import until


class Served:
    """The server in a thread, with a model that can be held up between windows."""

    def __init__(self, captioner, folder):
        self.captioner, self.folder, self.port = captioner, folder, 0
        self.hold_from = None  # seconds into a recording called "slow"
        self.jobs = []  # for each timeline: its windows so far, and then "closed"
        self.start()

    def start(self):
        import uvicorn

        from simtl.web.analysis import Analysis
        from simtl.web.guard import Guard
        from simtl.web.routes import build_app
        from simtl.web.server import listen
        from simtl.web.uploads import Limits, Uploads

        self.uploads = Uploads(self.folder)
        analysis = Analysis(self.captioner, self.uploads, Limits(8, 4), Windowing())
        timeline = analysis.timeline
        analysis.timeline = lambda upload: self._watched(timeline(upload), upload.name)
        listener = listen("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        app = build_app(analysis, lambda: self.server.should_exit and not self.server.force_exit)
        app = Guard(app, {"127.0.0.1"})
        self.server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        self.thread = threading.Thread(target=self.server.run, args=[[listener]], daemon=True)
        self.thread.start()
        until(lambda: self.server.started)

    def stop(self):
        """Abruptly, as if it were killed."""
        self.server.force_exit = self.server.should_exit = True
        self.thread.join()

    def _watched(self, job, name):
        self.jobs.append(log := [])
        try:
            for event in job:
                if "cue" in event:
                    while "slow" in name and event["cue"]["start"] >= (self.hold_from or 1e9):
                        yield {}
                        time.sleep(0.02)
                    log.append(event["cue"])
                yield event
        finally:
            log.append("closed")


@pytest.fixture(scope="package")
def captioner(toy_model):
    pytest.importorskip("starlette", reason="needs the extra web")
    pytest.importorskip("uvicorn", reason="needs the extra web")
    return simtl.load(toy_model, device="cpu")


@pytest.fixture
def served(captioner, tmp_path):
    (tmp_path / "uploads").mkdir()
    served = Served(captioner, tmp_path / "uploads")
    yield served
    served.stop()
