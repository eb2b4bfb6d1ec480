"""What holds for any file, however it was written or damaged."""

import csv
import io
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simtl import SimtlError
from simtl.manifest import (
    Clip,
    read_manifest,
    read_predictions,
    read_references,
    read_table,
    write_manifest,
)

quickly = settings(derandomize=True, max_examples=100, deadline=None)
TEXT = st.text(",;\t|\"' \r\n\u2028=+-@(~\\#aé1", max_size=6)
PIECES = [
    *("path", "file_name", "caption", "caption_2", "label", "split", "group", "fold"),
    *("youtube_id", "start_time", "a.wav", "~x", "~/", "..", "train", "dev", "1.0", "Total"),
    *',,,;\t|"\n\n\r \ufeff{}[]:',
]
HEADERS = ["", "path,caption\n", "file;label;fold;split\n", "audiocap_id,youtube_id,caption\n"]
KEYS = ["file_name", "caption", "captions", "image_id", "id", "annotations", "images", "split"]
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "m.csv"


def assert_read_or_explained(file, text):
    file.write_bytes(text.encode())
    for read in (read_manifest, read_predictions, read_references):
        try:
            assert read(file)
        except SimtlError as error:
            assert file.name in str(error)


@quickly
@given(st.sampled_from(HEADERS), st.lists(st.sampled_from(PIECES), max_size=20))
def test_any_table_is_read_or_explained(file, header, pieces):
    assert_read_or_explained(file, header + "".join(pieces))


@quickly
@given(st.lists(JSON, min_size=1, max_size=3), st.none() | st.integers(0, 40))
def test_any_json_whole_or_cut_short_is_read_or_explained(file, values, end):
    assert_read_or_explained(file.with_suffix(".json"), "\n".join(map(json.dumps, values))[:end])


@quickly
@given(
    st.lists(st.tuples(TEXT.filter(str.strip), TEXT), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_every_cell_that_pythons_csv_writes_comes_back(file, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("Path", "Caption"), *rows])
    file.write_bytes(text.getvalue().encode())
    assert [tuple(row.cells.values()) for row in read_table(file, ["path"]).rows] == rows


@quickly
@given(st.dictionaries(TEXT.filter(str.strip), TEXT.map(str.strip), min_size=1, max_size=4))
def test_predictions_are_the_same_as_json_lines_and_as_a_list(file, captions):
    records = [{"file_name": name, "caption": caption} for name, caption in captions.items()]
    for text in (json.dumps(records, indent=1), "\n".join(map(json.dumps, records))):
        file.write_text(text)
        assert read_predictions(file) == captions


@quickly
@given(
    st.dictionaries(
        TEXT.filter(lambda name: "\\" not in name),  # read as Windows' separator
        st.lists(TEXT.map(lambda text: " ".join(f"{text}a".split())), min_size=1, max_size=3),
        min_size=1,
        max_size=4,
    )
)
def test_any_written_manifest_reads_back(file, captions):
    clips = [Clip(file.parent / f"{name}.wav", tuple(said)) for name, said in captions.items()]
    write_manifest(clips, file)
    assert [replace(clip, name="") for clip in read_manifest(file)] == clips
