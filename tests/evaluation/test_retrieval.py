import pytest
import torch
from sklearn.metrics import average_precision_score, top_k_accuracy_score

from simtl.evaluation.retrieval import Embeddings


def test_recall_and_the_gap_on_vectors_worked_by_hand():
    embeddings = Embeddings(torch.eye(3), torch.eye(3)[[0, 0, 1, 1]], torch.tensor([0, 0, 1, 2]))
    recall = embeddings.recall()
    # The last caption points at clip 1, and so ties with that clip's own.
    assert (recall["text_to_audio_r1"], recall["audio_to_text_r1"]) == pytest.approx((3 / 4, 1 / 3))
    assert embeddings.centroid_distance() == pytest.approx((1 / 36 + 1 / 36 + 1 / 9) ** 0.5)


def test_recall_at_k_counts_the_clips_ranked_ahead():
    # Every caption ranks the 20 clips in the same order, so caption i finds its clip at place i.
    audio = torch.stack([torch.linspace(0, 1.5, 20).cos(), torch.linspace(0, 1.5, 20).sin()], 1)
    recall = Embeddings(audio, audio[[0] * 20], torch.arange(20)).recall()
    assert [recall[f"text_to_audio_r{k}"] for k in (1, 5, 10)] == pytest.approx([0.05, 0.25, 0.5])


def scores(embeddings, direction):
    return {name: one.corpus for name, one in embeddings.retrieval()[direction].items()}


def test_dcases_figures_divide_by_all_of_a_querys_matches():
    # Both clips rank the 12 captions in order. The first owns those at ranks 1, 3 and 11.
    angles = torch.linspace(0, 1.5, 12)
    text = torch.stack([angles.cos(), angles.sin()], 1)
    owners = torch.tensor([0, 1, 0, 1, 1, 1, 1, 1, 1, 1, 0, 1])
    figures = scores(Embeddings(text[[0, 0]], text, owners), "audio_to_text")
    first = [1 / 3, 2 / 3, 2 / 3, (1 / 1 + 2 / 3) / 3, 1]
    second = [0, 3 / 9, 8 / 9, (1 / 2 + sum((r - 2) / r for r in range(4, 11))) / 9, 0]
    expected = [(a + b) / 2 for a, b in zip(first, second, strict=True)]
    assert [figures[name] for name in ("r1", "r5", "r10", "map10", "hit1")] == pytest.approx(
        expected
    )


def test_retrieval_agrees_with_scikit_learn():
    torch.manual_seed(0)
    audio, owners = torch.randn(60, 8), torch.arange(60).repeat(5)
    text = audio[owners] + torch.randn(300, 8)
    figures = scores(Embeddings(audio, text, owners), "text_to_audio")
    for k in (1, 5, 10):
        assert figures[f"r{k}"] == pytest.approx(top_k_accuracy_score(owners, text @ audio.T, k=k))
    # Among ten captions, mAP@10 is plain mAP.
    audio, text, owners = audio[:5], text[20:30], torch.arange(5).repeat(2)
    truth = [average_precision_score(owners == clip, text @ audio[clip]) for clip in range(5)]
    figures = scores(Embeddings(audio, text, owners), "audio_to_text")
    assert figures["map10"] == pytest.approx(sum(truth) / 5)


def test_embeddings_that_are_all_alike_earn_nothing():
    alike = Embeddings(torch.ones(20, 2), torch.ones(40, 2), torch.arange(20).repeat(2))
    assert not any(
        [*scores(alike, "text_to_audio").values(), *scores(alike, "audio_to_text").values()]
    )
