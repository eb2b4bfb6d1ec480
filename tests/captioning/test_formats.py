import csv
import io
import json

import pytest

from simtl.captioning import Caption, Cue
from simtl.captioning.formats import Layout, clock, formatted
from tests.recordings import dialogue

MARKUP = "<i>a</i> & b --> {\\an8}c\\N\n\n2\n\x1b[2J [bold]é"


def written(form, name, text, top=1):
    caption = Caption.best_of([(text, -0.5), ("other", -1.0)])
    cues = [Cue(0.25, 0.3, caption), Cue(3600, 3661.5, Caption("rain", -1))]
    return formatted(((name, cue) for cue in cues), form, Layout(timed=True, top=top))


@pytest.mark.parametrize(("form", "start"), [("srt", "＜i＞a＜/i＞ & b"), ("vtt", "<i>a</i> & b")])
def test_ffmpeg_reads_subtitles_and_finds_no_markup_in_them(form, start, tmp_path):
    (path := tmp_path / f"a.{form}").write_text(written(form, "a.wav", MARKUP), encoding="utf-8")
    click, rain = dialogue(path)
    assert click[:2] == ("0:00:00.25", "0:00:01.25")  # long enough to read
    assert click[2].startswith(start)
    assert click[2].endswith("[bold]é")
    assert "{\\an8}" not in click[2]
    assert rain == ("1:00:00.00", "1:01:01.50", "rain")


def test_a_terminal_gets_one_line_a_cue_and_nothing_to_obey():
    first, _ = written("text", MARKUP, MARKUP).splitlines()
    assert first.split("\t")[1:3] == ["00:00:00.250", "00:00:00.300"]
    assert "\x1b" not in first
    assert first.count("[bold]") == 2


@pytest.mark.parametrize("formula", ["=1+1", "+1", "@SUM(A1)", "-2+cmd|x!A0"])
def test_a_spreadsheet_finds_no_formula(formula):
    _, first, second, _ = csv.reader(io.StringIO(written("csv", f"{formula}.wav", formula, top=2)))
    assert first == [f"./{formula}.wav", "0.25", "0.3", "1", f" {formula}", "-0.5000"]
    assert second[3:] == ["2", "other", "-1.0000"]


def test_json_lines_keep_every_character():
    assert json.loads(written("jsonl", MARKUP, MARKUP, top=2).splitlines()[0]) == {
        "file_name": MARKUP,
        "start": 0.25,
        "end": 0.3,
        "caption_predicted": MARKUP,
        "score": -0.5,
        "alternatives": [{"caption_predicted": "other", "score": -1.0}],
    }


def test_the_clock_carries():
    assert [clock(59.9996), clock(360_000.5, ",")] == ["00:01:00.000", "100:00:00,500"]
