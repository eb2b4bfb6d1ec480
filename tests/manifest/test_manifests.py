import io
import tracemalloc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from simtl import SimtlError
from simtl.manifest import (
    Clip,
    groups_across_splits,
    hold_out_validation,
    missing_audio,
    read_manifest,
    read_predictions,
    read_table,
    with_splits,
    write_manifest,
    write_predictions,
)

CLEAN = (
    "path,caption,split\na/dog.wav,A dog barks,train\na/dog.wav,Barking,train\nb.wav,Rain,test\n"
)
ODD_NAMES = [
    " e ieio.wav",
    "a, b .wav",
    "market [2].wav",
    "rain&amp;storm.wav",
    "-x.1.wav",
    "~a.wav",
]


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_manifest(tmp_path / "m.csv")

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace(",", ";"),
        CLEAN.replace("A dog barks", '"A\xa0dog\r\nbarks "'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("path,caption,split", "File Name,CAPTION,Split"),
        "My clips, March\n\n" + CLEAN.replace("\nb", "\n,,\n\nb"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + "Total,3,\n",
        CLEAN + ',Grand total:,"1,204.5"\n',
        CLEAN.replace("train", "Development").replace("test", "evaluation"),
        CLEAN.replace("a/dog.wav,Bark", "./a/dog.wav,Bark"),
        "file,caption_1,caption_2,split\na/dog.wav,A dog barks,Barking,train\nb.wav,Rain,,test",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(text, read, tmp_path):
    assert [(clip.path, clip.captions, clip.split) for clip in read(text)] == [
        (tmp_path / "a/dog.wav", ("A dog barks", "Barking"), "train"),
        (tmp_path / "b.wav", ("Rain",), "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("Barking", " "), "line 3: a caption of a/dog.wav is empty"),
        ("path,caption_1,caption_2\na.wav,,Rain", "line 2: a caption of a.wav is empty"),
        (CLEAN.replace("Barking", "Barking, loud"), "line 3: 4 cells under a header of 3"),
        ("title\n" + CLEAN.replace("Rain,test", "Rain"), "line 5: 2 cells"),
        (CLEAN.replace("Barking", '"Barking'), "line 3: broken quoting"),
        (CLEAN.replace("b.wav", ""), "line 4: the path is empty"),
        (CLEAN.replace("test", "tset"), "line 4: the split is 'tset'"),
        (CLEAN.replace("test", ""), "line 4: the split is ''"),
        (CLEAN.replace("b.wav", "a/dog.wav"), "line 4: .* both split train and split test"),
        (CLEAN.replace("split", "Caption"), "two columns are called caption"),
        (CLEAN.replace("path", "sound"), "no column called path"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("path,caption\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_faulty_manifest_gets_one_line_that_locates_the_fault(text, message, read):
    with pytest.raises(SimtlError, match=rf"m\.csv.*{message}"):
        read(text)


def test_only_a_last_row_of_sums_is_a_total(read):
    assert [clip.name for clip in read("path,label,fold\na,dog,1\nTotal,,1")] == ["a"]
    assert len(read("path,label\nTotal,1\ntotal.wav,2")) == 2
    assert len(read("path,label\na,rain\nTotal,dog")) == 2


@pytest.mark.parametrize("groups", [("7", "7.0"), ("10", "1E+01"), ("caf\xe9", "cafe\u0301")])
def test_a_group_is_one_group_however_a_program_spelled_it(groups, read):
    clips = read("path,split,group\na,train,{}\nb,test,{}".format(*groups))
    assert groups_across_splits(clips) == {groups[0]: ["train", "test"]}


def test_a_name_that_only_begins_with_a_tilde_is_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_manifest([Clip(tmp_path / "a.wav", ("rain",))], "~$clips.csv")
    assert read_manifest("~$clips.csv")[0].captions == ("rain",)
    assert read_predictions("~$clips.csv") == {"a.wav": "rain"}


def test_json_lines_keyed_by_clip_are_refused_without_a_cell_for_each_pair(tmp_path):
    (path := tmp_path / "p.jsonl").write_text("".join(f'{{"{n}": "x"}}\n' for n in range(2000)))
    tracemalloc.start()
    with pytest.raises(SimtlError, match="no column called caption"):
        read_predictions(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # 2,000 x 2,000 cells take 100 MB


def test_dev_beside_train_is_validation(read):
    assert [clip.split for clip in read("path,split\na,train\nb,dev")] == ["train", "val"]


def test_odd_names_are_found_and_written_back_unchanged(read, tmp_path):
    for name in ODD_NAMES:
        (tmp_path / name).touch()
    clips = read("path,caption\n" + "".join(f'"{n}",x\n' for n in [*ODD_NAMES, "gone.wav"]))
    assert [clip.name for clip in missing_audio(clips)] == ["gone.wav"]
    with (tmp_path / "p.csv").open("w", newline="") as stream:
        write_predictions([(clip.name, "one\rtwo") for clip in clips[:-1]], stream)
    assert read_predictions(tmp_path / "p.csv") == dict.fromkeys(ODD_NAMES, "one\rtwo")


def test_a_home_folder_is_expanded_in_the_argument_and_in_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "m.csv").write_text("path\n~/sounds/a.wav\n")
    assert read_manifest("~/m.csv")[0].path == tmp_path / "sounds/a.wav"


def test_a_written_manifest_reads_back_and_holds_no_formula(tmp_path):
    clips = [
        Clip(
            tmp_path / "out/=cmd().wav", ("=SUM(A1)", 'a "beep", twice'), ("dog",), "val", "1", "-g"
        ),
        Clip(tmp_path / " b.wav", ("rain",), ("rain", "wind"), "train", "2", "h"),
    ]
    write_manifest(clips, path := tmp_path / "out/m.csv")
    assert [replace(clip, name="") for clip in read_manifest(path)] == clips
    assert "./=cmd().wav, =SUM(A1)," in path.read_text()
    write_predictions([("a.wav", "@x")], stream := io.StringIO())
    assert stream.getvalue() == "file_name,caption_predicted\na.wav, @x\n"


def test_a_caption_that_spills_is_rejoined_where_the_dataset_is_known_to(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,start,caption\n1,0,a dog\nbarks, twice\n2,0,rain\n")
    rows = read_table(path, ["id"], spilling="caption").rows
    assert [row.cells["caption"] for row in rows] == ["a dog barks, twice", "rain"]


def test_the_real_caption_files_are_read_whole(shared):
    clotho = read_manifest(
        shared / "data/CLOTHO_v2.1/clotho_csv_files/clotho_captions_development.csv"
    )
    assert Counter(len(clip.captions) for clip in clotho) == {5: 3839}
    assert len(read_manifest(shared / "data/AUDIOCAPS/csv_files_v1/train.csv")) == 49838


def grouped(count, split=None):
    return [Clip(Path(f"/{n}.wav"), split=split, group=str(n // 5)) for n in range(count)]


def test_a_seeded_split_keeps_groups_whole_and_ignores_row_order():
    clips = with_splits(grouped(200), seed=1)
    assert Counter(clip.split for clip in clips) == {"train": 160, "val": 20, "test": 20}
    assert groups_across_splits(clips) == {}
    assert with_splits(grouped(200)[::-1], seed=1) == clips[::-1]
    assert with_splits(grouped(200), seed=2) != clips
    assert with_splits(clips, seed=2) == clips


def test_a_group_that_holds_most_clips_stays_in_training():
    clips = [replace(c, group="big") if n >= 20 else c for n, c in enumerate(grouped(100))]
    assert all(with_splits(clips, seed)[-1].split == "train" for seed in range(10))


def test_validation_is_taken_from_training_only():
    tested = Clip(Path("/t.wav"), split="test")
    clips = hold_out_validation([*grouped(100, "train"), tested])
    assert Counter(clip.split for clip in clips) == {"train": 90, "val": 10, "test": 1}
    assert hold_out_validation(clips, seed=5) == clips


def test_too_few_groups_to_split_is_said():
    with pytest.raises(SimtlError, match="10 clips in 2 groups are too few"):
        with_splits(grouped(10))


def test_a_missing_fold_is_no_fold_and_a_label_has_one_spelling(tmp_path):
    rows = ["path,label,fold", "a.wav,caf\u00e9,NA", "b.wav,cafe\u0301,#N/A", "c.wav,caf\u00e9,1"]
    (tmp_path / "m.csv").write_text("\n".join(rows), encoding="utf-8")
    clips = read_manifest(tmp_path / "m.csv")
    assert [clip.fold for clip in clips] == [None, None, "1"]
    assert {clip.labels for clip in clips} == {("caf\u00e9",)}
