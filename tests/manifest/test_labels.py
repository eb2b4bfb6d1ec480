import pytest

from simtl.manifest import missing_audio, read_manifest

ESC50 = "filename,fold,target,category,esc10,src_file,take\n1-100032-A-0.wav,1,0,dog,True,100032,A"


@pytest.mark.parametrize(
    ("column", "cells", "labels"),
    [
        ("label", ["dog; rain", "dog|car"], [("dog", "rain"), ("dog", "car")]),
        ("label", ['"Boat, ship"', "dog"], [("Boat, ship",), ("dog",)]),
        ("label", ['"dog, rain"', "dog", "rain"], [("dog", "rain"), ("dog",), ("rain",)]),
        ("label", ["NA", "#N/A", "None"], [(), (), ("None",)]),
        ("labels", ['"dog,rain"', "3.0"], [("dog", "rain"), ("3",)]),
    ],
)
def test_a_cell_may_hold_several_labels(column, cells, labels, tmp_path):
    rows = [f"{number}.wav,{cell}" for number, cell in enumerate(cells)]
    (tmp_path / "m.csv").write_text("\n".join([f"path,{column}", *rows]))
    assert [clip.labels for clip in read_manifest(tmp_path / "m.csv")] == labels


@pytest.mark.parametrize(
    ("table", "audio"), [("meta", "audio"), (".", "audio/audio"), (".", ".")], ids=str
)
def test_esc50_opens_by_its_folder_or_its_csv(table, audio, tmp_path):
    files = {tmp_path / table / "esc50.csv": ESC50, tmp_path / audio / "1-100032-A-0.wav": ""}
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    [clip] = read_manifest(tmp_path)
    assert [clip] == read_manifest(tmp_path / table / "esc50.csv")
    assert (clip.labels, clip.fold, clip.group) == (("dog",), "1", "100032")
    assert clip.path.is_file()


def test_urbansound8k_opens_as_published(shared):
    clips = read_manifest(shared / "data/UrbanSound8K")
    assert (len(clips), len({clip.group for clip in clips})) == (8732, 1297)
    assert len(clips) - len(missing_audio(clips)) == 20


@pytest.mark.parametrize(
    ("column", "rows", "status", "finding"),
    [
        ("id", "a,dog,1 b,cat,1", 1, "line 3: a has id 1 too"),
        ("id", "a,dog,1 b,cat,2 a,dog,1", 1, "line 4: a is listed again"),
        ("id", "a,dog,1 a,cat,1", 0, "No faults"),
        ("id", "a,dog,1 b,Dog.,2 c,ｄog,3", 1, "Dog. and dog and ｄog"),
        ("split", "a,dog,train b,cat,train c,dog,test", 1, "cat: not in test"),
        ("split", "a,dog,train b,cat,train c,,test", 0, "No faults"),
        ("fold", "a,dog,1 b,cat,1 c,dog,2", 1, "cat: only in fold 1"),
        ("fold,group", "a,dog,1,g b,dog,2,g", 0, "fold (not a fault): 1\n  g: 1 and 2"),
    ],
)
def test_check_finds_a_labelled_manifests_faults(column, rows, status, finding, cli, tmp_path):
    for name in "abc":
        (tmp_path / name).touch()
    (tmp_path / "m.csv").write_text("\n".join([f"path,label,{column}", *rows.split()]))
    result = cli("check", tmp_path / "m.csv", "--no-audio")
    assert (result.status, finding in result.out) == (status, True)
