"""Features computed elsewhere, one .npy file for each clip, standing in for an encoder."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from simtl.audio import Samples
from simtl.clip import Clip, as_clip
from simtl.encoders.base import FRAMES_A_SECOND, AudioEncoder
from simtl.encoders.frames import Frames
from simtl.encoders.weights import fingerprint
from simtl.errors import SimtlError, attempt
from simtl.files import expand
from simtl.files.digests import file_digests

NOT_SOUND = "this model reads precomputed features, not sound: give a clip's path"


class StoredFeatures(AudioEncoder):
    """`read` gives a clip's (frames, width) instead of its samples."""

    sample_rate = 16_000  # never used: the audio is not opened
    augments = reads_audio = cached = False

    def encode(self, samples: Samples, seed: int | None = None) -> Frames:
        if samples.ndim != 2:
            raise SimtlError(NOT_SOUND)
        values = torch.from_numpy(samples).to(self.hardware.dtype).float()
        return Frames(values, (torch.arange(len(values)) + 0.5) / FRAMES_A_SECOND)  # nominal times

    def encode_stream(self, chunks: Iterable[Samples]) -> Iterator[Frames]:
        raise SimtlError(NOT_SOUND)

    def digests(self, clips: Sequence[Clip | Path]) -> list[str | SimtlError]:
        sources = [attempt(self.source, clip) for clip in clips]
        digests = iter(file_digests([source for source in sources if isinstance(source, Path)]))
        return [next(digests) if isinstance(source, Path) else source for source in sources]

    def missing(self, clips: Sequence[Clip]) -> list[Clip]:
        for clip in clips:
            whole_file(clip)  # a stretch is refused, and not taken for absent
        return super().missing(clips)


def whole_file(clip: Clip | Path) -> Path:
    """The name by which a clip's features are looked up."""
    if (clip := as_clip(clip)).fragment:
        raise SimtlError(
            f"{clip.key} is part of a file, and stored features are of whole files: "
            "give each clip a file name of its own, or use an encoder that hears the audio"
        )
    return clip.file


class Precomputed(StoredFeatures):
    def __init__(self, weights: str | None = None) -> None:
        super().__init__()
        self.folder = expand(weights or "").absolute()
        arrays = self.folder.rglob("*.npy") if weights else ()
        self.files = {
            path.relative_to(self.folder).as_posix(): path
            for path in arrays
            if not path.name.startswith(".")
        }
        if not self.files:
            raise SimtlError(
                f"the encoder npy found no .npy files in {weights or 'a folder'}: "
                "set its weights to the folder that holds one for each clip"
            )
        self.first = self.files[min(self.files)]
        self.width = _load(self.first).shape[1]
        self.fingerprint = fingerprint("npy", "", {"width": self.width})
        self.owners: dict[str, Path] = {}

    def source(self, clip: Clip | Path) -> Path:
        """For data/val/dog.wav: data/val/dog.npy in the folder, or val/dog.npy, or dog.npy."""
        path = whole_file(clip).absolute()
        parents = path.parts[1:-1]
        for start in range(len(parents) + 1):
            for name in (path.name, path.stem):
                file = "/".join([*parents[start:], f"{name}.npy"])
                if file in self.files:
                    return self._claim(file, path)
        raise SimtlError(f"{path} has no features: save them as {self.folder / path.stem}.npy")

    def _claim(self, file: str, path: Path) -> Path:
        owner = self.owners.setdefault(file, path)
        if owner != path and owner.resolve() != path.resolve():
            raise SimtlError(
                f"{path} and {owner} would share {self.files[file]}: "
                "put the features in subfolders named like those of the audio"
            )
        return self.files[file]

    def read(self, clip: Clip | Path) -> Samples:
        values = _load(file := self.source(clip))
        if values.shape[1] != self.width:
            raise SimtlError(
                f"{file} is {values.shape[1]} wide, but {self.first} is {self.width}: "
                "save all features as (frames, width)"
            )
        return values


def _load(file: Path) -> Samples:
    try:
        with file.open("rb") as stream:
            stored = np.lib.format.read_array(stream, allow_pickle=False)
        values = np.atleast_2d(stored.astype(np.float32, order="C", casting="same_kind"))
    except (OSError, ValueError, TypeError, MemoryError) as error:
        raise SimtlError(f"{file} is not a whole array of numbers: save it with np.save") from error
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim != 2 or not values.size:
        raise SimtlError(f"{file} has shape {values.shape}: save it as (frames, width)")
    if not np.isfinite(values).all():
        raise SimtlError(f"{file} has NaN or infinite values: compute it again")
    return values
