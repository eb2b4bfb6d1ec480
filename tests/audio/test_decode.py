import socket
import struct
import subprocess
import sys
import wave

import av
import numpy as np
import pytest

from simtl import SimtlError
from simtl.audio import find_audio, prepare_samples, read_audio, stream_audio, write_audio
from tests.recordings import ffmpeg

FORMATS = [
    ("a.wav", "pcm_s16le"),
    ("a.wav", "pcm_u8"),
    ("a.wav", "pcm_s24le"),
    ("a.wav", "pcm_f64le"),
    ("a.flac", "flac"),
    ("a.aiff", "pcm_s16be"),
    ("a.mp3", "libmp3lame"),
    ("a.opus", "libopus"),
    ("a.m4a", "aac"),
    ("a.webm", "libopus"),
]


def tone(seconds=2.0, rate=48_000):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)).astype("f4")


def save(path, channels, codec, rate=48_000, muxer=None, encoder=None, video=False, start=0):
    channels = np.atleast_2d(channels)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1", 16: "hexadecagonal"}[len(channels)]
    with av.open(str(path), "w", container_options=muxer) as container:
        picture = container.add_stream("mpeg4", 1, width=32, height=32) if video else None
        stream = container.add_stream(codec, rate, encoder, layout=layout) if codec else None
        if picture:
            for _ in range(5):
                black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))
                container.mux(picture.encode(black))
            container.mux(picture.encode(None))
        if stream:
            frame = av.AudioFrame.from_ndarray(channels.T.reshape(1, -1).copy(), "flt", layout)
            frame.sample_rate, frame.pts = rate, round(start * rate)
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def assert_is_the_tone(samples, seconds=2.0, level=0.5):
    assert samples.dtype == np.float32
    assert len(samples) / 16_000 == pytest.approx(seconds, abs=0.06)
    assert np.abs(np.fft.rfft(samples, 16_000)).argmax() == 440
    assert samples.std() * 2**0.5 == pytest.approx(level, rel=0.1)


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_every_common_format_gives_the_same_sound(tmp_path, name, codec):
    assert_is_the_tone(read_audio(save(tmp_path / name, tone(), codec), 16_000))


@pytest.mark.parametrize(("name", "codec"), FORMATS)
@pytest.mark.parametrize("kept", [0.002, 0.5, 0.8])
def test_a_file_cut_short_is_refused(tmp_path, name, codec, kept):
    path = save(tmp_path / name, tone(4), codec)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(SimtlError, match=f"{name}.*cut short"):
        read_audio(path, 16_000)


FRAGMENTS = ["-g", "5", "-movflags", "frag_keyframe+empty_moov"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", []) for suffix in ("au", "caf", "w64", "wv", "tta", "wma")),
        *((f"film.{suffix}", []) for suffix in ("mkv", "avi", "flv", "wmv", "ogv", "mxf")),
        ("film.mp4", FRAGMENTS),
    ],
)
def test_a_cut_is_found_in_any_container_that_states_its_length(tmp_path, name, options):
    """The picture outlasts the sound, which is no cut."""
    picture = ["-f", "lavfi", "-i", "testsrc=size=32x32:duration=8"] if "film" in name else []
    sound = save(tmp_path / "in.wav", tone(5), "pcm_s16le")
    ffmpeg(*picture, "-i", sound, *options, path := tmp_path / name)
    assert len(read_audio(path, 16_000)) / 16_000 == pytest.approx(5, abs=0.1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SimtlError, match="cut short"):
        read_audio(path, 16_000)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.m4a", "a.wv"])
def test_an_excerpt_copied_by_ffmpeg_is_whole(tmp_path, name, start):
    ffmpeg("-i", save(tmp_path / "in.wav", tone(5), "pcm_s16le"), whole := tmp_path / name)
    ffmpeg("-i", whole, "-ss", start, "-t", 2, "-c", "copy", part := tmp_path / f"part-{name}")
    assert len(read_audio(part, 16_000)) / 16_000 == pytest.approx(2, abs=0.5)


def test_a_flac_file_is_refused_wherever_it_stops_inside_a_frame(tmp_path):
    with av.open(path := save(tmp_path / "a.flac", tone(), "flac")) as container:
        boundary = list(container.demux())[8].pos
    whole = path.read_bytes()
    for end in (boundary + extra for extra in (-1, 1, 2, 5, 9, 100)):
        for rest in (b"", bytes(len(whole) - end)):  # a download may reserve its space
            path.write_bytes(whole[:end] + rest)
            with pytest.raises(SimtlError, match="cut short"):
                read_audio(path, 16_000)


@pytest.mark.parametrize(("excess", "junk"), [(1, 0), (8, 0), (44, 0), (512, 0), (32_820, 32_768)])
def test_a_wav_whose_recorder_miscounted_is_read(tmp_path, excess, junk):
    pcm = (tone() * 32767).astype("<i2").tobytes()
    header = struct.pack("<4sI4s", b"RIFF", len(pcm) + excess + 36, b"WAVE")
    header += struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, 48_000, 96_000, 2, 16)
    header += struct.pack(f"<4sI{junk}x", b"JUNK", junk) if junk else b""
    (tmp_path / "a.wav").write_bytes(header + struct.pack("<4sI", b"data", len(pcm) + excess) + pcm)
    assert_is_the_tone(read_audio(tmp_path / "a.wav", 16_000))


@pytest.mark.parametrize(("tag", "dtype", "size"), [(1, ">i2", 2), (1, ">i4", 3), (3, ">f4", 4)])
def test_a_big_endian_wav_gives_its_samples_and_is_refused_when_cut(tmp_path, tag, dtype, size):
    scale = 2 ** (8 * np.dtype(dtype).itemsize - 1) if tag == 1 else 1
    pcm = (tone() * scale).astype(dtype)[:, None].view("u1")[:, :size].tobytes()
    header = struct.pack(">4sI4s4sI", b"RIFX", len(pcm) + 36, b"WAVE", b"fmt ", 16)
    header += struct.pack(">HHIIHH", tag, 1, 48_000, 48_000 * size, size, 8 * size)
    whole = header + struct.pack(">4sI", b"data", len(pcm)) + pcm
    (path := tmp_path / "a.wav").write_bytes(whole)
    assert np.abs(read_audio(path, 48_000) - tone()).max() < 1e-4
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(SimtlError, match="cut short"):
        read_audio(path, 48_000)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_the_default_track_is_the_one_that_is_read(tmp_path, name):
    other = ["-f", "lavfi", "-i", "anoisesrc=duration=4"]
    tracks = ["-map", 0, "-map", 1, "-disposition:a:0", 0, "-disposition:a:1", "default"]
    ffmpeg(*other, "-i", save(tmp_path / "in.wav", tone(), "pcm_s16le"), *tracks, tmp_path / name)
    assert_is_the_tone(read_audio(tmp_path / name, 16_000))


def test_dts_inside_a_wav_is_decoded_and_not_taken_for_noise(tmp_path):
    sound = save(tmp_path / "in.wav", [tone(2, 44_100)] * 2, "pcm_s16le", 44_100)
    ffmpeg("-i", sound, "-strict", -2, "-b:a", 1_411_200, dts := tmp_path / "a.dts")
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes(np.frombuffer(dts.read_bytes(), ">i2").astype("<i2").tobytes())
    assert_is_the_tone(read_audio(path, 16_000))


def test_an_rf64_file_is_read_whole_and_refused_when_cut(tmp_path):
    path = save(tmp_path / "a.wav", tone(), "pcm_s16le", muxer={"rf64": "always"})
    assert_is_the_tone(read_audio(path, 16_000))
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(SimtlError, match="cut short"):
        read_audio(path, 16_000)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_has_no_true_size_and_is_read(tmp_path, size):
    write_audio(path := tmp_path / "a.wav", tone(), 48_000)
    data = bytearray(path.read_bytes())
    for offset in (4, data.index(b"data") + 4):
        struct.pack_into("<I", data, offset, size)
    path.write_bytes(data)
    assert_is_the_tone(read_audio(path, 16_000))


@pytest.mark.parametrize("header", ["0", "1"])
def test_a_variable_rate_mp3_that_starts_in_silence_is_not_taken_for_cut(tmp_path, header):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 48_000 * 3).astype("f4")
    samples = np.concatenate([np.zeros(48_000 * 3, "f4"), noise])
    quality = {"flags": "+qscale", "global_quality": "0"}
    path = save(tmp_path / "a.mp3", samples, "libmp3lame", 48_000, {"write_xing": header}, quality)
    assert len(read_audio(path, 16_000)) / 16_000 == pytest.approx(6, abs=0.1)


def test_mp3_files_joined_end_to_end_are_both_heard(tmp_path):
    first = save(tmp_path / "a.mp3", tone(), "libmp3lame").read_bytes()
    second = save(tmp_path / "b.mp3", [tone(2, 32_000)] * 2, "libmp3lame", 32_000).read_bytes()
    (tmp_path / "both.mp3").write_bytes(first + second)
    assert len(read_audio(tmp_path / "both.mp3", 16_000)) / 16_000 == pytest.approx(4, abs=0.2)


def test_a_cover_picture_does_not_hide_that_an_mp3_was_cut(tmp_path):
    path = save(tmp_path / "a.mp3", tone(), "libmp3lame", muxer={"id3v2_version": "0"})
    path.write_bytes(whole := b"ID3\3\0\0\0\x08\0\0" + bytes(8 << 14) + path.read_bytes())
    assert_is_the_tone(read_audio(path, 16_000))
    path.write_bytes(whole[:-5000])
    with pytest.raises(SimtlError, match="cut short"):
        read_audio(path, 16_000)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus")])
def test_a_recording_with_a_dropout_is_read_and_can_keep_its_clock(tmp_path, name, codec):
    with (
        av.open(save(tmp_path / name, tone(), codec)) as whole,
        av.open(path := tmp_path / f"gap-{name}", "w") as gapped,
    ):
        stream = gapped.add_stream_from_template(whole.streams.audio[0])
        for index, packet in enumerate(whole.demux()):
            if packet.size and not 20 <= index < 60:
                packet.stream = stream
                gapped.mux(packet)
    assert 1 < len(read_audio(path, 16_000)) / 16_000 < 1.3
    played = np.concatenate(list(stream_audio(path, 16_000, timed=True)))
    assert len(played) / 16_000 == pytest.approx(2, abs=0.05)
    assert not played[9_000:18_000].any()


def test_sound_that_starts_after_the_picture_keeps_the_players_clock(tmp_path):
    path = save(tmp_path / "a.mkv", tone(), "flac", video=True, start=1.5)
    played = np.concatenate(list(stream_audio(path, 48_000, timed=True)))
    assert not played[:72_000].any()
    assert np.array_equal(played[72_000:], read_audio(path, 48_000))
    assert_is_the_tone(read_audio(path, 16_000))


@pytest.mark.parametrize(("name", "codec"), [("a.flac", "flac"), ("a.opus", "libopus")])
def test_a_callers_own_limit_is_kept_with_or_without_a_header(tmp_path, name, codec):
    with pytest.raises(SimtlError, match="longer than"):
        next(stream_audio(save(tmp_path / name, tone(), codec), 16_000, longest=0.6))


def test_a_video_gives_its_sound_track_or_says_it_has_none(tmp_path):
    assert_is_the_tone(read_audio(save(tmp_path / "a.mp4", tone(), "aac", video=True), 16_000))
    with pytest.raises(SimtlError, match="no audio track"):
        read_audio(save(tmp_path / "mute.mp4", tone(), None, video=True), 16_000)


@pytest.mark.parametrize(
    ("name", "codec", "count"),
    [
        ("a.wav", "pcm_s16le", 2),
        ("a.flac", "flac", 6),
        ("a.m4a", "aac", 8),
        ("a.opus", "libopus", 2),
        ("a.wav", "pcm_f32le", 16),
    ],
)
def test_sound_in_the_last_channel_only_is_heard(tmp_path, name, codec, count):
    channels = np.zeros((count, 96_000), "f4")
    channels[-1] = tone()
    samples = read_audio(save(tmp_path / name, channels, codec), 16_000)
    assert_is_the_tone(samples, level=0.5)


@pytest.mark.parametrize("rate", [8_000, 11_025, 16_000, 44_100, 192_000])
def test_a_file_and_its_array_give_the_very_same_samples(tmp_path, rate):
    pcm = np.random.default_rng(0).integers(-9000, 9000, (150_000, 2), dtype=np.int16)
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    samples = read_audio(path, 16_000)
    for array in (pcm, pcm.T, pcm / 32768, pcm.astype(np.int32) << 16):
        assert np.array_equal(prepare_samples(array, rate, 16_000), samples)
    chunks = list(stream_audio(path, 16_000))
    assert len(chunks) > 1
    assert np.array_equal(np.concatenate(chunks), samples)


def test_unsigned_bytes_are_centred():
    assert_is_the_tone(prepare_samples((tone() * 128 + 128).astype(np.uint8), 48_000, 16_000))


@pytest.mark.parametrize(
    ("array", "rate", "cause"),
    [
        (np.full(8000, np.nan), 8000, "NaN"),
        (np.full(8000, -np.inf), 8000, "infinite"),
        (np.full(8000, 20_000.0), 8000, "scale"),
        (np.zeros(8000, np.int64), 8000, "int64"),
        (np.zeros(0), 8000, "0.000 s"),
        (np.zeros(100), 8000, "0.05 s or more"),
        (np.zeros((2, 2, 8000)), 8000, "shape"),
        (np.zeros((100, 8000)), 8000, "shape"),
        ([[0.0], [0.0, 0.0]], 8000, "not an array"),
        (np.zeros(8000), 44.1, "hertz"),
        (np.zeros(8000), None, "hertz"),
        (np.broadcast_to(0.0, 8000 * 3600 * 5), 8000, "longer than 4 hours"),
    ],
)
def test_a_bad_array_is_refused_with_the_cause(array, rate, cause):
    with pytest.raises(SimtlError, match=cause):
        prepare_samples(array, rate, 16_000)


def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "folder.wav").mkdir()
    (tmp_path / "page.mp3").write_text("<html>Not found</html>" * 50)
    save(tmp_path / "nan.wav", tone() * np.nan, "pcm_f32le")
    write_audio(tmp_path / "click.wav", tone(0.01), 48_000)
    write_audio(tmp_path / "days.flac", np.zeros(100 * 3600 * 5), 100)
    causes = {
        "gone.wav": "does not exist",
        "empty.wav": "is empty",
        "folder.wav": "folder",
        "page.mp3": "not audio",
        "nan.wav": "NaN",
        "click.wav": "0.05 s or more",
        "days.flac": "longer than 4 hours",
    }
    for name, cause in causes.items():
        with pytest.raises(SimtlError, match=f"^[^\n]*{name}.*{cause}[^\n]*$"):
            read_audio(tmp_path / name, 16_000)


@pytest.mark.parametrize("rate", [8_000, 11_025, 22_050, 44_100])
def test_the_shortest_clip_is_read_at_any_rate(tmp_path, rate):
    write_audio(tmp_path / "a.wav", tone(0.05, rate), rate)
    assert len(read_audio(tmp_path / "a.wav", 16_000)) == pytest.approx(800, abs=1)


@pytest.mark.parametrize(
    "name",
    [
        " dog, [1].x &amp;.wav",
        "pipe:0.wav",
        "concat:a|b.wav",
        "%03d.wav",
        "~x.wav",
        "a?b#c.wav",
        "é.WAV",
    ],
)
def test_a_file_name_is_only_a_name(tmp_path, monkeypatch, name):
    write_audio(tmp_path / name, tone(), 48_000)
    monkeypatch.chdir(tmp_path)
    assert_is_the_tone(read_audio(name, 16_000))


def test_a_playlist_opens_neither_the_network_nor_other_files(tmp_path):
    write_audio(tmp_path / "other.wav", tone(), 48_000)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp3"
        playlists = {
            "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n",
            "a.wav": "ffconcat version 1.0\nfile other.wav\n",
        }
        for name, text in playlists.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(SimtlError, match="not audio"):
                read_audio(tmp_path / name, 16_000)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_written_audio_reads_back_from_the_home_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_audio(f"~/{name}", tone(), 48_000)
    assert np.abs(read_audio(f"~/{name}", 48_000) - tone()).max() <= 0.5 / 32768


def test_stray_files_in_an_audio_folder_are_ignored(tmp_path):
    for name in ["b.WAV", "sub/a.flac", "._b.wav", "notes.txt", ".trash/c.wav", "d.wav.part"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_audio(tmp_path) == [tmp_path / "b.WAV", tmp_path / "sub/a.flac"]


def test_linked_folders_are_read_once_and_what_is_skipped_is_listed(tmp_path):
    for name in ["in/real/a.MTS", "in/notes.txt", "disk/b.ogv", "disk/deep/c.ts", "beside.wav"]:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    links = {"in/alias": "in/real", "in/disk": "disk", "in/up": ".", "disk/deep/loop": "disk"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = find_audio(top := tmp_path / "in", skipped := [])
    assert found == [top / "disk/b.ogv", top / "disk/deep/c.ts", top / "real/a.MTS"]
    assert skipped == [top / "notes.txt"]


def test_real_recordings_are_read_at_their_published_lengths(shared):
    for folder, shortest, longest in [("CLOTHO_v2.1", 15, 30), ("esc50", 4.99, 5.01)]:
        paths = find_audio(shared / "data" / folder)[:10]
        lengths = [len(read_audio(path, 16_000)) / 16_000 for path in paths]
        assert shortest <= min(lengths) <= max(lengths) <= longest


def test_the_opus_recording_that_trips_ffmpegs_own_decoder_is_clean(shared):
    assert np.abs(read_audio(shared / "data/esc50/1-30043-A-26.opus", 48_000)).max() < 1


def test_reading_audio_does_not_import_torch():
    code = "import sys, simtl.audio; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_tags_that_are_not_utf_8_make_no_difference(tmp_path):
    path = save(tmp_path / "a.wav", tone(), "pcm_s16le")
    clean = read_audio(path, 16_000)
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", "café".encode("latin-1")))
    assert np.array_equal(read_audio(path, 16_000), clean)
