"""Clotho, AudioCaps and composed scenes as manifests; audio that lies in two splits."""

from simtl.data.audiocaps import prepare_audiocaps
from simtl.data.clotho import prepare_clotho, prepare_dcase_test
from simtl.data.identity import unreadable_audio
from simtl.data.leaks import find_leaks
from simtl.data.scenes import compose_scenes

__all__ = [
    "compose_scenes",
    "find_leaks",
    "prepare_audiocaps",
    "prepare_clotho",
    "prepare_dcase_test",
    "unreadable_audio",
]
