"""The page's files, and the requests that it makes."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.resources import files
from pathlib import PurePath

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from simtl.web.analysis import COPIERS, Analysis
from simtl.web.jobs import Jobs
from simtl.web.uploads import Upload

TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
SWEEP_SECONDS = 600
LONGEST_QUERY = 500  # characters


def build_app(analysis: Analysis, stopping: Callable[[], bool]) -> Starlette:
    """Once `stopping` is true, jobs end, so that the server need not wait for them."""
    uploads, limits, jobs = analysis.uploads, analysis.limits, Jobs(stopping)

    def find(request: Request) -> Upload:
        if upload := uploads.find(request.path_params["key"]):
            return upload
        raise HTTPException(404, "The server no longer has this recording.")

    async def settings(request: Request) -> Response:
        searches = analysis.captioner.config.text_encoder is not None
        return JSONResponse(asdict(limits) | {"search": searches})

    async def receive(request: Request) -> Response:
        if "transfer-encoding" in request.headers or "content-length" not in request.headers:
            raise HTTPException(411, "Send a Content-Length.")
        if int(request.headers["content-length"]) > limits.size:
            raise HTTPException(413, f"This is too large: give up to {limits.megabytes} MB.")
        if not re.fullmatch(r"[0-9]{0,4}", track := request.query_params.get("track", "")):
            raise HTTPException(400, "Give the track as a number, from 1.")
        name = request.query_params.get("name", "the recording")
        upload = uploads.add(name, int(track) if track else None)
        try:
            with upload.path.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
        except (ClientDisconnect, OSError) as error:
            uploads.remove(upload.key)
            cause = getattr(error, "strerror", "it was cut off")
            raise HTTPException(507, f"The server cannot store the recording ({cause}).") from None
        return Response(upload.key, 201, media_type="text/plain")

    async def send(request: Request) -> Response:
        return FileResponse(find(request).path, media_type="application/octet-stream")

    async def remove(request: Request) -> Response:
        uploads.remove(request.path_params["key"])
        return Response(status_code=204)

    async def work(request: Request) -> Response:
        upload, task = find(request), request.path_params["task"]
        if task == "timeline":
            job = analysis.timeline(upload)
        elif task == "search":
            if len(query := request.query_params.get("query", "")) > LONGEST_QUERY:
                raise HTTPException(400, f"Describe the sound in {LONGEST_QUERY} characters.")
            job = analysis.search(upload, query)
        elif task in COPIERS:
            job = analysis.convert(upload, task)
        else:
            raise HTTPException(404)
        return StreamingResponse(jobs.run(job, upload), media_type="application/x-ndjson")

    @asynccontextmanager
    async def sweeping(app: Starlette) -> AsyncIterator[None]:
        async def sweep() -> None:
            while True:
                await asyncio.sleep(SWEEP_SECONDS)
                uploads.sweep()

        task = asyncio.create_task(sweep())
        yield
        task.cancel()

    routes = [
        Route("/settings", settings),
        Route("/recordings", receive, methods=["POST"]),
        Route("/recordings/{key}", send),
        Route("/recordings/{key}", remove, methods=["DELETE"]),
        Route("/recordings/{key}/{task}", work, methods=["POST"]),
    ]
    for file in files("simtl.web").joinpath("page").iterdir():
        if kind := TYPES.get(PurePath(file.name).suffix):
            answer = Response(file.read_bytes(), media_type=kind)
            routes.append(
                Route("/" + file.name.removesuffix("index.html"), answer, methods=["GET"])
            )
    return Starlette(routes=routes, lifespan=sweeping)
