import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from simtl import SimtlError
from simtl.metrics import NGRAM_METRICS, evaluate, tokenise, yardsticks

CANDIDATES = ["a dog barks twice", "rain falls on a roof"]
REFERENCES = [["A dog barks.", "The dog is barking"], ["Rain hits a tin roof", "Heavy rain falls"]]


def assert_matches_pycocoevalcap(candidates, references):
    ours = evaluate(candidates, references, NGRAM_METRICS)
    given = (
        {clip: [tokenise(caption) for caption in references[clip]] for clip in ours.clips},
        {clip: [tokenise(candidates[clip])] for clip in ours.clips},
    )
    bleus = zip(*Bleu().compute_score(*given, verbose=0), strict=True)
    theirs = [*bleus, Rouge().compute_score(*given), Cider().compute_score(*given)]
    for name, (corpus, per_clip) in zip(NGRAM_METRICS, theirs, strict=True):
        assert ours.corpus[name] == pytest.approx(corpus, abs=1e-9)
        np.testing.assert_allclose(ours.per_clip[name], per_clip, rtol=0, atol=1e-9)


def test_conette_gets_its_published_scores(clotho):
    corpus, per_clip = evaluate(*clotho, ["bleu_4", "rouge_l", "cider_d"])
    assert corpus == pytest.approx(
        {"bleu_4": 0.17885, "rouge_l": 0.39657, "cider_d": 0.48178}, abs=2e-4
    )
    assert len(per_clip["cider_d"]) == 1045


@pytest.mark.parametrize("dataset", ["clotho", "audiocaps"])
def test_real_captions_score_as_in_pycocoevalcap(dataset, request):
    assert_matches_pycocoevalcap(*request.getfixturevalue(dataset))


def sentences(shortest):
    return st.lists(st.sampled_from("abcd"), min_size=shortest, max_size=9).map(" ".join)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=2)
)
def test_short_empty_and_repetitive_captions_score_as_in_pycocoevalcap(clips):
    assert_matches_pycocoevalcap(*map(list, zip(*clips, strict=True)))


def test_hard_captions_tokenise_as_in_corenlp_and_stay_so(shared):
    cases = json.loads((shared / "data/scores/ptb-hard-cases.json").read_bytes())
    assert {caption: tokenise(caption) for caption in cases} == cases
    assert [tokenise(tokens) for tokens in cases.values()] == list(cases.values())


@pytest.mark.parametrize(
    ("caption", "corenlp"),
    [
        ("A man’s high-pitched “beep” (twice).", "a man 's high-pitched beep -lrb- twice -rrb-"),
        ("It can't, won't and cannot", "it ca n't wo n't and can not"),
        ("a dog 🐕 barks --- loud!!!", "a dog barks loud !!!"),
        ("rock 'n' roll &amp; -5 at 10:30", "rock 'n' roll & -5 at 10:30"),
        ("a\u200bb c\xadd cafe\u0301", "a b cd caf\xe9"),
        ("a ||| b", "a | | | b"),
    ],
)
def test_unusual_text_tokenises_as_in_corenlp(caption, corenlp):
    assert tokenise(caption) == corenlp


def test_dictionaries_are_paired_by_key_not_by_order():
    by_key = evaluate(
        {"rain": CANDIDATES[1], "dog": CANDIDATES[0]},
        {"dog": REFERENCES[0], "rain": REFERENCES[1]},
        "CIDEr-D, bleu_4",
    )
    assert by_key.clips == ["dog", "rain"]
    assert by_key.corpus == evaluate(CANDIDATES, REFERENCES, ["cider_d", "bleu_4"]).corpus


def test_one_clip_is_refused_cider_with_the_reason(monkeypatch):
    monkeypatch.setenv("SIMTL_JAVA", "absent")
    scores = evaluate(CANDIDATES[:1], REFERENCES[:1])
    assert scores.corpus["bleu_1"] == pytest.approx(0.75)
    assert "cider_d" not in scores.corpus
    assert "two or more clips" in scores.skipped["cider_d"]
    with pytest.raises(SimtlError, match="two or more clips"):
        evaluate(CANDIDATES[:1], REFERENCES[:1], ["cider_d"])


def test_vocabulary_counts_the_candidates_distinct_words():
    assert evaluate(CANDIDATES, REFERENCES, ["vocab"]).corpus == {"vocab": 8}


@pytest.mark.parametrize(
    ("candidates", "references", "metric", "message"),
    [
        (CANDIDATES[:1], REFERENCES, "bleu_4", "1 candidates for 2 clips"),
        ({"a": "x"}, {"b": ["x"]}, "bleu_4", "one side only: a, b"),
        ({"a": "x"}, [["x"]], "bleu_4", "both as lists"),
        ("ab", REFERENCES, "bleu_4", "not a single string"),
        ([None], [["x"]], "bleu_4", "not NoneType"),
        (["x"], [["x", "..."]], "bleu_4", "an empty one"),
        (["x " * 3000], [["x"]], "bleu_4", "6,000 characters"),
        ([], [], "bleu_4", "no clips"),
        (CANDIDATES, REFERENCES, "cedar", "no metric 'cedar'"),
    ],
)
def test_a_mistaken_call_says_what_is_wrong(candidates, references, metric, message):
    with pytest.raises(SimtlError, match=message):
        evaluate(candidates, references, [metric])


def test_the_constant_yardstick_is_the_best_of_the_pool(audiocaps):
    pool, references = (list(side.values())[:40] for side in audiocaps)
    by_trial = {c: evaluate([c] * 40, references, ["cider_d"]).corpus["cider_d"] for c in pool}
    constant, _ = yardsticks(references, pool)
    assert constant.caption == tokenise(max(by_trial, key=by_trial.get))
    assert constant.scores.corpus["cider_d"] == pytest.approx(max(by_trial.values()))


def test_the_human_yardstick_is_clothos_known_one(clotho):
    _, human = yardsticks(clotho[1], ["a dog barks"])
    assert human.scores.corpus["cider_d"] == pytest.approx(0.800761, abs=1e-6)


def test_single_references_give_no_human_yardstick():
    assert [stick.name for stick in yardsticks([["a dog"], ["the rain"]])] == ["constant"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text() | st.text("an't.,-/ 1(&;’\t\n\xa0\u2028", max_size=20))
def test_any_text_tokenises_to_words_between_single_spaces(text):
    """METEOR's jar takes a line for each caption, and the other metrics split at spaces."""
    tokens = tokenise(text)
    assert tokens == " ".join(tokens.split()) == tokens.lower()
    assert tokenise(f" {text}\n") == tokens
