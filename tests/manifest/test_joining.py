import json

import pytest

from simtl import SimtlError
from simtl.manifest import join, read_references

HEADER = "file_name,caption_predicted\n"
PREDICTIONS = HEADER + "rain.wav,wet\ndog.wav,woof\n"
REFERENCES = "path,caption\ndog.wav,a dog\ndog.wav,barking\nrain.wav,rain\n"
RECORDS = [
    {"file_name": "dog.wav", "captions": ["a dog", "barking"]},
    {"file_name": "rain.wav", "caption": "rain"},
]
COCO = {
    "images": [{"id": 1, "file_name": "dog.wav"}, {"id": 2, "file_name": "rain.wav"}],
    "annotations": [
        {"image_id": 1, "id": 7, "caption": "a dog"},
        {"image_id": 2, "id": 8, "caption": "rain"},
        {"image_id": 1, "id": 9, "caption": "barking"},
    ],
}
AUDIOCAPS = """audiocap_id,youtube_id,start_time,caption
1,-Cc_uq0yoKo,30,a dog
2,YabcdefghiJ,0,rain
3,-Cc_uq0yoKo,30,barking
"""
SPLIT = "path,caption,split\n" + "".join(
    f"audio/{name}.wav,{caption},{name.split('/')[0]}\n"
    for name, caption in [("train/dog", "no"), ("test/dog", "a dog"), ("test/rain", "rain")]
)
JOINED = [("woof", ["a dog", "barking"]), ("wet", ["rain"])]


@pytest.fixture
def pairs(tmp_path):
    def run(predictions, references, **options):
        (tmp_path / "p").write_bytes(predictions.encode())
        (tmp_path / "r").write_bytes(references.encode())
        joined = join([tmp_path / "p"], tmp_path / "r", **options)
        return list(zip(joined.predictions[0].values(), joined.references.values(), strict=True))

    return run


def lines(records):
    return "".join(json.dumps(record) + "\r\n" for record in records)


@pytest.mark.parametrize(
    ("predictions", "references"),
    [
        (PREDICTIONS, REFERENCES),
        (PREDICTIONS + "dog.wav,woof\n", REFERENCES),
        (PREDICTIONS, "File_Name;Caption_1;Caption_2\r\ndog.wav;a dog;barking\r\nrain.wav;rain;"),
        (PREDICTIONS, "\ufeff" + lines(RECORDS)),
        (PREDICTIONS, json.dumps(RECORDS)),
        (PREDICTIONS, json.dumps(COCO, indent=1)),
        (
            '[{"image_id": 2, "caption": "wet"}, {"image_id": 1, "caption": "woof"}]',
            json.dumps(COCO),
        ),
        (
            lines([{"path": "dog.wav", "caption": "woof"}, {"path": "rain.wav", "caption": "wet"}]),
            REFERENCES,
        ),
        (HEADER + "C:\\sounds\\dog.wav,woof\n/mnt/rain.wav,wet", REFERENCES),
        (HEADER + "dog.flac,woof\nrain,wet", REFERENCES),
        (PREDICTIONS, REFERENCES.replace("\nd", "\n../audio/d").replace("\nr", "\naudio\\r")),
        (HEADER + "-Cc_uq0yoKo_30.flac,woof\nYabcdefghiJ_0.flac,wet", AUDIOCAPS),
        (HEADER + "Y-Cc_uq0yoKo.wav,woof\nYYabcdefghiJ.wav,wet", AUDIOCAPS),
        (HEADER + "test/3.wav,woof\ntest/1.wav,woof\ntest/2.wav,wet", AUDIOCAPS),
        (
            HEADER + "-Cc_uq0yoKo_30.wav,woof\n2.wav,wet",
            AUDIOCAPS.replace(",30,", ",3.0E+01,").replace("\n2,", "\n2.0,"),
        ),
        ("youtube_id,caption\n-Cc_uq0yoKo,woof\nYabcdefghiJ,wet", AUDIOCAPS),
    ],
)
def test_every_format_and_naming_habit_joins_the_same_clips(predictions, references, pairs):
    assert pairs(predictions, references) == JOINED


def test_predictions_for_one_split_of_a_manifest_are_scored_on_it(pairs):
    assert pairs(PREDICTIONS, SPLIT) == [("woof", ["a dog"]), ("wet", ["rain"])]
    assert pairs(HEADER + "dog.wav,woof", SPLIT, split="train") == [("woof", ["no"])]


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        (
            HEADER + "dog.wav,x",
            SPLIT,
            "ambiguous, it could be any of audio/train/dog.wav, audio/test",
        ),
        (
            HEADER + "a/dog.wav,x\nb/dog.wav,y",
            REFERENCES,
            "ambiguous, both a/dog.wav and b/dog.wav",
        ),
        (HEADER + "val/dog.wav,x", SPLIT, r"no reference for 1 clip \(val/dog.wav\)"),
        (HEADER + "dog.wav,x", REFERENCES, r"no prediction for 1 clip \(rain.wav\); add --partial"),
        (REFERENCES, PREDICTIONS, "line 3: dog.wav has a second, different prediction"),
        (PREDICTIONS, SPLIT.replace("train/", "test/"), "line 3: audio/test/dog.wav is in two"),
        (PREDICTIONS, PREDICTIONS, "no column called caption"),
        (PREDICTIONS, REFERENCES + "rain.wav,\n", "line 5: a caption of rain.wav is empty"),
        (PREDICTIONS, AUDIOCAPS.replace("-Cc_uq0yoKo", "#NAME?"), "line 2: a spreadsheet"),
        (PREDICTIONS, lines(RECORDS)[:-5], "line 2: not valid JSON"),
        (PREDICTIONS, lines([RECORDS[0], 3]), "line 2: expected an object"),
    ],
)
def test_what_cannot_be_joined_is_named(predictions, references, message, pairs):
    with pytest.raises(SimtlError, match=message):
        pairs(predictions, references)


def test_a_partial_join_never_shifts_captions(pairs):
    predictions = HEADER + "cat.wav,meow\nother/rain.wav,dry\nrain.wav,wet\n"
    assert pairs(predictions, REFERENCES, partial=True) == JOINED[1:]


def test_five_rows_per_clip_are_one_clip(shared):
    clips = read_references(shared / "data/AUDIOCAPS/csv_files_v2/test.csv")
    assert [len(clip.captions) for clip in clips] == [5] * 975


@pytest.mark.parametrize("name", ["dev", "eval"])
def test_a_split_is_asked_for_by_what_its_name_means_in_that_file(pairs, name):
    rows = "".join(f"{split}.wav,in {split},{split}\n" for split in ("train", name, "test"))
    everything = HEADER + "".join(f"{split}.wav,x\n" for split in ("train", name, "test"))
    scored = pairs(everything, "path,caption,split\n" + rows, split=name)
    assert scored == [("x", [f"in {name}"])]


WHOLE = HEADER + "train/dog.wav,memorised\ntest/dog.wav,woof\ntest/rain.wav,wet\n"


@pytest.mark.parametrize("split", [None, "test"])
def test_of_a_whole_manifests_predictions_the_test_split_is_scored(pairs, tmp_path, split):
    assert pairs(WHOLE, SPLIT, split=split) == [("woof", ["a dog"]), ("wet", ["rain"])]
    [note] = join([tmp_path / "p"], tmp_path / "r", split).notes
    assert "on the test split, without the predictions for 1 clip of other splits" in note


def test_splits_of_unknown_meaning_are_never_scored_together(pairs):
    with pytest.raises(SimtlError, match=r"several splits of .* \(a, b\): choose one with --split"):
        pairs(WHOLE, SPLIT.replace(",train", ",a").replace(",test", ",b"))


@pytest.mark.parametrize(
    ("split", "cause"), [(None, r"\(test, test., train"), ("test", "rain.wav")]
)
def test_a_misspelt_split_loses_no_clip_unsaid(pairs, split, cause):
    with pytest.raises(SimtlError, match=cause):
        pairs(WHOLE, SPLIT.replace("rain,test", "rain,test."), split=split)


def both(tmp_path, reference, prediction, **more):
    """A file with references and predictions, and a copy of it."""
    rows = [("a dog barks twice", "a dog is barking"), ("rain falls on a roof", "a man is talking")]
    records = [
        {"file_name": f"{n}.wav", reference: truth, prediction: guess, **more}
        for n, (truth, guess) in enumerate(rows)
    ]
    for name in ("f.jsonl", "copy.jsonl"):
        (tmp_path / name).write_text(lines(records))
    return [tmp_path / "f.jsonl"]


@pytest.mark.parametrize("references", ["f.jsonl", "copy.jsonl"])
@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (("caption", "model_output"), {}),
        (("reference", "model_output"), {}),
        (("references", "caption"), {}),
        (("caption", "ours"), {"prediction_column": "ours"}),
        (("truth", "caption"), {"caption_column": "truth"}),
    ],
)
def test_a_file_with_both_gives_each_its_own_column(tmp_path, references, columns, options):
    files = both(tmp_path, *columns, prompt="Describe the sound in words")
    joined = join(files, tmp_path / references, **options)
    assert joined.predictions == [{"0.wav": "a dog is barking", "1.wav": "a man is talking"}]
    assert joined.references["0.wav"] == ["a dog barks twice"]


@pytest.mark.parametrize("references", ["f.jsonl", "copy.jsonl"])
@pytest.mark.parametrize("other", ["ours", "output", "text", "caption"])
def test_references_are_never_scored_against_themselves(tmp_path, references, other):
    with pytest.raises(SimtlError, match="--prediction-column"):
        join(both(tmp_path, "caption", other), tmp_path / references)


def test_a_column_that_is_scored_is_not_among_its_references(tmp_path):
    files = both(tmp_path, "caption_1", "caption_2")
    joined = join(files, files[0], prediction_column="caption_2")
    assert joined.references == {"0.wav": ["a dog barks twice"], "1.wav": ["rain falls on a roof"]}
    with pytest.raises(SimtlError, match="caption_2 cannot be both"):
        join(files, files[0], prediction_column="caption_2", caption_column="caption_2")
