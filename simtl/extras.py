"""Packages that only some commands need."""

import re
from importlib.util import find_spec

from simtl.errors import SimtlError


def require_extra(extra: str, *modules: str) -> None:
    """Stop, before any work, unless these modules of the extra are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        from importlib.metadata import requires

        # By their own names, as someone who installed a wheel has no folder to give pip.
        listed = (line.partition(";") for line in requires("simtl") or ())
        packages = [
            f'"{package}"' for package, _, marker in listed if extra in re.findall(r"\w+", marker)
        ]
        raise SimtlError(
            f"this needs {', '.join(missing)}, from the {extra} extra: "
            f"run pip install {' '.join(packages)}"
        )
