import random

import pytest

from simtl.metrics import evaluate
from simtl.metrics.corpus_cider import CorpusCider


def test_on_its_own_references_it_is_cider_d():
    draw = random.Random(0)

    def caption():
        return " ".join(
            draw.choices(
                ["a", "dog", "man", "barks", "speaks", "and", "then"], k=draw.randint(1, 9)
            )
        )

    references = [[caption() for _ in range(draw.randint(1, 5))] for _ in range(30)]
    candidates = [[caption(), caption(), ""] for _ in references]
    found = CorpusCider.of(references).scores(candidates, references)
    for column in range(2):
        truth = evaluate([own[column] for own in candidates], references, ["cider_d"])
        assert [own[column] for own in found] == pytest.approx(truth.per_clip["cider_d"], abs=1e-5)
    assert not any(own[2] for own in found)
