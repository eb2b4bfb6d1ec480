"""SPICE 1.0 (Anderson et al. 2016) through its own jar, on Java 8 and on current Java."""

import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from subprocess import TimeoutExpired
from tempfile import TemporaryDirectory

from simtl.errors import SimtlError
from simtl.files import cache_dir
from simtl.metrics.files import corenlp_jars
from simtl.metrics.java import INSTALL, bundled, java_version, run_java
from simtl.metrics.measure import Measure, mean_of
from simtl.progress import note

JAR = "spice/spice-1.0.jar"
LAUNCHER = Path(__file__).with_name("Spice.java")
LAST_WITH_JAVASCRIPT = 14
SECONDS_PER_CAPTION = 2.0  # a time limit
LONGEST_CACHED = 500  # bytes: the cache's keys are the captions, and LMDB takes 511 at most
# The cache's serialiser reads these packages' private fields, which Java 16 closed.
OPENED = ("lang", "math", "net", "text", "util", "util.concurrent")


def require_spice() -> None:
    class_path()
    if java_version() > LAST_WITH_JAVASCRIPT and "jdk.compiler" not in run_java(["--list-modules"]):
        raise SimtlError(f"from Java 15 on it needs a JDK, and this is a bare runtime: {INSTALL}")


def spice(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Measure:
    clips = [
        {"image_id": index, "test": candidate, "refs": list(captions)}
        for index, (candidate, captions) in enumerate(zip(candidates, references, strict=True))
    ]
    captions = [*candidates, *chain(*references)]
    note("SPICE parses each caption that it has not seen before, which can take minutes")
    with TemporaryDirectory(prefix="simtl-") as folder:
        given, results = Path(folder, "in.json"), Path(folder, "out.json")
        given.write_text(json.dumps(clips), encoding="ascii")
        program: list[object] = ["edu.anu.spice.SpiceScorer", given, "-out", results]
        if java_version() > LAST_WITH_JAVASCRIPT:
            program = [LAUNCHER, results, given]
        command = [*java_options(), *program, "-silent"]
        seconds, cache = SECONDS_PER_CAPTION * len(captions), _cache_option(captions)
        try:
            run_java([*command, *cache], seconds=seconds)
        except SimtlError as error:
            if not cache or isinstance(error.__cause__, TimeoutExpired):
                raise
            run_java(command, seconds=seconds)  # the cache may be full, damaged or another user's
        scores = {clip["image_id"]: clip["scores"] for clip in json.loads(results.read_bytes())}
    return mean_of([scores[index]["All"]["f"] for index in range(len(clips))])


def class_path() -> str:
    return os.pathsep.join(map(str, [bundled(JAR), bundled("spice/lib") / "*", *corenlp_jars()]))


def java_options() -> list[str]:
    opened = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED]
    return ["-Xmx8G", *(opened if java_version() > 8 else ()), "-cp", class_path()]


def _cache_option(captions: list[str]) -> list[str]:
    """SPICE's own store of parsed captions. Its native library is dependable only on x86 Linux."""
    supported = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if supported and all(len(caption.encode()) <= LONGEST_CACHED for caption in captions):
        folder = cache_dir() / "references/spice"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return ["-cache", str(folder)]
    return []
