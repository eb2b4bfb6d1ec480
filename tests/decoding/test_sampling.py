import math
from collections import Counter

import pytest
import torch

from simtl.decoding import DecodingConfig, best_first, consensus, sample
from simtl.metrics.corpus_cider import CorpusCider
from simtl.model import Bart, BartConfig, Vocabulary

WORDS = Vocabulary.of_words(["a dog barks twice"])


@pytest.fixture(scope="module")
def bart():
    torch.manual_seed(0)
    model = Bart(BartConfig(32, 4, 1, 2, 64), WORDS.size, 0).requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=0.2)
    return model


def draw(bart, audio, dtype=torch.float32, **settings):
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        return sample(bart, audio, WORDS, DecodingConfig(**settings))


def log_probabilities(bart, clip, tokens):
    """After the prompt and after each token, in one pass and with no cache."""
    logits = bart(clip[None], torch.tensor([WORDS.prompt + tokens]))
    return logits[0, len(WORDS.prompt) - 1 :].log_softmax(1)


def test_samples_come_as_often_as_the_model_says(bart):
    audio = torch.randn(1, 5, 32)
    [drawn] = draw(bart, audio, samples=128, max_tokens=1)
    chances = log_probabilities(bart, audio[0], [])[0, 4:].softmax(0)  # the four words
    counts = Counter(hypothesis.tokens[0] for hypothesis in drawn)
    assert [counts[word] for word in range(4, 8)] == pytest.approx((128 * chances).tolist(), abs=2)


def test_samples_keep_the_rules_and_their_scores_whatever_the_batch(bart):
    audio, settings = torch.randn(12, 5, 32), {"samples": 3, "min_tokens": 2, "no_repeat_ngram": 1}
    together = draw(bart, audio, **settings)
    for clip, drawn in zip(audio, together, strict=True):
        assert [h.tokens for h in drawn] == [
            h.tokens for h in draw(bart, clip[None], **settings)[0]
        ]
        assert len(drawn) == 3
        for score, tokens in drawn:
            assert len(set(tokens)) == len(tokens) > 2
            each = log_probabilities(bart, clip, tokens)[range(len(tokens)), tokens]
            assert score == pytest.approx(float(each.mean()), rel=1e-4)
    assert len({max(len(h.tokens) for h in drawn) for drawn in together}) > 1  # some left early


def test_half_precision_samples_too(bart):
    audio = torch.randn(4, 5, 32)
    full, half = (draw(bart, audio, t, samples=16) for t in (torch.float32, torch.bfloat16))
    assert all(len(drawn) == 16 and math.isfinite(sum(h.score for h in drawn)) for drawn in half)
    same = [
        {tuple(h.tokens) for h in a} & {tuple(h.tokens) for h in b}
        for a, b in zip(full, half, strict=True)
    ]
    assert all(same)


def test_a_seed_repeats_its_samples_and_another_does_not(bart):
    audio = torch.randn(2, 5, 32)
    first, again, other = (draw(bart, audio, samples=4, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def by_consensus(candidates, samples, cider):
    return best_first(candidates, consensus(candidates, samples, cider))


def test_the_likeliest_caption_loses_to_what_the_samples_share():
    beams = [("a dog barks as a goat bleats and wind blows", -0.3), ("a dog barks", -0.5)]
    samples, cider = ["a dog barks twice", "rain falls and a dog barks", ""], CorpusCider()
    assert by_consensus(beams, samples, cider)[0] == ("a dog barks", -0.5)
    assert by_consensus(beams, [""], cider) == by_consensus(beams, [], cider) == beams


def test_consensus_weighs_words_that_training_captions_rarely_use():
    beams, samples = [("a man speaks", 0), ("goats bleat", 0)], ["a man speaks", "goats bleat"]
    trained = CorpusCider.of([["a man speaks"]] * 4 + [["a man speaks loudly"]])
    assert by_consensus(beams, samples, CorpusCider())[0][0] == "a man speaks"
    assert by_consensus(beams, samples, trained)[0][0] == "goats bleat"
