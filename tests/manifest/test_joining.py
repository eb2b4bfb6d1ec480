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


def test_the_intersection_never_shifts_captions(pairs):
    predictions = HEADER + "cat.wav,meow\nother/rain.wav,dry\nrain.wav,wet\n"
    assert pairs(predictions, REFERENCES, intersection=True) == JOINED[1:]


def test_five_rows_per_clip_are_one_clip(shared):
    clips = read_references(shared / "data/AUDIOCAPS/csv_files_v2/test.csv")
    assert [len(clip.captions) for clip in clips] == [5] * 975


@pytest.mark.parametrize("name", ["dev", "eval"])
def test_a_split_is_asked_for_by_what_its_name_means_in_that_file(pairs, name):
    rows = "".join(f"{split}.wav,in {split},{split}\n" for split in ("train", name, "test"))
    everything = HEADER + "".join(f"{split}.wav,x\n" for split in ("train", name, "test"))
    scored = pairs(everything, "path,caption,split\n" + rows, split=name, intersection=True)
    assert scored == [("x", [f"in {name}"])]
