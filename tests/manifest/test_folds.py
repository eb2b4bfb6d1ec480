from pathlib import Path

import numpy as np
import pytest

from simtl.manifest import Clip, split_sources
from simtl.manifest.folds import group_numbers, stratified_group_folds


def test_copies_join_their_groups_whatever_the_order_of_rows():
    clips = [Clip(Path(f"/{n}"), group=group) for n, group in enumerate(["b", "a", "b", "c", None])]
    copies = ["x", "y", "z", "z", "w"]
    assert group_numbers(clips).tolist() == [2, 1, 2, 3, 0]
    assert group_numbers(clips, copies).tolist() == [2, 1, 2, 2, 0]
    assert group_numbers(clips[::-1], copies[::-1]).tolist() == [0, 2, 2, 1, 2]


@pytest.mark.parametrize("mixed", [False, True])
def test_folds_keep_groups_whole_and_are_as_even_as_scikit_learns(mixed):
    selection = pytest.importorskip("sklearn.model_selection")
    random = np.random.default_rng(0)
    groups = random.integers(150, size=600)
    classes = random.integers(6, size=600) if mixed else groups % 6
    folds = stratified_group_folds(np.eye(6, dtype=bool)[classes], groups, 5)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))

    def spread(parts):
        return np.std([np.bincount(classes[rows], minlength=6) for rows in parts], axis=0).mean()

    theirs = [rows for _, rows in selection.StratifiedGroupKFold(5).split(folds, classes, groups)]
    assert spread([folds == fold for fold in range(5)]) <= spread(theirs) + 0.2


def test_there_are_no_more_folds_than_groups():
    assert set(stratified_group_folds(np.ones((6, 1), bool), np.array([4, 4, 4, 9, 9, 9]), 5)) == {
        0,
        1,
    }


def test_the_last_folds_are_held_out_and_keep_a_shared_recording():
    rows = [("1", "a"), ("1", "b"), ("9", "c"), ("10", "a")]
    clips = split_sources([Clip(Path(f"/{f}{g}"), fold=f, group=g) for f, g in rows])
    assert [(c.group, c.split) for c in clips] == [("b", "train"), ("c", "val"), ("a", "test")]
