"""Where `-o` may write."""

from pathlib import Path

from simtl.errors import SimtlError


def check_output(path: Path | None) -> Path | None:
    """Earlier captions may be replaced. A recording or a manifest, named by mistake, may not."""
    from simtl.captioning.formats import OPENINGS

    if path is None:
        return None
    path = path.expanduser()
    if path.is_dir():
        raise SimtlError(f"{path} is a folder: give -o a file name")
    if path.exists() and not path.is_file():
        raise SimtlError(f"{path} is not an ordinary file: leave out -o to print the captions")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            opening = file.readline(10_000)
        if not any(pattern.match(opening) for pattern in OPENINGS.values()):
            raise SimtlError(f"{path} holds something other than captions: give -o another name")
    return path
