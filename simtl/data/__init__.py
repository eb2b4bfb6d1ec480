"""Clotho, AudioCaps and composed scenes as manifests; audio that lies in two splits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simtl.data.audiocaps import prepare_audiocaps
    from simtl.data.clotho import prepare_clotho, prepare_dcase_test
    from simtl.data.scenes import compose_scenes

__all__ = [
    "compose_scenes",
    "prepare_audiocaps",
    "prepare_clotho",
    "prepare_dcase_test",
]
_MODULES = {
    "compose_scenes": "scenes",
    "prepare_audiocaps": "audiocaps",
    "prepare_clotho": "clotho",
    "prepare_dcase_test": "clotho",
}


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that captioning never waits for the HTTP and 7z libraries.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
