"""What reaches Gradio, and what the page may load.

Left alone, Gradio fetches any address that a client names, and reads an upload before it looks
at its size. So only the requests that this one page makes are let through.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from simtl.web.limits import Limits

UPLOAD, JOIN, FILE = "/gradio_api/upload", "/gradio_api/queue/join", "/gradio_api/file="
READABLE = re.compile(
    r"/(|config|theme\.css|favicon\.ico|(assets|static|svelte)(/[\w@-][\w@.-]*)+"
    r"|gradio_api/(info/?|app_id|queue/data|upload_progress|heartbeat/[\w-]+))"
)
FORM_BYTES = 10_000  # a request to caption, or the wrapping of an upload
POLICY = (
    b"default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    b"form-action 'none'; frame-ancestors 'none'"
)


@dataclass
class Guard:
    app: ASGIApp
    uploads: Path
    limits: Limits
    hosts: set[str] | None  # the names that this server goes by; None for any

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request, unread = Request(scope, receive), []
        refusal = self._refusal(request)
        if not refusal and scope["path"] == JOIN:
            unread.append(await request.body())
            refusal = None if self._names_only_uploads(unread[0]) else (403, "Upload it first.")
        if refusal:
            return await PlainTextResponse(refusal[1], refusal[0])(scope, receive, send)

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"content-security-policy", POLICY)]
            await send(message)

        return await self.app(scope, replay, send_with_policy)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        path, headers = request.scope["path"], request.headers
        host, origin = headers.get("host", ""), headers.get("origin")
        # Another site's page, open in the user's browser, can reach loopback too.
        if self.hosts and re.sub(r":\d+$", "", host.lower()) not in self.hosts:
            return 403, "This server answers only to localhost."
        if origin and origin.partition("://")[2] != host:
            return 403, "This server answers only to its own page."
        if request.method == "POST" and path in (UPLOAD, JOIN):
            if "transfer-encoding" in headers or "content-length" not in headers:
                return 411, "Send a Content-Length."
            most = FORM_BYTES + (self.limits.size if path == UPLOAD else 0)
            if int(headers["content-length"]) > most:
                return 413, f"This is too large: give a recording of {self.limits}."
            return None
        own = path.startswith(FILE) and self._is_upload(path.removeprefix(FILE))
        if request.method in ("GET", "HEAD") and (own or READABLE.fullmatch(path)):
            return None
        return 404, "Not found."

    def _is_upload(self, name: object) -> bool:
        path = Path(str(name))
        return path.is_relative_to(self.uploads) and ".." not in path.parts

    def _names_only_uploads(self, body: bytes) -> bool:
        objects: list[dict[str, Any]] = []
        try:
            json.loads(body, object_hook=objects.append)
        except (ValueError, RecursionError):
            return False
        return all(self._is_upload(each["path"]) for each in objects if "path" in each)
