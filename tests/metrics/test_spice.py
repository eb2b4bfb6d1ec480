"""The real SPICE jar, with everything but CoreNLP 3.6.0's parser.

An older CoreNLP lets its classes load, and parses are put in its cache so that none is asked for.
Set SIMTL_JAVA to run these on another Java.
"""

import io
import json
import os
import platform
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from simtl import SimtlError
from simtl.files import cache_dir
from simtl.metrics import evaluate, files, spice, unavailable_reason
from simtl.metrics.java import bundled, find_java, run_java
from tests.loopback import serve

PARSES = {
    "a loud dog barks": "dog;dog loud;dog bark",
    "a dog barks": "dog;dog bark",
    "a dog in a yard": "dog;yard;dog yard in",
    "a car": "car",
    "an automobile": "automobile",
}
CANDIDATES = ["A loud dog barks.", "a car"]
REFERENCES = [["a dog barks", "a dog in a yard"], ["an automobile"]]


@pytest.fixture
def old_corenlp(java, scoring_files):
    for name in files.CORENLP_JARS:
        shutil.copy(bundled("tokenizer/stanford-corenlp-3.4.1.jar"), scoring_files / name)


def test_the_real_jar_scores_cached_parses(old_corenlp, tmp_path):
    compiler = Path(find_java()).resolve().with_name("javac")
    if not compiler.exists() or (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("needs a JDK on x86 Linux")
    source = Path(__file__).with_name("FillCache.java")
    subprocess.run([compiler, "-cp", spice.class_path(), "-d", tmp_path, source], check=True)
    cache = cache_dir() / "references/spice"
    cache.mkdir(parents=True, exist_ok=True)
    *options, path = spice.java_options()
    parses = map("=".join, PARSES.items())
    run_java([*options, f"{path}{os.pathsep}{tmp_path}", "FillCache", cache, *parses])

    _, per_clip = evaluate(CANDIDATES, REFERENCES, ["spice", "cider_d", "spider"])
    # Two of three tuples match two of four; then a match through WordNet's synonyms.
    assert per_clip["spice"] == pytest.approx([4 / 7, 1])
    assert per_clip["spider"] == pytest.approx((per_clip["spice"] + per_clip["cider_d"]) / 2)


def test_a_parser_that_fails_gives_one_line_and_no_score(old_corenlp):
    with pytest.raises(SimtlError, match=r"SPICE cannot run: .*failed \(.*(Exception|Error).*\)"):
        evaluate(["never parsed", "nor this"], REFERENCES, ["spice"])


def test_a_cache_that_spice_cannot_use_does_not_stop_it(monkeypatch):
    def java(command, seconds):
        if "-cache" in command:
            raise SimtlError("java failed (LMDBException: No space left on device)")
        scores = [{"image_id": 0, "scores": {"All": {"f": 0.5}}}]
        command[command.index("-out") + 1].write_text(json.dumps(scores))

    monkeypatch.setattr(spice, "java_version", lambda: 8)
    monkeypatch.setattr(spice, "java_options", list)
    monkeypatch.setattr(spice, "run_java", java)
    assert spice.spice(["a dog"], [["a dog barks"]]).corpus == 0.5


def test_without_corenlp_nothing_stands_in_for_spice(monkeypatch):
    monkeypatch.setenv("SIMTL_JAVA", "absent")
    scores = evaluate(CANDIDATES, REFERENCES)
    for name in ("spice", "spider", "spider_fl"):
        assert name not in scores.corpus
        assert "simtl doctor --fetch" in scores.skipped[name]


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_fetching_unpacks_the_jars_and_redoes_a_download_cut_short(scoring_files, monkeypatch):
    jar = zipped({"A.class": b"code"})
    release = zipped({f"{files.CORENLP_RELEASE}/{name}": jar for name in files.CORENLP_JARS})
    (scoring_files / f"{files.CORENLP_RELEASE}.zip").write_bytes(release[:100])
    (scoring_files / files.CORENLP_JARS[0]).write_bytes(jar[:20])
    assert "CoreNLP" in unavailable_reason("spice")
    with serve({"corenlp.zip": release}) as server:
        monkeypatch.setattr(files, "CORENLP_URL", f"{server.url}/corenlp.zip")
        files.fetch_corenlp()
    assert [path.read_bytes() for path in files.corenlp_jars()] == [jar, jar]


def test_the_jars_come_from_maven_when_stanfords_host_is_down(scoring_files, monkeypatch):
    first, second = files.CORENLP_JARS
    jar = zipped({"A.class": b"code"})
    with serve({first: jar, second: b"a login page", f"whole/{second}": jar}) as server:
        monkeypatch.setattr(files, "CORENLP_URL", f"{server.url}/absent")
        monkeypatch.setattr(files, "MAVEN_URL", server.url)
        with pytest.raises(SimtlError, match=f"is not {second}"):
            files.fetch_corenlp()
        monkeypatch.setattr(files, "MAVEN_URL", f"{server.url}/whole")
        files.fetch_corenlp()
    assert [path.read_bytes() for path in files.corenlp_jars()] == [jar, jar]
