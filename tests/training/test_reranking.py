"""`decoding.rerank`, against the embeddings that a user can ask for."""

import numpy as np
import pytest
from scipy.stats import zscore

import simtl
from simtl.errors import SimtlError
from simtl.manifest import read_manifest


def texts(caption):
    return [each.text for each in caption.top()]


def test_candidates_are_weighed_by_similarity_whatever_the_batch(run, task):
    result, clips = run(decoding__rerank=0.5), read_manifest(task / "clips.csv")[-4:]
    plain = simtl.load(result.model, decoding={"rerank": 0}, precision="fp32")
    before, reranked = plain.caption(clips), result.captioner.caption(clips)
    assert "text_encoder" not in vars(plain)
    for clip, old, new in zip(clips, before, reranked, strict=True):
        similarity = (plain.embed_text(texts(old)) @ plain.embed_audio(clip)).numpy()
        merit = zscore([each.score for each in old.top()]) + zscore(similarity)
        assert texts(new) == [texts(old)[i] for i in np.argsort(-merit)]
        assert texts(result.captioner.caption(clip)) == texts(new)
    assert list(map(texts, before)) != list(map(texts, reranked))

    drawing = {"rerank": 1, "samples": 8, "candidates": "both"}
    ensemble = simtl.load([result.model] * 2, decoding=drawing, precision="fp32")
    ranked = texts(ensemble.caption(clips[0]))
    similarity = plain.embed_text(ranked) @ plain.embed_audio(clips[0])
    assert len(ranked) > 4
    assert similarity.diff().max() < 1e-5


def test_reranking_is_refused_where_it_cannot_be_done(run):
    with pytest.raises(SimtlError, match="needs a text branch"):
        run(decoding__rerank=0.5, model__text_branch=False)
    with pytest.raises(SimtlError, match="only one candidate to rank: raise beams"):
        run(decoding__rerank=0.5, decoding__beams=1)
    with pytest.raises(SimtlError, match="needs a text branch"):
        simtl.load(run(model__text_branch=False).model, decoding={"rerank": 0.5})
