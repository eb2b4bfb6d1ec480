"""Audio in and out. The parts that need torch are in `simtl.audio.mel`, and not imported here."""

from simtl.audio.files import AUDIO_SUFFIXES, find_audio, read_audio, stream_audio, write_audio
from simtl.audio.samples import LONGEST_SECONDS, SHORTEST_SECONDS, Samples, prepare_samples
from simtl.audio.windows import half_overlap_spans

__all__ = [
    "AUDIO_SUFFIXES",
    "LONGEST_SECONDS",
    "SHORTEST_SECONDS",
    "Samples",
    "find_audio",
    "half_overlap_spans",
    "prepare_samples",
    "read_audio",
    "stream_audio",
    "write_audio",
]
