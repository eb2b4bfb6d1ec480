"""Running the page's server."""

import ipaddress
import os
import signal
import socket
import sys

import uvicorn

from simtl.captioning import Captioner
from simtl.captioning.timeline import Windowing
from simtl.errors import SimtlError
from simtl.progress import note
from simtl.web.analysis import Analysis
from simtl.web.guard import Guard
from simtl.web.routes import build_app
from simtl.web.uploads import Limits, Uploads, upload_folder

HANG_UPS = ("SIGHUP", "SIGQUIT", "SIGBREAK")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise SimtlError(
            f"cannot listen on {host}, port {port} ({cause}): choose another --port or --host"
        ) from error


def serve(
    captioner: Captioner, listener: socket.socket, limits: Limits, windowing: Windowing
) -> None:
    """Answer until interrupted, then remove all uploads."""
    address, port = listener.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    private = ipaddress.ip_address(address).is_loopback
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for number in signal.Signals:  # a closed terminal, unless nohup has been told to ignore it
        if number.name in HANG_UPS and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    with upload_folder() as folder:
        analysis = Analysis(captioner, Uploads(folder), limits, windowing)
        app = build_app(analysis, stopping=lambda: server.should_exit)
        guarded = Guard(app, {host, "localhost"} if private else None)
        if not private:
            note(f"the page has no password: anyone who can reach port {port} can use it")
        print(f"http://{host}:{port}", flush=True)
        config = uvicorn.Config(
            guarded, log_level="warning", ws="none", timeout_graceful_shutdown=3
        )
        server: uvicorn.Server = uvicorn.Server(config)
        server.run([listener])
