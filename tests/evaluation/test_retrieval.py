import pytest
import torch

from simtl.evaluation.retrieval import Embeddings


def test_recall_and_the_gap_on_vectors_worked_by_hand():
    found = Embeddings(torch.eye(3), torch.eye(3)[[0, 0, 1, 1]], torch.tensor([0, 0, 1, 2]))
    recall = found.recall()
    # The last caption points at clip 1, and so ties with that clip's own.
    assert (recall["text_to_audio_r1"], recall["audio_to_text_r1"]) == pytest.approx((3 / 4, 1 / 3))
    assert found.centroid_distance() == pytest.approx((1 / 36 + 1 / 36 + 1 / 9) ** 0.5)


def test_recall_at_k_counts_the_clips_ranked_ahead():
    # Every caption ranks the 20 clips in the same order, so caption i finds its clip at place i.
    audio = torch.stack([torch.linspace(0, 1.5, 20).cos(), torch.linspace(0, 1.5, 20).sin()], 1)
    recall = Embeddings(audio, audio[[0] * 20], torch.arange(20)).recall()
    assert [recall[f"text_to_audio_r{k}"] for k in (1, 5, 10)] == pytest.approx([0.05, 0.25, 0.5])
