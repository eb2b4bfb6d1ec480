import io
import tarfile

import numpy as np
import pytest

from simtl import SimtlError
from simtl.audio import read_audio, stream_audio, write_audio
from tests.recordings import ffmpeg

RATE = 48_000


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """12 s that never repeat, with clicks that make codecs change their block size."""
    times = np.arange(12 * RATE) / RATE
    samples = 0.3 * np.sin(2 * np.pi * (200 + 150 * times) * times)
    samples[:: RATE // 3] = 0.9
    write_audio(path := tmp_path_factory.mktemp("sweep") / "sweep.wav", samples, RATE)
    return path


class Counted(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        self.bytes_read += len(data := super().read(size))
        return data


SUFFIXES = "wav aiff caf w64 flac wv mp3 m4a opus ogg webm aac ts wma ac3"


@pytest.mark.parametrize("name", [*(f"a.{x}" for x in SUFFIXES.split()), "aac.mkv", "flac.mkv"])
def test_a_stretch_is_the_very_samples_at_its_place_in_the_whole(tmp_path, sweep, name):
    codec = [] if name.startswith("a.") else ["-c:a", name.split(".")[0]]
    plain = ["-aac_pns", 0] * ("aac" in name or "m4a" in name)  # no bands of random noise
    ffmpeg("-i", sweep, *codec, *plain, path := tmp_path / name)
    whole = read_audio(path, RATE)
    for start, end in [(0, 1.5), (0.7321, 3), (4.5678, 6.01), (7.013, 7.2), (9.999, None)]:
        expected = whole[round(start * RATE) : end and round(end * RATE)]
        stretch = read_audio(path, RATE, start=start, end=end)
        assert len(stretch) == len(expected)
        assert (stretch - expected).std() < 2e-3  # one sample's shift leaves ten times that


def test_a_stretch_equals_the_same_stretch_saved_as_a_file(tmp_path, sweep):
    write_audio(cut := tmp_path / "cut.wav", read_audio(sweep, RATE)[5 * RATE : 8 * RATE], RATE)
    assert np.array_equal(read_audio(sweep, 16_000, start=5, end=8), read_audio(cut, 16_000))


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_stretch_of_a_long_file_reads_little_of_it_and_has_its_own_limit(tmp_path, name):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 8000 * 900)
    write_audio(tmp_path / name, noise, 8000)
    file = Counted((tmp_path / name).read_bytes())
    stretch = np.concatenate(list(stream_audio(file, 8000, longest=2, start=800, end=802)))
    assert np.abs(stretch - noise[8000 * 800 : 8000 * 802]).max() < 1e-4
    assert file.bytes_read < len(file.getvalue()) / 5
    for end in (803, None):
        with pytest.raises(SimtlError, match="longer than"):
            next(stream_audio(file, 8000, longest=2, start=800, end=end))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.opus", "a.m4a", "a.mp3", "a.ts"])
def test_a_stretch_outside_the_file_is_refused(tmp_path, sweep, name):
    ffmpeg("-i", sweep, path := tmp_path / name)
    for start, end in [(11, 13), (12.5, None), (5000, 8000)]:
        with pytest.raises(SimtlError, match=f"{name} from {start} s.*outside.*ends at 12.0"):
            read_audio(path, 16_000, start=start, end=end)
    assert len(read_audio(path, 16_000, start=11, end=12.1)) == pytest.approx(16_000, abs=800)


@pytest.mark.parametrize(("start", "end"), [(-1, 2), (3, 3), (3, 2), (np.nan, 2), (1, np.nan)])
def test_times_that_are_no_stretch_are_refused(sweep, start, end):
    with pytest.raises(SimtlError, match="no stretch"):
        read_audio(sweep, 16_000, start=start, end=end)


def test_a_stretch_of_a_video_is_on_the_pictures_clock(tmp_path, sweep):
    picture = ["-f", "lavfi", "-i", "testsrc=size=32x32:rate=5:duration=15"]
    ffmpeg(*picture, "-itsoffset", 3, "-i", sweep, "-c:a", "flac", path := tmp_path / "a.mkv")
    played = np.concatenate([np.zeros(3 * RATE), read_audio(sweep, RATE)])
    for start, end in [(0, 1), (2.5, 4), (9, 10)]:
        expected = played[round(start * RATE) : end * RATE]
        assert np.array_equal(read_audio(path, RATE, start=start, end=end), expected)


def test_the_part_of_a_cut_file_that_arrived_can_be_read(tmp_path, sweep):
    (path := tmp_path / "a.wav").write_bytes(sweep.read_bytes()[: 2 * RATE * 6])
    assert len(read_audio(path, RATE, start=3, end=5)) == 2 * RATE
    with pytest.raises(SimtlError, match="cut short"):
        read_audio(path, RATE, start=5, end=7)


@pytest.mark.parametrize("name", ["a.wav", "a.m4a", "a.opus", "a.mp3", "a.ts"])
def test_a_member_of_an_archive_is_read_like_its_file(tmp_path, sweep, name):
    ffmpeg("-i", sweep, path := tmp_path / name)
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(path, name)
    with tarfile.open(tmp_path / "all.tar") as archive:
        member = archive.extractfile(name)
        for times in ({}, {"start": 6, "end": 7}):
            samples = read_audio(member, 16_000, **times)
            assert np.array_equal(samples, read_audio(path, 16_000, **times))


def test_a_file_objects_name_is_in_its_errors(sweep):
    for content, cause in [(b"", "empty"), (sweep.read_bytes()[:9000], "cut"), (b"no" * 99, "not")]:
        file = io.BytesIO(content)
        file.name = "all.tar/a.wav"
        with pytest.raises(SimtlError, match=f"^all.tar/a.wav is {cause}"):
            read_audio(file, 16_000)
