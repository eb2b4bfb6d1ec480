import gzip

import numpy as np
import pytest
from pycocoevalcap.meteor.meteor import Meteor

from simtl import SimtlError
from simtl.files import cache_dir
from simtl.metrics import evaluate, java, meteor, paraphrases, tokenise

CANDIDATES = ["a dog barks IN A YARD", "rain falls on a roof"]
REFERENCES = [["a dog barks in a yard"], ["heavy rain falls", "rain hits the roof"]]
AWKWARD = [
    ("", ["a dog barks"]),
    ("a dog barks", ["a dog barks"]),
    ("a ||| dog\nbarks\ra\u2028lot", ["a dog ||| barks", "the\x0cdog barks loudly"]),
    ("the man's high-pitched café (3.5 kHz) 狗", ["a shrill man 's voice, e.g. in a café"]),
    ("lots of people", ["many persons"]),
]


def fake_java(folder, monkeypatch, script):
    path = folder / "java"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("SIMTL_JAVA", str(path))


@pytest.mark.usefixtures("java")
def test_real_and_awkward_captions_score_as_in_pycocoevalcap(clotho, audiocaps):
    candidates = [*clotho[0].values(), *audiocaps[0].values(), *(c for c, _ in AWKWARD)]
    references = [*clotho[1].values(), *audiocaps[1].values(), *(r for _, r in AWKWARD)]
    ours = evaluate(candidates, references, ["meteor"])
    corpus, per_clip = Meteor().compute_score(
        {clip: list(map(tokenise, captions)) for clip, captions in enumerate(references)},
        {clip: [tokenise(caption)] for clip, caption in enumerate(candidates)},
    )
    np.testing.assert_allclose(ours.per_clip["meteor"], per_clip, rtol=0, atol=1e-9)
    assert ours.corpus["meteor"] == pytest.approx(corpus, abs=1e-9)

    measure = ours.measures["meteor"]
    conette = measure.formula(measure.counts[:1045].sum(axis=0, keepdims=True))
    assert conette == pytest.approx([0.19199], abs=2e-4)


@pytest.mark.usefixtures("java")
def test_the_locale_and_line_breaks_change_nothing(monkeypatch):
    plain = evaluate(CANDIDATES, REFERENCES, ["meteor"]).per_clip["meteor"]
    assert plain[0] == 1
    for variable in ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"):  # a decimal comma and a dotless i
        monkeypatch.setenv(variable, "-Duser.language=tr -Duser.country=TR")
    broken = ["a dog\nbarks\rIN\u2028A\x0cYARD", CANDIDATES[1]]
    assert list(evaluate(broken, REFERENCES, ["meteor"]).per_clip["meteor"]) == list(plain)


@pytest.fixture
def small_table(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path))
    table = tmp_path / "table.gz"
    entries = b"1\na lot of\nmany\n1\nmany\na lot of\n1\nmany\nplenty\n1\nof dogs\nlot of\n"
    table.write_bytes(gzip.compress(entries))
    return table


def test_only_usable_paraphrases_are_kept_and_the_references_part_is_cached(small_table):
    def needed(candidate):
        return paraphrases.needed_paraphrases(small_table, [candidate], ["many dogs"])

    assert needed("a lot of dogs") == b"1\na lot of\nmany\n1\nmany\na lot of\n"
    [entry] = cache_dir().glob("references/*/*.pack")
    entry.write_bytes(entry.read_bytes().replace(b"plenty", b"plentx"))
    assert needed("plenty") == b"1\nmany\nplenty\n"
    small_table.unlink()
    assert needed("plenty") == b"1\nmany\nplenty\n"
    assert needed("") == b""


def test_a_cache_that_cannot_be_written_only_costs_time(small_table, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(small_table / "cache"))  # not even for root
    found = paraphrases.needed_paraphrases(small_table, ["plenty"], ["many dogs"])
    assert found == b"1\nmany\nplenty\n"


def test_a_table_cut_short_is_an_error_not_a_lower_score(small_table):
    small_table.write_bytes(small_table.read_bytes()[:-12])
    with pytest.raises(SimtlError, match="damaged"):
        paraphrases.needed_paraphrases(small_table, ["a"], ["b"])


def assert_only_meteor_is_lost(reason):
    scores = evaluate(CANDIDATES, REFERENCES)
    assert {"bleu_4", "rouge_l", "cider_d"} <= scores.corpus.keys()
    assert reason in scores.skipped["meteor"]
    with pytest.raises(SimtlError, match=f"METEOR cannot run: .*{reason}"):
        evaluate(CANDIDATES, REFERENCES, ["meteor"])


def test_without_java_the_other_metrics_arrive(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.delenv("SIMTL_JAVA", raising=False)
    assert_only_meteor_is_lost("install Java 8 or later")


@pytest.mark.usefixtures("java")
def test_without_the_jar_the_other_metrics_arrive(monkeypatch):
    monkeypatch.setattr(meteor, "JAR", "meteor/absent.jar")
    assert_only_meteor_is_lost("pip install --force-reinstall pycocoevalcap")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo java.lang.UnsupportedClassVersionError >&2; exit 1", "UnsupportedClassVersion"),
        ("echo 1.0 2.0", "answered 1 lines for 2"),
        ("exec sleep 60", "without an answer"),
    ],
)
def test_a_java_that_crashes_babbles_or_hangs_costs_only_meteor(
    script, reason, tmp_path, monkeypatch
):
    fake_java(tmp_path, monkeypatch, script)
    monkeypatch.setattr(java, "START_SECONDS", 0.5 if "sleep" in script else 60)
    assert_only_meteor_is_lost(reason)
