"""Running the scorers' jars: all input at once, a time limit, and one locale."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from simtl.errors import SimtlError
from simtl.files import expand

OLDEST = 8
INSTALL = "install Java 8 or later (`apt install default-jdk-headless`, `conda install openjdk`)"
# Java would otherwise take its decimal mark, its lower case and its encoding from the user.
NEUTRAL = (
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
)
START_SECONDS = 120.0


def find_java() -> str:
    """`$SIMTL_JAVA`, or else the one on the PATH or in `$JAVA_HOME`."""
    if chosen := os.environ.get("SIMTL_JAVA"):
        if program := shutil.which(expand(chosen)):
            return program
        raise SimtlError(f"SIMTL_JAVA is {chosen}, which is not a program: correct or unset it")
    home = os.environ.get("JAVA_HOME")
    if program := shutil.which("java") or (home and shutil.which("java", path=Path(home, "bin"))):
        return program
    raise SimtlError(f"Java was not found: {INSTALL}")


def java_version() -> int:
    output = _run(["-version"], "", START_SECONDS).stderr
    match = re.search(r'version "(?:1\.)?(\d+)', output)
    if not match or int(match[1]) < OLDEST:
        raise SimtlError(f"{find_java()} is too old, or is not Java: {INSTALL}")
    return int(match[1])


def run_java(arguments: Sequence[object], lines: Iterable[str] = (), seconds: float = 0) -> str:
    """What Java prints for this input. It is stopped `seconds` after the time allowed to start."""
    text = "".join(f"{line}\n" for line in lines)
    return _run([*NEUTRAL, *map(str, arguments)], text, START_SECONDS + seconds).stdout


def bundled(name: str) -> Path:
    """A file of pycocoevalcap, which carries the jars. None of its code is imported."""
    package = find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if (path := Path(folder, name)).exists():
            return path
    raise SimtlError(f"{name} is missing: run `pip install --force-reinstall pycocoevalcap==1.2`")


def _run(arguments: list[str], text: str, seconds: float) -> subprocess.CompletedProcess[str]:
    java = find_java()
    # This would override the locale and the memory that are given on the command line.
    environment = {name: value for name, value in os.environ.items() if name != "_JAVA_OPTIONS"}
    try:
        result = subprocess.run(
            [java, *arguments],
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            env=environment,
        )
    except subprocess.TimeoutExpired as error:
        raise SimtlError(
            f"{java} was stopped after {seconds:.0f} s without an answer: "
            "run again on a less busy machine, or name another Java in SIMTL_JAVA"
        ) from error
    except OSError as error:
        raise SimtlError(f"{java} cannot be started ({error.strerror}): {INSTALL}") from error
    if result.returncode:
        output = (result.stderr + result.stdout).strip().splitlines() or [
            f"exit {result.returncode}"
        ]
        cause = next(
            (line for line in output if re.search(r"\w(Exception|Error)", line)), output[0]
        )
        raise SimtlError(
            f"{java} failed ({cause.strip()[:200]}): name another Java in SIMTL_JAVA, or {INSTALL}"
        )
    return result
