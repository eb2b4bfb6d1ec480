"""The large files behind SPICE and the neural metrics. Only `fetch_missing` downloads."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from simtl.errors import SimtlError
from simtl.files import atomic, cache_dir, expand
from simtl.progress import note

FIX = "run `simtl doctor --fetch`"

CORENLP_RELEASE = "stanford-corenlp-full-2015-12-09"
CORENLP_URL = f"https://nlp.stanford.edu/software/{CORENLP_RELEASE}.zip"  # no checksum is published
MAVEN_URL = "https://repo1.maven.org/maven2/edu/stanford/nlp/stanford-corenlp/3.6.0"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")

DETECTOR = "echecker_clotho_audiocaps_base.ckpt"
DETECTOR_URL = f"https://github.com/blmoistawinde/fense/releases/download/V0.1/{DETECTOR}"
DETECTOR_SHA256 = "1a719f090af70614bbdb9f9437530b7e133c48cfa4a58d964de0d47fc974a2fa"

SENTENCE_MODEL = "sentence-transformers/paraphrase-TinyBERT-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
TOKENIZER_FILES = ["*.json", "vocab.txt"]


def scoring_folder() -> Path:
    """`$SIMTL_SCORING_FILES`, or `scoring` in the cache."""
    return expand(os.environ.get("SIMTL_SCORING_FILES") or cache_dir() / "scoring")


def corenlp_jars() -> list[Path]:
    for folder in (scoring_folder(), scoring_folder() / CORENLP_RELEASE):
        jars = [folder / name for name in CORENLP_JARS]
        if all(map(zipfile.is_zipfile, jars)):  # a jar that was cut short is not one
            return jars
    raise SimtlError(f"CoreNLP 3.6.0's two jars are not in {scoring_folder()}: {FIX}")


def detector_checkpoint() -> Path:
    path = scoring_folder() / DETECTOR
    if not os.access(path, os.R_OK):
        raise SimtlError(f"the fluency detector's weights are not in {path.parent}: {FIX}")
    from simtl.files.digests import file_digests

    if file_digests([path]) != [DETECTOR_SHA256]:
        raise SimtlError(f"{path} is not the published file (its SHA-256 differs): {FIX}")
    return path


def read_detector(path: Path) -> dict[str, Any]:
    """Its `model_type`, `num_classes` and `state_dict`. No code in the file is run."""
    import torch

    return dict(torch.load(path, map_location="cpu", weights_only=True))


def model_folder(name: str) -> Path:
    """A Hugging Face model's files, in a folder named after it."""
    folder = _model_path(name)
    if not os.access(folder / "config.json", os.R_OK):
        raise SimtlError(f"the model {folder.name} is not in {folder.parent}: {FIX}")
    return folder


def sentence_model() -> Path:
    return model_folder(SENTENCE_MODEL)


def roberta() -> Path | str:
    """A copy among the scoring files, or else the name that Hugging Face's client fetches."""
    return folder if (folder := _model_path(ROBERTA)).is_dir() else ROBERTA


def fetch_missing() -> list[SimtlError]:
    """Download whatever is absent. One failure does not stop the others; all are returned."""
    failures = []
    for step in (fetch_corenlp, fetch_detector, fetch_sentence_model):
        try:
            step()
        except SimtlError as error:
            failures.append(error)
    return failures


def fetch_corenlp() -> None:
    """Stanford's host is sometimes down for days, and Maven Central has the two jars too."""
    if _is_there(corenlp_jars):
        return
    try:
        _fetch_corenlp_release()
    except SimtlError as error:
        note(f"{error}; trying Maven Central")
        _fetch_corenlp_jars()


def _fetch_corenlp_jars() -> None:
    from simtl.files.downloads import fetch

    for jar in (scoring_folder() / name for name in CORENLP_JARS):
        if not zipfile.is_zipfile(jar):
            jar.unlink(missing_ok=True)
        if not zipfile.is_zipfile(fetch(f"{MAVEN_URL}/{jar.name}", jar, None)):
            jar.unlink()
            raise SimtlError(f"what came from {MAVEN_URL} is not {jar.name}: {FIX} again")


def _fetch_corenlp_release() -> None:
    from simtl.files.downloads import fetch

    path = scoring_folder() / f"{CORENLP_RELEASE}.zip"
    if not zipfile.is_zipfile(path):
        path.unlink(missing_ok=True)  # a copy that was cut short
    fetch(CORENLP_URL, path, None)
    try:
        with zipfile.ZipFile(path) as archive:
            for name in CORENLP_JARS:
                with (
                    archive.open(f"{CORENLP_RELEASE}/{name}") as packed,  # checks the CRC
                    atomic(scoring_folder() / name) as scratch,
                    scratch.open("wb") as jar,
                ):
                    shutil.copyfileobj(packed, jar)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        path.unlink()
        raise SimtlError(f"{path} was damaged and is now deleted: {FIX} again") from error


def fetch_detector() -> None:
    from simtl.files.downloads import fetch

    path = fetch(DETECTOR_URL, scoring_folder() / DETECTOR, f"sha256:{DETECTOR_SHA256}")
    _fetch_model(read_detector(path)["model_type"], TOKENIZER_FILES)


def fetch_sentence_model() -> None:
    _fetch_model(SENTENCE_MODEL, [*TOKENIZER_FILES, "model.safetensors"])


def _fetch_model(name: str, patterns: list[str]) -> None:
    if _is_there(lambda: model_folder(name)):
        return
    from huggingface_hub import snapshot_download

    folder = _model_path(name)
    partial = folder.with_name(f".{folder.name}.partial")
    try:
        snapshot_download(name, allow_patterns=patterns, local_dir=partial)
        partial.replace(folder)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        raise SimtlError(
            f"{name} could not be downloaded from Hugging Face ({type(error).__name__}): "
            f"check the connection, or put its files in {folder}"
        ) from error


def _model_path(name: str) -> Path:
    return scoring_folder() / name.rpartition("/")[2]


def _is_there(find: Callable[[], object]) -> bool:
    try:
        find()
    except SimtlError:
        return False
    return True
