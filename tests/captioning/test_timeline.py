import numpy as np
import pytest

from simtl import SimtlError
from simtl.audio import read_audio, write_audio
from simtl.captioning import Caption, Cue
from simtl.captioning.timeline import merge
from tests import toy
from tests.recordings import ffmpeg, kind_of, recording


def told(cues):
    return [(cue.start, cue.end, kind_of(cue.text)) for cue in cues]


@pytest.fixture
def story(tmp_path):
    write_audio(tmp_path / "story.wav", recording(), toy.RATE)
    return tmp_path / "story.wav"


def test_each_sound_gets_a_cue_and_the_quiet_gets_none(captioner, story):
    assert told(captioner.timeline(story)) == [(2, 4, "low"), (7, 8, "high")]
    assert told(captioner.timeline(recording(), toy.RATE)) == [(2, 4, "low"), (7, 8, "high")]
    assert list(captioner.timeline(np.zeros(80_000), toy.RATE)) == []


def test_a_steady_sound_is_one_cue_over_many_windows(captioner):
    steady = np.tile(np.sin(2 * np.pi * 3000 * np.arange(toy.RATE) / toy.RATE), 12)
    steady = 0.3 * steady + np.tile(np.random.default_rng(0).normal(0, 0.002, 800), 240)
    assert told(captioner.timeline(steady, toy.RATE, window=2)) == [(0, 12, "high")]


def test_a_short_sound_is_heard_at_the_length_of_the_training_clips(captioner, monkeypatch):
    heard, hear = [], captioner.encoder.encode
    monkeypatch.setattr(captioner.encoder, "encode", lambda s, _: heard.append(s) or hear(s))
    monkeypatch.setattr(captioner.config, "training_data", [{"seconds": 5.0}])
    sound = toy.sound("low").astype(np.float32)
    [cue] = captioner.timeline(sound, toy.RATE)
    before, middle, after = np.split(heard[0], [2 * toy.RATE, 3 * toy.RATE])
    assert (cue.start, cue.end, len(after)) == (0, 1, len(before))
    assert np.array_equal(middle, sound)
    assert before.std() == pytest.approx(1e-3, rel=0.1)


def test_windows_of_one_recording_are_computed_only_as_they_are_asked_for(
    captioner, story, monkeypatch
):
    [(start, end, vector), _] = captioner.embed_windows(story)
    assert (start, end, np.linalg.norm(vector)) == (2, 4, pytest.approx(1))
    calls, encode = [], captioner.encoder.encode
    monkeypatch.setattr(captioner.encoder, "encode", lambda s, _: calls.append(s) or encode(s))
    cues = captioner.caption_windows(story, batch_size=1)
    assert not calls
    assert (told([next(cues)]), len(calls)) == ([(2, 4, "low")], 1)


def test_only_neighbours_that_say_the_same_are_merged():
    said = [(0, 1, "a", -2), (1, 2, "a", -1), (2, 3, "b", -1), (5, 6, "b", -3)]
    merged = merge(Cue(start, end, Caption(text, score)) for start, end, text, score in said)
    assert [(c.start, c.end, c.text, c.caption.score) for c in merged] == [
        (0, 2, "a", -1),
        *said[2:],
    ]


@pytest.mark.parametrize(("name", "delay"), [("film.mp4", 0), ("film.mp4", 3), ("film.mkv", 3)])
def test_a_videos_cues_are_on_the_pictures_clock(captioner, story, name, delay):
    picture = ["-f", "lavfi", "-i", "color=size=32x32:rate=2:duration=14"]
    sound = ["-itsoffset", delay, "-i", story, "-c:v", "mpeg4", "-c:a", "aac"]
    ffmpeg(*picture, *sound, film := story.with_name(name))
    times = [time - delay for cue in captioner.timeline(film) for time in (cue.start, cue.end)]
    assert times == pytest.approx([2, 4, 7, 8], abs=0.16)


def test_cues_keep_time_after_a_dropout(captioner, story):
    ffmpeg(
        "-i",
        story,
        "-af",
        r"aselect=not(between(t\,4.5\,6.5))",
        "-c:a",
        "flac",
        cut := story.with_suffix(".mka"),
    )
    assert len(read_audio(cut, toy.RATE)) < 9 * toy.RATE
    times = [time for cue in captioner.timeline(cut) for time in (cue.start, cue.end)]
    assert times == pytest.approx([2, 4, 7, 8], abs=0.16)


def test_a_bad_or_silent_recording_costs_its_neighbours_nothing(captioner, story):
    each = captioner.timeline_each([story, "gone.wav", np.zeros(8000), story], toy.RATE)
    first = told(next(each))
    with pytest.raises(SimtlError, match=r"gone\.wav does not exist"):
        list(next(each))
    assert [told(cues) for cues in each] == [[], first]


def test_a_damaged_recording_is_captioned_with_a_note(captioner, tmp_path, capsys):
    write_audio(path := tmp_path / "a.wav", recording([("low", 1), (None, 40)]), toy.RATE)
    path.write_bytes(path.read_bytes()[: 2 * 30 * toy.RATE])
    note = "the file is cut short (truncated), and ends after 30.0 s"
    assert told(cues := captioner.timeline(path)) == [(0, 1, "low")]
    assert [*cues.notes] == [*captioner.caption(path).notes] == [note]
    assert capsys.readouterr().err == f"note: {path}: {note}\n" * 2


def test_alternatives_differ_and_are_less_likely(captioner):
    captions = captioner.caption(toy.sound("low"), toy.RATE).top(3)
    assert len({caption.text for caption in captions}) == 3
    assert captions[0].score >= captions[1].score >= captions[2].score
