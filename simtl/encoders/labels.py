"""AudioSet's 527 classes, and a clip's true labels standing in for its audio."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from simtl.audio import Samples
from simtl.clip import Clip
from simtl.encoders.precomputed import StoredFeatures, whole_file
from simtl.encoders.weights import download
from simtl.errors import SimtlError, attempt
from simtl.files import expand, protect

SEGMENTS = "unbalanced_train_segments.csv"  # every AudioCaps clip is in this one
URL = f"https://storage.googleapis.com/us_audioset/youtube_corpus/v1/csv/{SEGMENTS}"
# An id may itself start with Y, so a name such as Yabcdefghijk_30 is tried both ways.
VIDEO_IN_NAME = [re.compile(rf"{prefix}([\w-]{{11}})[_.]", re.ASCII) for prefix in ("", "Y")]
# A row is: id, start, end, "class,class". Spreadsheets quote and separate these in other ways.
ROW = re.compile(r'[ "]*([\w-]{11})[ ",;\t][^/]*(/.*)', re.ASCII)
CLASS_ID = re.compile(r"/\w/\w+")
COMMENT = re.compile(r'[ "]*# |\W*$')


@cache
def audioset_classes() -> dict[str, str]:
    """Each class's id and name, in the order of AudioSet's class_labels_indices.csv."""
    lines = files(__package__).joinpath("audioset_classes.tsv").read_text("utf-8").splitlines()
    return dict(line.split("\t") for line in lines if not line.startswith("#"))


class AudioSetLabels(StoredFeatures):
    """One frame of zeros and ones, found by the YouTube id in the clip's file name."""

    fingerprint = "audioset-labels-1"  # whichever rows the file has, a column means the same

    def __init__(self, weights: str | None = None) -> None:
        super().__init__()
        self.columns = {label: column for column, label in enumerate(audioset_classes())}
        self.width = len(self.columns)
        self.file = expand(weights).absolute() if weights else download(URL, SEGMENTS, None)
        protect([self.file])
        try:
            self.labels = _read_segments(self.file)
        except SimtlError:
            if not weights:  # a proxy's login page, say
                self.file.unlink(missing_ok=True)
            raise

    def source(self, clip: Clip | Path) -> Path:
        self._video(clip)
        return self.file

    def digests(self, clips: Sequence[Clip | Path]) -> list[str | SimtlError]:
        """The video counts too: two clips with equal labels are not the same clip."""

        def digest(clip: Clip | Path) -> str:
            video = self._video(clip)
            return hashlib.sha256(" ".join([video, *self.labels[video]]).encode()).hexdigest()

        return [attempt(digest, clip) for clip in clips]

    def read(self, clip: Clip | Path) -> Samples:
        values = np.zeros((1, self.width), np.float32)
        values[0, [self.columns[label] for label in self.labels[self._video(clip)]]] = 1
        return values

    def _video(self, clip: Clip | Path) -> str:
        path = whole_file(clip)
        for pattern in VIDEO_IN_NAME:
            if (match := pattern.match(f"{path.name}.")) and match[1] in self.labels:
                return match[1]
        raise SimtlError(
            f"{path.name} has no labels in {self.file}: "
            "a clip's file name must start with the YouTube id of one of its rows"
        )


def _read_segments(path: Path) -> dict[str, tuple[str, ...]]:
    """Each video's class ids. Equal lists are read once and shared: there are two million rows."""
    fix = f"give one of AudioSet's segment files as published, such as {SEGMENTS}"

    @cache
    def classes(text: str) -> tuple[str, ...]:
        ids = set(CLASS_ID.findall(text))
        return tuple(sorted(ids)) if ids <= audioset_classes().keys() else ()

    labels = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if (row := ROW.match(line)) and (ids := classes(row[2])):
                    labels[row[1]] = ids
                elif not COMMENT.match(line):
                    raise SimtlError(f"{path}, line {number} is not a video and its classes: {fix}")
    except OSError as error:
        raise SimtlError(f"{path} cannot be read ({error.strerror}): {fix}") from error
    except UnicodeError as error:
        raise SimtlError(f"{path} is not UTF-8 text: {fix}") from error
    if not labels:
        raise SimtlError(f"{path} has no rows: {fix}")
    return labels
