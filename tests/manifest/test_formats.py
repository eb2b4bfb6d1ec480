"""Other projects' files, in their own layouts, with made-up clips and captions."""

import csv
import io
import json

import numpy as np
import pytest

from simtl import SimtlError
from simtl.manifest import join, read_column, read_manifest, read_predictions, read_references

DOG, RAIN = ["a dog barks, twice", "the dog's bark"], ['heavy "tropical" rain', "rain on a café"]
CLIPS = {"dog": DOG, "rain": RAIN}
FILES = {f"{name}.wav": captions for name, captions in CLIPS.items()}
PAIRS = [(file, caption) for file, captions in FILES.items() for caption in captions]
VIDEOS = {"Qq1aaaaaaaA": DOG, "Yz2bbbb_b-B": RAIN}


def table(header, rows):
    csv.writer(text := io.StringIO()).writerows([header.split(","), *rows])
    return text.getvalue()


def in_a_cell(write, column="captions"):
    return table(f"fname,{column}", [(file, write(captions)) for file, captions in FILES.items()])


def records(make):
    return [make(name, captions) for name, captions in CLIPS.items()]


LAYOUTS = {
    "python list": in_a_cell(str),
    "python tuple": in_a_cell(tuple, "caption"),
    "json list": in_a_cell(json.dumps, "references"),
    "numpy array": in_a_cell(lambda captions: np.array2string(np.array(captions), 20)),
    "r vector": in_a_cell(lambda captions: f"c({json.dumps(captions)[1:-1]})"),
    "joined by bars": in_a_cell(" | ".join, "caption"),
    "joined by semicolons": in_a_cell("; ".join),
    "joined by line breaks": in_a_cell("\n".join),
    "text": table("file_name,text", PAIRS),
    "title": "Audio\nSource: us\n" + table("audio,description", PAIRS),
    "r's missing value": table(
        "path,caption_1,caption_2,caption_3", [(f, *c, "NA") for f, c in FILES.items()]
    ),
    "dcase": table(
        "file_name,caption_predicted,caption_reference_01,caption_reference_02",
        [(file, "no", *captions) for file, captions in FILES.items()],
    ),
    "conette": table(
        "preds,cands,mcands,mrefs,fname", [([4, 2], "no", ["no"], c, f) for f, c in FILES.items()]
    ),
    "enclap": {file: {"prediction": "no", "references": c} for file, c in FILES.items()},
    "wavcaps": {
        "data": records(lambda n, c: {"audio": f"{n}.wav", "caption_1": c[0], "caption_2": c[1]})
    },
    "wavcaps by id": {"data": records(lambda n, c: {"id": n, "audio": "wav_path", "caption": c})},
    "wavcaps with titles": {
        "data": records(
            lambda n, c: {"id": n, "file_name": "Take 1.wav", "audio": "wav_path", "caption": c}
        )
    },
    "slam-aac": "\n".join(
        json.dumps({"key": f"k{n}", "source": f, "target": c}) for n, (f, c) in enumerate(PAIRS)
    ),
    "slam-aac's truth": "".join(f"{f[:-4]}_{n}\t{c}\n" for n, (f, c) in enumerate(PAIRS)),
    "keyed": FILES,
    "keyed objects": {name: [{"caption": c} for c in each] for name, each in CLIPS.items()},
    "nested": records(lambda n, c: {"audio": {"path": f"{n}.wav"}, "captions": c}),
    "by column": {"fname": list(FILES), "mrefs": [DOG, RAIN]},
    "pandas columns": {"path": dict(enumerate(FILES)), "captions": {0: DOG, 1: RAIN}},
    "pandas index": dict(enumerate({"path": f, "caption": c} for f, c in PAIRS)),
    "pandas split": {"columns": ["path", "caption"], "index": [0, 1, 2, 3], "data": PAIRS},
}


@pytest.fixture
def save(tmp_path):
    def run(content, name="m"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return run


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scoring_and_training_read_the_same_clips_from_any_layout(layout, save):
    audio = [save("", file) for file in FILES]
    path = save(LAYOUTS[layout])
    assert [(clip.path, list(clip.captions)) for clip in read_manifest(path)] == [
        (audio[0], DOG),
        (audio[1], RAIN),
    ]
    joined = join([save({"rain.wav": "wet", "dog.wav": "woof"}, "p")], path)
    assert list(joined.predictions[0].values()) == ["woof", "wet"]
    assert list(joined.references.values()) == [DOG, RAIN]


@pytest.mark.parametrize(
    "content",
    [
        LAYOUTS["conette"],
        LAYOUTS["enclap"],
        LAYOUTS["dcase"],
        table("file,caption,prediction", [(file, "the truth", "no") for file in FILES]),
        {"predictions": {file: ["no"] for file in FILES}, "seed": 1},
    ],
)
def test_a_file_that_holds_both_gives_its_predictions(content, save):
    assert read_predictions(save(content)) == dict.fromkeys(FILES, "no")


NAMINGS = [
    "{}",
    "{}_30.flac",
    "test/Y{}.npy",
    "Y{}_30.000_40.000.wav",
    "{}_30000_40000",
    "[{}]-[30-40].wav",
]


@pytest.mark.parametrize("predicted", NAMINGS)
def test_every_name_of_a_youtube_clip_meets_every_other(predicted, save):
    predictions = save({predicted.format(video): video for video in reversed(VIDEOS)}, "p")
    tables = [
        table("path,captions", [(n.format(v), c) for v, c in VIDEOS.items()]) for n in NAMINGS
    ]
    rows = [(video, 30, 40, "['rock']", captions[0]) for video, captions in VIDEOS.items()]
    for references in (*tables, table("ytid,start_s,end_s,aspect_list,caption", rows)):
        assert list(join([predictions], save(references)).predictions[0].values()) == list(VIDEOS)


@pytest.mark.parametrize(
    ("predicted", "reference"),
    [("Qq1aaaaaaaA_40.wav", "YQq1aaaaaaaA_30.wav"), ("dog_barking_2.wav", "dog_barking.wav")],
)
def test_another_excerpt_is_another_clip(predicted, reference, save):
    with pytest.raises(SimtlError, match="no prediction for 1 clip"):
        join([save({predicted: "x"}, "p")], save({reference: "x"}))


def test_musiccaps_finds_the_audio_beside_it(save):
    audio = save("", "Qq1aaaaaaaA.flac")
    [clip] = read_manifest(save("ytid,start_s,end_s,caption\nQq1aaaaaaaA,30,40,A slow waltz"))
    assert (clip.path, clip.group, clip.captions) == (audio, "Qq1aaaaaaaA", ("A slow waltz",))


@pytest.mark.parametrize("spill", ["and rain", "rain, wind, hail, and thunder", "and rain,,,"])
def test_a_spilled_caption_of_audiocaps_is_rejoined_for_every_command(spill, save):
    path = save(f"audiocap_id,youtube_id,start_time,caption\n1,a,0,A dog\n{spill}\n2,b,0,Wind\n")
    for read in (read_manifest, read_references):
        assert [c.captions[0] for c in read(path)] == [f"A dog {spill.rstrip(',')}", "Wind"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (in_a_cell(lambda captions: str(captions)[:30]), "line 2: captions holds a list that is"),
        (in_a_cell(lambda captions: [captions]), "line 2: captions holds a list that is"),
        (in_a_cell(lambda c: f"[{', '.join(c)}]"), "line 2: captions holds a list that is"),
        (in_a_cell(lambda c: repr(np.array(c))), "line 2: captions holds a list that is"),
        (in_a_cell("; ".join, "caption"), "every caption holds ';'"),
        ('{"a.wav": "dog", "a.wav": "rain"}', "'a.wav' has two different values"),
        ("id,take,caption\n1,a.wav,dog\n", "no column called path .* only id, take, caption"),
        ("path,satz\na.wav,dog\n", "no column called caption .* only path, satz"),
    ],
)
def test_what_is_ambiguous_is_refused_by_every_command(content, message, save):
    for read in (read_references, lambda path: read_manifest(path, need_captions=True)):
        with pytest.raises(SimtlError, match=message):
            read(save(content))


@pytest.mark.parametrize(
    "content",
    [
        "path,split\na.wav,test",
        "path,caption\na.wav,",
        "file_name;start_end_samples;manufacturer\na.wav;[0, 661500];someone",
        "path,label,description\na.wav,dog,\nb.wav,rain,too faint to use",
    ],
)
def test_a_manifest_need_not_have_captions(content, save):
    assert {clip.captions for clip in read_manifest(save(content))} == {()}


def test_a_row_of_audiocaps_with_an_unusual_id_is_no_spill(save):
    path = save("audiocap_id,youtube_id,start_time,caption\n1,a,0,A dog\nextra,b,0,Wind\n")
    assert [clip.captions for clip in read_manifest(path)] == [("A dog",), ("Wind",)]


def test_brackets_and_bars_in_a_few_captions_are_text(save):
    captions = ["[door slams, dog barks]", "(faint) rain | wind", "a dog; then rain"]
    path = save(table("path,caption", enumerate(captions)))
    assert [clip.captions[0] for clip in read_manifest(path)] == captions


def test_labels_and_other_columns_come_from_json_too(save, tmp_path):
    path = save([{"path": "a.wav", "labels": ["Boat, ship", "rain"], "Site": "port"}])
    assert read_manifest(path)[0].labels == ("Boat, ship", "rain")
    assert read_column(path, "site") == {str(tmp_path / "a.wav"): "port"}


def test_every_published_system_meets_clothos_captions(shared):
    names = "aces_*.csv", "enclap_*.json", "conette-clotho-predictions.csv"
    systems = [path for name in names for path in (shared / "data/scores").glob(name)]
    captions = shared / "data/CLOTHO_v2.1/clotho_csv_files/clotho_captions_evaluation.csv"
    assert [len(system) for system in join(systems, captions).predictions] == [1045] * 5


def test_a_row_that_holds_a_columns_name_is_not_taken_for_the_header(save):
    [clip] = read_manifest(save('audio,caption\na.wav,"a saw, file, and hammer"\n'))
    assert (clip.name, clip.captions) == ("a.wav", ("a saw, file, and hammer",))


def test_a_column_is_read_beside_captions_that_needed_naming(save):
    path = save("path,caption,domain\na.wav,a dog barks; a car passes,street\n")
    assert [*read_column(path, "domain", caption_column="caption").values()] == ["street"]
