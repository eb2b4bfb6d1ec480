"""Packages that only some commands need."""

from importlib.util import find_spec

from simtl.errors import SimtlError


def require_extra(extra: str, *modules: str) -> None:
    """Stop, before any work, unless these modules of the extra are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise SimtlError(
            f"this needs {', '.join(missing)}, from the {extra} extra: "
            f'in simtl\'s folder, run pip install ".[{extra}]"'
        )
