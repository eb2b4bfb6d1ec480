"""A file server on loopback that can misbehave as real ones do."""

import hashlib
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def md5(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, urlsplit(self.path).path.lstrip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        server.cookies.add(self.headers.get("Cookie"))
        if self.headers.get("User-Agent", "").startswith(server.refused_agents):
            return self.send_error(403)
        if time.monotonic() < server.closed_until:
            self.send_response(429)
            self.send_header("Retry-After", server.retry_after)
            return self.end_headers()
        start = start if server.honours_ranges else 0
        content = server.files.get(name)
        if server.refusals or content is None:
            return self.send_error(server.refusals.pop(0) if server.refusals else 404)
        if start and start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("ETag", f'"{md5(content)}"')
        self.end_headers()
        body = content[start : server.cut_at.get(name)][: server.bytes_per_connection]
        step = 1 if server.seconds_per_byte else len(content) + 1
        with suppress(ConnectionError):
            for offset in range(0, len(body), step):
                time.sleep(server.seconds_per_byte)
                self.wfile.write(body[offset : offset + step])
        return None

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files  # path without its first slash: bytes
        self.requests = []  # (path, first byte asked for)
        self.cookies = set()
        self.refusals = []  # statuses to answer with first
        self.refused_agents = ()  # by how they start
        self.closed_until, self.retry_after = 0, ""  # a rate limit, on the monotonic clock
        self.cut_at = {}  # path: the byte that is never reached
        self.bytes_per_connection = None
        self.seconds_per_byte = 0
        self.honours_ranges = True


@contextmanager
def serve(files):
    with Server(files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
