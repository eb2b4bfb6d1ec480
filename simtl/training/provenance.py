"""Which code a run was trained with."""

import hashlib
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import CodeType, FunctionType

PACKAGE = Path(__file__).parents[1]
PACKAGES = ("simtl", "torch", "transformers", "lightning", "av", "soxr")


@cache
def source_code() -> dict[str, str | None]:
    """The package's commit, if it is a checkout, and a digest that also sees uncommitted edits."""
    digest, commit = hashlib.sha256(), None
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError):
            command = ["git", "-C", str(PACKAGE), "rev-parse", "HEAD"]
            commit = subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    return {"commit": commit, "source": digest.hexdigest()[:16]}


def versions() -> dict[str, str | None]:
    installed: dict[str, str | None] = dict.fromkeys(PACKAGES)
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            installed[package] = version(package)
    return installed


def describe_objective(objective: type) -> dict[str, str | None]:
    """Its name, and a digest of what a user's subclass adds.

    That is of the bytecode, which a notebook has too, so it holds for one version of Python.
    """
    added = [c for c in objective.__mro__[:-1] if not c.__module__.startswith(("simtl.", "torch."))]
    members = [{n: _content(v) for n, v in vars(c).items() if n not in UNSEEN} for c in added]
    return {
        "name": objective.__name__,
        "code": hashlib.sha256(repr(members).encode()).hexdigest()[:16] if added else None,
        "python": sys.implementation.cache_tag,
    }


def same_objective(then: dict[str, str | None], now: dict[str, str | None]) -> bool:
    return then == now if then["python"] == now["python"] else then["name"] == now["name"]


UNSEEN = ("__module__", "__doc__", "__firstlineno__", "__static_attributes__")


def _content(value: object, depth: int = 3) -> object:
    """A constant, or a function's instructions with the constants and helpers that it names."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _content(value.co_consts, depth)
    if isinstance(value, FunctionType) and depth and not value.__module__.startswith("simtl."):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        named += [cell.cell_contents for cell in value.__closure__ or ()]
        return _content((value.__code__, value.__defaults__, *named), depth - 1)
    if isinstance(value, tuple):
        return [_content(item, depth) for item in value]
    return value if isinstance(value, int | float | str) else None
