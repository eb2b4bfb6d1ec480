"""Running the page. Gradio is mounted, never launched, so it cannot open a share link."""

import ipaddress
import os
import signal
import socket
import sys
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from simtl.captioning import Captioner
from simtl.captioning.windows import Windowing
from simtl.errors import SimtlError
from simtl.progress import note
from simtl.web.limits import Limits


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
    host, private = (
        f"[{address}]" if ":" in address else address,
        ipaddress.ip_address(address).is_loopback,
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with TemporaryDirectory(prefix="simtl-") as folder:
        uploads = Path(folder).resolve()
        # Gradio reads these as it is imported. Its usual folder is shared with other programs.
        os.environ.update(GRADIO_TEMP_DIR=str(uploads), GRADIO_ANALYTICS_ENABLED="False")
        import gradio as gr
        import uvicorn
        from fastapi import FastAPI

        from simtl.web.guard import Guard
        from simtl.web.page import build_page

        app = gr.mount_gradio_app(
            FastAPI(openapi_url=None),
            build_page(captioner, limits, windowing),
            "",
            footer_links=[],
            run_history=False,
            show_error=False,
            max_file_size=limits.size,
            ssr_mode=False,
            enable_monitoring=False,
            mcp_server=False,
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=_asset("page.css"),
            head=f"<script>{_asset('names.js')}</script>",
        )
        guarded = Guard(app, uploads, limits, {host, "localhost"} if private else None)
        if not private:
            note(f"the page has no password: anyone who can reach port {port} can use it")
        print(f"http://{host}:{port}", flush=True)
        config = uvicorn.Config(
            guarded, log_level="warning", ws="none", timeout_graceful_shutdown=2
        )
        uvicorn.Server(config).run([listener])


def _asset(name: str) -> str:
    return files("simtl.web").joinpath(name).read_text(encoding="utf-8")
