"""Which clips train and which are scored, and the manifests that are refused."""

import shutil

import numpy as np
import pytest

from simtl import SimtlError
from simtl.probe import Comparison, ProbeSettings, encoder_recipes, read_task


@pytest.fixture
def manifest(pitches, tmp_path):
    """Files 0 to 11 are low, 12 to 23 middle and 24 to 35 high."""
    for file in pitches.parent.glob("*.wav"):
        shutil.copy(file, tmp_path)
    shutil.copy(tmp_path / "0.wav", tmp_path / "copy.wav")
    (tmp_path / "text.wav").write_text("not audio")

    def write(header, rows):
        (tmp_path / "m.csv").write_text("\n".join([header, *rows.split()]))
        return tmp_path / "m.csv"

    return write


def names(task, rows):
    return {task.clips[row].name for row in rows}


def test_own_folds_keep_groups_and_copies_whole_in_any_row_order(manifest, pitches):
    rows = [*pitches.read_text().replace(" ", "").split()[1:], "copy.wav,low,elsewhere"]
    task = read_task(manifest("path,label,group", " ".join(rows)))
    folds = [names(task, round_.scored) for round_ in task.rounds]
    assert sorted(task.scored) == list(range(37))
    assert len(folds) == 5
    assert any({"0.wav", "1.wav", "copy.wav"} <= fold for fold in folds)
    for round_ in task.rounds:
        trained = {task.clips[row].group for row in round_.train}
        assert not trained & {task.clips[row].group for row in round_.scored}
    backwards = read_task(manifest("path,label,group", " ".join(rows[::-1])))
    assert [names(backwards, round_.scored) for round_ in backwards.rounds] == folds


def test_given_folds_stand_but_a_copy_of_scored_audio_is_not_learned(manifest):
    rows = "0.wav,a,2,g 1.wav,a,2,h 12.wav,b,2,i copy.wav,a,10,j 2.wav,a,10,g 13.wav,b,10,k"
    task = read_task(manifest("path,label,fold,group", rows))
    assert [round_.name for round_ in task.rounds] == ["2", "10"]
    assert names(task, task.rounds[0].train) == {"2.wav", "13.wav"}
    assert "more than one fold, left as given: g." in task.notes[0]


def test_the_test_split_is_spared_unless_asked_for(manifest):
    rows = "0.wav,a,train 12.wav,b,train 1.wav,a,val 2.wav,a,test"
    for split, scored in {None: "1.wav", "test": "2.wav"}.items():
        task = read_task(manifest("path,label,split", rows), split)
        assert names(task, task.scored) == {scored}
        assert names(task, task.rounds[0].train) == {"0.wav", "12.wav"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1.wav,a,val,g", "the group g is in both train and val"),
        ("1.wav,A,val,", "A and a are almost alike"),
        ("1.wav,a,val, 2.wav,,train,", "no label for 2.wav"),
        ("gone.wav,a,val,", "1 of 3 files are missing"),
        ("text.wav,a,val,", "text.wav is not audio"),
        ("", "too few clips or groups"),
    ],
)
def test_a_faulty_manifest_is_refused_before_any_encoder_loads(rows, cause, manifest, cli):
    path = manifest("path,label,split,group", f"0.wav,a,train,g 12.wav,b,train,h {rows}")
    result = cli("probe", path, "--encoder", "cnn14", "--encoder-weights", "absent.pth")
    assert result.status == 1
    assert cause in result.err and "m.csv" in result.err


def test_a_fold_for_every_clip_is_refused_before_audio_is_read(manifest):
    rows = " ".join(f"gone{number}.wav,{number % 2},{number}" for number in range(1001))
    with pytest.raises(SimtlError, match="1,001 folds are too many"):
        read_task(manifest("path,label,fold", rows))


def test_one_scored_speaker_gets_no_interval(manifest, cli, probe):
    rows = "0.wav,a,train,g 12.wav,a;b,train,g 1.wav,a,val,h 13.wav,a;b,val,h 2.wav,b,val,h"
    path = manifest("path,label,split,group", rows)
    assert set(probe(path)["methods"]["log-mel"]["intervals"].values()) == {None}
    assert "there are no intervals" in cli("probe", path).out


def test_bad_files_can_be_left_out(manifest):
    rows = "0.wav,a,train 12.wav,b,train gone.wav,a,train text.wav,b,val 1.wav,a,val"
    task = read_task(manifest("path,label,split", rows), drop_unreadable=True)
    assert [clip.name for clip in task.clips] == ["0.wav", "12.wav", "1.wav"]
    with pytest.raises(SimtlError, match="no fold '9'"):
        read_task(manifest("path,label,fold", "0.wav,a,1 12.wav,b,2"), fold="9")


def test_nothing_learned_depends_on_the_scored_clips(manifest):
    training = " ".join(f"{n}.wav,{'ab'[n > 11]},train" for n in range(6, 18))
    recipes = encoder_recipes(["log-mel"], ["mean-std", "attention", "tensor"])
    learned = []
    for scored in ("0.wav,a,val", "30.wav,b,val 31.wav,c,val"):
        task = read_task(manifest("path,label,split", f"{training} 1.wav,c,val {scored}"))
        comparison = Comparison(task, recipes, ProbeSettings())
        learned.append([outcome.weights for outcome in comparison.outcomes.values()])
        assert "no clip to train on: c." in task.notes[0]
        assert all(one.posteriors[:, 2].max() < 1e-9 for one in comparison.outcomes.values())
    for first, second in zip(*learned, strict=True):
        assert all(np.array_equal(first[name], second[name]) for name in first)


def test_urbansound8k_is_probed_from_its_own_folder(shared):
    task = read_task(shared / "data/UrbanSound8K", drop_unreadable=True)
    assert [(round_.name, len(round_.scored)) for round_ in task.rounds] == [("1", 10), ("2", 10)]
    assert len(task.classes) == 10
