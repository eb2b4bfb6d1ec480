"""Which code a run was trained with."""

import hashlib
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType

PACKAGE = Path(__file__).parents[1]
PACKAGES = ("simtl", "torch", "transformers", "lightning", "av", "soxr")
UNSEEN = ("__module__", "__doc__", "__firstlineno__", "__static_attributes__")  # of a class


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
    added = list(filter(_is_users, objective.__mro__))
    members = [_content(each) for each in added]
    return {
        "name": objective.__name__,
        "code": hashlib.sha256(repr(members).encode()).hexdigest()[:16] if added else None,
        "python": sys.implementation.cache_tag,
    }


def is_edited(then: dict[str, str | None], now: dict[str, str | None]) -> bool:
    return then["python"] == now["python"] and then["code"] != now["code"]


def _content(value: object, depth: int = 6) -> object:
    """A constant, or the instructions of a user's code with the constants and helpers it names."""
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_content(item, depth) for item in value.co_consts]
    parts: Iterable[object] = ()
    if isinstance(value, tuple | list | dict):
        parts = chain(*value.items()) if isinstance(value, dict) else value
    elif isinstance(value, staticmethod | classmethod | property):
        parts = [value.fget if isinstance(value, property) else value.__func__]
    elif isinstance(value, type) and _is_users(value):
        parts = [member for name, member in vars(value).items() if name not in UNSEEN]
    elif isinstance(value, FunctionType) and _is_users(value):
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
        parts += [value.__globals__.get(name) for name in value.__code__.co_names]
        parts += [cell.cell_contents for cell in value.__closure__ or ()]
    return [_content(part, depth - 1) for part in parts] if depth else None


def _is_users(code: type | FunctionType) -> bool:
    return code.__module__.partition(".")[0] not in (*PACKAGES, "numpy", *sys.stdlib_module_names)
