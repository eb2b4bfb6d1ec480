"""Audio and text encoders, found by name, and the caches of their features."""

from simtl.encoders.base import EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS, AudioEncoder
from simtl.encoders.cache import FeatureCache
from simtl.encoders.frames import Frames, resample_steps
from simtl.encoders.pipeline import encode_audio
from simtl.encoders.registry import (
    audio_encoder_names,
    full_encoder_name,
    fuse,
    load_audio_encoder,
    ready_encoder,
    reopen_encoder,
)
from simtl.encoders.store import NotCached
from simtl.encoders.text import TextCache, TextEncoder, load_text_encoder

__all__ = [
    "EXTRA_CAPTION_DATA",
    "HEARD_AUDIOCAPS",
    "AudioEncoder",
    "FeatureCache",
    "Frames",
    "NotCached",
    "TextCache",
    "TextEncoder",
    "audio_encoder_names",
    "encode_audio",
    "full_encoder_name",
    "fuse",
    "load_audio_encoder",
    "load_text_encoder",
    "ready_encoder",
    "reopen_encoder",
    "resample_steps",
]
