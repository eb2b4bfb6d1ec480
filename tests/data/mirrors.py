"""Small copies of Clotho and AudioCaps in their real formats, served on loopback.

The captions are made up and the audio is synthesised. Inside `with serve_clotho(monkeypatch):`
or `with serve_audiocaps(monkeypatch, folder):`, this process downloads from the copy.
"""

import csv
import io
import tempfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import py7zr

from simtl.audio import write_audio
from simtl.data import audiocaps, clotho, synthesis
from simtl.files import downloads
from tests.loopback import md5, serve

LABELS = list(synthesis.KINDS)
ENDINGS = ("", " nearby", " in the distance", " again and again", ", then it stops")
# The oddities of the real names. "door.wav" is a different clip in each split that has it.
CLOTHO = {
    "development": [" leading space.wav", "door.wav", "rain&amp;storm.wav", "take.01.final.wav"],
    "validation": ["market [2].wav", "steps, slow, on gravel.wav", "trailing space .wav"],
    "evaluation": ["door.wav", "Loud Motor.wav", "pages.wav"],
    "test": ["test_0001.wav", "test_0002.wav"],
}
# "Yabcdefghij" is another video than "abcdefghij" with a Y before it.
AUDIOCAPS = {
    "train": [("-dash000001", 30), ("under_sc_10", 0), ("Yabcdefghij", 10), ("plain000001", 120)],
    "val": [("abcdefghij", 10), ("_val0000002", 0), ("val00000003", 40)],
    "test": [("test0000001", 20), ("--test00002", 0), ("Ytest000003", 570)],
}
ONLY_IN_VERSION_2 = [("spilled0001", 30), ("second00002", 0)]


def label_of(key):
    return LABELS[zlib.crc32(key.encode()) % len(LABELS)]


def captions_of(key):
    noun, verb, _ = synthesis.KINDS[label_of(key)]
    return tuple(f"{noun.capitalize()} {verb}{ending}" for ending in ENDINGS)


def audio_of(key, seconds=1.0, suffix=".wav"):
    """A file's bytes: the sound that `captions_of(key)` describes, different for each key."""
    rng = np.random.default_rng(list(key.encode()))
    wave = synthesis.synthesise(label_of(key), seconds, rng)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"clip{suffix}")
        write_audio(path, 0.5 * wave / np.abs(wave).max(), synthesis.RATE)
        return path.read_bytes()


def csv_bytes(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def seven_zip(members):
    buffer = io.BytesIO()
    with py7zr.SevenZipFile(buffer, "w", filters=[{"id": py7zr.FILTER_LZMA2, "preset": 0}]) as out:
        for name, content in members.items():
            out.writestr(content, name)
    return buffer.getvalue()


def clotho_files(seconds=1.0):
    """Zenodo's eleven files, by name."""
    files = {}
    for subset, names in CLOTHO.items():
        audio = {f"{subset}/{name}": audio_of(f"{subset}/{name}", seconds) for name in names}
        files[f"clotho_audio_{subset}.7z"] = seven_zip(audio)
        if subset == "test":
            header, rest = ["file_name", "start_end_samples"], [""]
        else:
            header = ["file_name", "keywords", "sound_id", "sound_link", "start_end_samples"]
            rest = ["one;two", "Not found", "NA", "[1024, 845524]"]
            rows = [["file_name", *(f"caption_{number}" for number in range(1, 6))]]
            rows += [[name, *captions_of(f"{subset}/{name}")] for name in names]
            files[f"clotho_captions_{subset}.csv"] = csv_bytes(rows)
        rows = [[*header, "manufacturer", "license"]]
        rows += [[name, *rest, f"café {n}", "CC0"] for n, name in enumerate(names)]
        files[f"clotho_metadata_{subset}.csv"] = csv_bytes(
            rows, "iso-8859-1", delimiter=";" if subset == "test" else ","
        )
    return files


@contextmanager
def serve_clotho(monkeypatch, files=None):
    files = dict(files or clotho_files())
    with serve(files) as server:
        monkeypatch.setattr(clotho, "URL", f"{server.url}/{{name}}?download=1")
        monkeypatch.setattr(clotho, "DCASE_TEST_URL", clotho.URL)
        monkeypatch.setattr(clotho, "CHECKSUMS", {name: md5(data) for name, data in files.items()})
        monkeypatch.setattr(downloads, "PAUSES", (0,))
        yield server


def audiocaps_rows(split, version):
    clips = AUDIOCAPS[split] + (ONLY_IN_VERSION_2 if (split, version) == ("train", 2) else [])
    first_id = 100 * (1 + list(AUDIOCAPS).index(split))
    # As in the real files, a clip's five rows are not next to each other.
    rows = [
        (video, start, captions_of(video)[number])
        for number in range(1 if split == "train" else 5)
        for video, start in clips
    ]
    return [(first_id + number, *row) for number, row in enumerate(rows)]


def audiocaps_files():
    """The authors' six files, by their path in the repository."""
    files = {}
    for version, folder in audiocaps.FOLDERS.items():
        for split in AUDIOCAPS:
            rows = [("audiocap_id", "youtube_id", "start_time", "caption")]
            files[f"{folder}/{split}.csv"] = csv_bytes(rows + audiocaps_rows(split, version))
    whole = f"spilled0001,30,{captions_of('spilled0001')[0]}".encode()
    files["dataset2.0/train.csv"] = files["dataset2.0/train.csv"].replace(
        whole, whole.replace(b" ", b"\r\n", 1)
    )
    return files


def write_audiocaps_audio(folder, pattern="audio_16000Hz/{split}/{video}_{start}.flac", seconds=1):
    """The audio that a user got elsewhere. `pattern` may also use {id}, a caption's id."""
    for split in AUDIOCAPS:
        last_ids = {(video, start): id_ for id_, video, start, _ in audiocaps_rows(split, 2)}
        for (video, start), id_ in last_ids.items():
            path = folder / pattern.format(split=split, video=video, start=start, id=id_)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(audio_of(video, seconds, path.suffix.lower()))


@contextmanager
def serve_audiocaps(monkeypatch, audio_folder=None):
    """Serves the captions. The audio is not published, so it is put in `audio_folder`."""
    if audio_folder:
        write_audiocaps_audio(audio_folder)
    with serve(audiocaps_files()) as server:
        monkeypatch.setattr(audiocaps, "URL", f"{server.url}/{{folder}}/{{split}}.csv")
        monkeypatch.setattr("simtl.data.youtube.SECONDS_A_VIDEO", 0)
        monkeypatch.setattr("simtl.data.youtube.URL", f"{server.url}/watch/{{video}}.wav")
        monkeypatch.setattr(downloads, "PAUSES", (0,))
        yield server
