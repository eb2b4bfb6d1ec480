"""Joined, damaged and broadcast recordings: each beep must be heard when a player plays it."""

import re

import numpy as np
import pytest

from simtl import SimtlError
from simtl.audio import prepare_samples, read_audio, stream_audio, write_audio
from tests.recordings import ffmpeg

RATE, PACKET = 16_000, 188


def part(path, *options, seconds=4, rate=48_000, picture=False):
    """Faint noise, with a beep from 1 to 2 s."""
    sound = f"aevalsrc='between(t,1,2)*sin(2*PI*440*t)/2+random(0)/500':s={rate}:d={seconds}"
    video = ["-f", "lavfi", "-i", f"testsrc=size=32x32:rate=25:duration={seconds}"] * picture
    ffmpeg(*video, "-f", "lavfi", "-i", sound, *options, "-y", path)
    return path.read_bytes()


def heard(path, **options):
    """When each beep starts, the length, and the notes."""
    chunks = stream_audio(path, RATE, timed=True, notes=(notes := []), **options)
    samples = np.concatenate(list(chunks))
    loud = samples[: len(samples) // 320 * 320].reshape(-1, 320).std(1) > 0.1
    times = np.flatnonzero(loud) / 50
    return times[np.diff(times, prepend=-1) > 0.7].tolist(), len(samples) / RATE, notes


def about(*seconds):
    return pytest.approx(list(seconds), abs=0.25)


@pytest.mark.parametrize("name", ["a.aac", "a.mp3", "a.ts"])
@pytest.mark.parametrize("rates", [(16_000, 48_000), (48_000, 22_050)])
def test_a_change_of_rate_stretches_nothing(tmp_path, name, rates):
    path, codec = tmp_path / name, ["-c:a", "aac"] * (name == "a.ts")
    parts = [part(path, *codec, "-b:a", "24k", rate=rate) for rate in (*rates, rates[0])]
    path.write_bytes(b"".join(parts))
    beeps, seconds, _ = heard(path)
    assert [*beeps, seconds] == about(1.05, 5.1, 9.2, 12.2)
    assert heard(path, start=8.5, end=11)[0] == pytest.approx([beeps[2] - 8.5], abs=0.1)


@pytest.mark.parametrize("name", ["a.ts", "a.mpg"])
@pytest.mark.parametrize("clocks", [(0, 3600), (300, 0), (0, 0), (0, 60_000), (95_440, 95_444)])
def test_a_jump_of_the_clock_takes_no_time(tmp_path, name, clocks):
    """The last pair runs over the end of the clock's 33 bits."""
    path = tmp_path / name
    path.write_bytes(b"".join(part(path, "-output_ts_offset", c, picture=True) for c in clocks))
    assert heard(path)[0] == about(1, 5)
    assert heard(path, start=4.5, end=7)[0] == about(0.5)


@pytest.mark.parametrize("gap", [3, 20])
def test_a_dropout_after_a_restart_lasts_as_long_as_the_picture_went_on(tmp_path, gap):
    path = tmp_path / "a.ts"
    first = part(path, "-output_ts_offset", 300, picture=True)
    later = ["-af", f"asetpts='PTS+gte(T,0.5)*{gap}/TB'", "-vf", f"tpad=stop_duration={gap}"]
    path.write_bytes(first + part(path, *later, "-pes_payload_size", 0, picture=True))
    beeps, _, [note] = heard(path)
    assert beeps == about(1, 5 + gap)
    assert "drops out" in note
    assert [*map(float, re.findall(r"\d+\.\d", note))] == about(4.5, 4.5 + gap)


@pytest.mark.parametrize("seconds", [4, 40])
def test_sound_that_moves_to_another_packet_id_is_followed(tmp_path, seconds):
    """40 s are more than FFmpeg looks through for tracks."""
    path = tmp_path / "a.ts"
    first = part(path, seconds=seconds, picture=True)
    moved = ["-streamid", "1:261", "-tables_version", 1, "-output_ts_offset", seconds]
    path.write_bytes(first + part(path, *moved, picture=True))
    assert heard(path)[::2] == (about(1, seconds + 1), [])


def test_sound_that_moves_to_another_programme_is_not_left_out_unsaid(tmp_path):
    path = tmp_path / "a.ts"
    moved = ["-mpegts_service_id", 7, "-mpegts_start_pid", 300, "-mpegts_pmt_start_pid", 4100]
    path.write_bytes(part(path, seconds=40) + part(path, *moved, "-output_ts_offset", 40))
    beeps, _, notes = heard(path)
    assert beeps == about(1)
    assert "not 2: choose with --track" in notes[0]
    assert heard(path, track=2)[0] == about(41)


@pytest.mark.parametrize("pid", [257, 261])
def test_sound_that_changes_its_codec_is_not_left_out_unsaid(tmp_path, pid):
    first = part(path := tmp_path / "a.ts", "-c:a", "aac", picture=True)
    moved = ["-streamid", f"1:{pid}", "-tables_version", 1, "-output_ts_offset", 4]
    path.write_bytes(first + part(path, "-c:a", "ac3", *moved, picture=True))
    beeps, _, notes = heard(path)
    assert len(beeps) == 1
    assert re.search(r"--track|after 4\.0 s is damaged|lost at 0\.0-[34]\.", notes[-1])


@pytest.mark.parametrize("codec", ["aac", "mp2", "ac3"])
def test_a_lost_packet_is_a_note_or_else_a_fault(tmp_path, codec):
    whole = part(path := tmp_path / "a.ts", "-c:a", codec) + part(path, "-c:a", codec)
    at = len(whole) * 3 // 8 // PACKET * PACKET
    while whole[at + 1 : at + 3] != b"\x01\x00":  # the middle of a piece of sound
        at += PACKET
    path.write_bytes(whole[:at] + whole[at + PACKET :])
    beeps, _, notes = heard(path)
    assert beeps == about(1, 5)
    assert re.match(r"damaged sound was lost at [23]\.\d", notes[0])
    with pytest.raises(SimtlError, match=r"a.ts is damaged or cut short at [23]\.\d s"):
        read_audio(path, RATE)
    assert len(read_audio(path, RATE, start=4, end=7)) == 3 * RATE


@pytest.mark.parametrize("name", ["a.aac", "a.flac", "a.wav", "a.opus", "a.mka", "a.mp3"])
def test_a_file_that_stops_early_gives_what_it_has_and_says_so(tmp_path, name):
    whole = part(path := tmp_path / name, seconds=8)
    path.write_bytes(whole[: len(whole) * 3 // 4 + 1])
    beeps, seconds, notes = heard(path)
    assert beeps == about(1)
    assert 4 < seconds < 7
    assert re.search("cut short|damaged", notes[-1])
    with pytest.raises(SimtlError, match="cut short"):
        read_audio(path, RATE)


@pytest.mark.parametrize("name", ["a.m4a", "a.flac", "a.opus", "a.mka"])
def test_sound_after_a_damaged_stretch_keeps_its_time(tmp_path, name):
    data = bytearray(part(path := tmp_path / name, "-af", "areverse", seconds=10))
    middle = len(data) // 3
    data[middle : middle + 3000] = bytes(3000)
    path.write_bytes(data)
    beeps, seconds, notes = heard(path)
    assert [*beeps, seconds] == about(8, 10)
    assert re.search(r"(lost|drops out) at [2-5]\.\d", notes[0])


def test_one_wrong_bit_in_a_flac_file_is_a_fault(tmp_path):
    data = bytearray(part(path := tmp_path / "a.flac"))
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(SimtlError, match="damaged"):
        read_audio(path, RATE)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libopus", ["-c:a", "libopus"]),
        ("libopus", ["-c:a", "libopus", "-ac", 2]),
        ("libvorbis", ["-c:a", "libvorbis", "-ar", 22_050]),
        ("libvorbis", ["-c:a", "libopus", "-ac", 6]),
    ],
)
def test_every_link_of_a_chained_ogg_is_heard(tmp_path, codec, options):
    path, same_serial = tmp_path / "a.ogg", ["-fflags", "+bitexact"]
    first, second = part(path, "-c:a", codec, *same_serial), part(path, *options, *same_serial)
    path.write_bytes(first + second + first)
    assert heard(path) == (about(1, 5, 9), pytest.approx(12, abs=0.05), [])
    assert heard(path, start=8.5, end=11)[0] == about(0.5)
    assert len(read_audio(path, RATE)) == pytest.approx(12 * RATE, abs=800)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_other_tracks_are_named_and_can_be_chosen(tmp_path, name):
    part(beep := tmp_path / "beep.wav")
    tracks = ["-map", 0, "-map", 0, "-filter:a:0", "volume=0", "-metadata:s:a:1", "language=fra"]
    ffmpeg("-i", beep, *tracks, path := tmp_path / name)
    beeps, _, [note] = heard(path)
    assert beeps == []
    assert note.startswith("sound track 1 was read, and not 2 (fra): choose with --track")
    assert heard(path, track=2)[::2] == (about(1), [])
    for track in (0, 3, -1, "2"):
        with pytest.raises(SimtlError, match=r"2 sound tracks, and no track.*choose 1, 2 \(fra\)"):
            heard(path, track=track)


@pytest.mark.parametrize(
    ("hertz", "level", "noted"),
    [(45_000, 0.3, True), (12_000, 0.01, True), (6000, 0.3, False), (45_000, 1e-4, False)],
)
def test_sound_that_resampling_removes_is_noted(tmp_path, hertz, level, noted):
    samples = 0.05 + level * np.sin(2 * np.pi * hertz * np.arange(192_000) / 192_000)
    write_audio(tmp_path / "a.flac", samples, 192_000)
    prepare_samples(samples, 192_000, RATE, notes=(notes := []))
    expected = ["nearly all of the sound lies above the 8 kHz that the model hears"] * noted
    assert heard(tmp_path / "a.flac")[2] == notes == expected
