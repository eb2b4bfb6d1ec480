from itertools import product

import numpy as np
import pytest

from simtl.metrics import compare, evaluate
from simtl.metrics.intervals import averaged, differences, group_intervals, weighted_interval
from simtl.metrics.measure import mean_of


def test_a_means_interval_is_the_textbook_one(clotho):
    scores = evaluate(*clotho, ["cider_d"])
    values = scores.per_clip["cider_d"]
    margin = 1.96 * values.std(ddof=1) / len(values) ** 0.5
    expected = (values.mean() - margin, values.mean() + margin)
    assert scores.intervals()["cider_d"] == pytest.approx(expected, abs=0.1 * margin)
    assert scores.intervals() == scores.intervals()


def test_bleus_interval_surrounds_corpus_bleu_not_the_mean_of_clips(clotho):
    scores = evaluate(*clotho, ["bleu_4", "vocab"])
    [(low, high)] = scores.intervals().values()
    assert scores.per_clip["bleu_4"].mean() < low < scores.corpus["bleu_4"] < high


def test_the_p_value_is_that_of_the_exact_permutation_test():
    a, b = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 12))
    signs = np.array(list(product([-1, 1], repeat=12)))
    exact = (np.abs(signs @ (b - a)) >= abs((b - a).sum()) - 1e-9).mean()
    [found] = differences([mean_of(a)], [mean_of(b)], swaps=200_000)
    assert found.p_value == pytest.approx(exact, abs=0.004)


def test_pairing_finds_a_lead_that_the_separate_intervals_hide(clotho):
    candidates, references = clotho
    worse = candidates | dict.fromkeys(
        list(candidates)[:40], "this caption is as long as most but says nothing"
    )
    first, second = (evaluate(c, references, ["cider_d", "bleu_4"]) for c in (worse, candidates))
    assert first.intervals()["cider_d"][1] > second.intervals()["cider_d"][0]
    for lead in compare(first, second).values():
        assert 0 < lead.interval[0] < lead.value < lead.interval[1]
        assert lead.p_value < 0.01
    same = compare(second, second)["bleu_4"]
    assert (same.value, same.interval, same.p_value) == (0, (0, 0), 1)


def test_copies_within_a_group_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=200)
    copies, groups = np.repeat(values, 4), np.repeat(np.arange(200), 4)
    [(low, high)] = group_intervals([mean_of(copies)], groups)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)
    weighted = weighted_interval(lambda weights: copies @ weights / weights.sum(axis=0), groups)
    assert weighted == pytest.approx((low, high))
    assert group_intervals([mean_of(copies)], groups % 4) == [None]


def test_averaged_runs_give_the_mean_of_their_corpus_scores():
    references = [["a dog barks"], ["heavy rain falls"]]
    runs = [evaluate(c, references, ["bleu_2"]) for c in (["a dog", "rain"], ["dog barks", "x y"])]
    mean = np.mean([run.corpus["bleu_2"] for run in runs])
    assert averaged([run.measures["bleu_2"] for run in runs]).corpus == pytest.approx(mean)
