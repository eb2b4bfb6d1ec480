"""Chromium and Firefox with their background networking off, and what a user does in either."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.recordings import kind_of

CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--use-fake-device-for-media-stream",
]
FIREFOX = {
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,  # no name is looked up, so only the server under test is reached
    "network.proxy.type": 0,
}


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Firefox:
    """A few of Playwright's methods over WebDriver BiDi, as it cannot drive Debian's Firefox."""

    def __init__(self, socket):
        self.socket, self.mouse = socket, self
        self.send("session.new", capabilities={})
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self.socket.recv(120))
        assert answer["type"] == "success" and "exceptionDetails" not in answer["result"], answer
        return answer["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def evaluate(self, script):
        return json.loads(self._run(f"JSON.stringify(({script}) ?? null)")["value"])

    def set_input_files(self, selector, path):
        element = {"sharedId": self._run(f"document.querySelector({selector!r})")["sharedId"]}
        self.send("input.setFiles", context=self.tab, element=element, files=[str(path)])

    def click(self, x, y):
        steps = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self.send("input.performActions", context=self.tab, actions=[mouse])

    def _run(self, script):
        target = {"context": self.tab}
        answer = self.send("script.evaluate", expression=script, target=target, awaitPromise=False)
        return answer["result"]


@contextmanager
def start_firefox(program, profile):
    connect = pytest.importorskip("websockets.sync.client").connect
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in FIREFOX.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with (
        (log := profile / "log").open("w") as stream,
        subprocess.Popen([*command, "about:blank"], stdout=stream, stderr=stream) as process,
    ):
        try:
            [address] = until(lambda: [w for w in log.read_text().split() if w.startswith("ws://")])
            with connect(f"{address}/session", proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def wait_for(page, script):
    return until(lambda: page.evaluate(script))


def texts(page, selector):
    return page.evaluate(f"[...document.querySelectorAll({selector!r})].map(n => n.textContent)")


def box(page, selector):
    return page.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")


def click(page, selector, across=0.5):
    page.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'nearest'}})")
    place = box(page, selector)
    page.mouse.click(place["x"] + across * place["width"], place["y"] + place["height"] / 2)


def give(page, path):
    page.set_input_files("#file", path)


def kinds(page):
    """The captions' sounds, once all have come."""
    wait_for(page, "downloads.children.length")
    return [kind_of(text) for text in texts(page, "#rows button")]


def time_at(page, selector):
    """The time at an element's left edge, going by the spectrogram."""
    axis, seconds = box(page, "#spectrogram"), page.evaluate("sound.duration")
    return (box(page, selector)["x"] - axis["x"]) / axis["width"] * seconds


def plays_from(page, selector, across=0.5):
    """Where the sound starts after a click. It must then run, with the playhead on the axis."""
    page.evaluate("void (window.began = null, sound.onseeking = () => began = sound.currentTime)")
    click(page, selector, across)
    wait_for(page, "began !== null && !sound.paused && sound.currentTime > began + 0.05")
    click(page, "[aria-label=Pause]")
    until(lambda: abs(time_at(page, "#playhead") - page.evaluate("sound.currentTime")) < 0.3)
    return page.evaluate("began")
