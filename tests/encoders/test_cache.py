import io
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest import mock

import pytest
import torch

from simtl import SimtlError
from simtl.audio import read_audio, write_audio
from simtl.encoders import FeatureCache, NotCached, encode_audio, load_audio_encoder
from tests import caches
from tests.encoders.standins import noise


@pytest.fixture
def clips(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMTL_CACHE", str(tmp_path / "cache"))
    paths = [tmp_path / f"{index}.wav" for index in range(3)]
    for index, path in enumerate(paths):
        write_audio(path, noise(0.4 + index / 10, 22_050), 22_050)
    return paths


@pytest.fixture
def cache(clips, encoder_named):
    encoder = encoder_named("whisper-tiny")
    with (
        mock.patch.object(encoder, "read", wraps=encoder.read),
        mock.patch.object(encoder, "encode", wraps=encoder.encode),
    ):
        yield FeatureCache(encoder)


def entries(cache):
    return caches.entries(cache.store.disk.folder)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_clip_is_the_same_through_the_cache_from_its_file_and_as_an_array(
    clips, encoder_named, precision
):
    encoder, clip = encoder_named("whisper-tiny", precision), clips[0]
    cache = FeatureCache(encoder)
    assert cache.fill([clip], (0, 1, 2)) == {}
    for view in range(3):
        seeds = [cache.seed(clip, view)] * 2
        for direct in encode_audio(encoder, [clip, read_audio(clip, 16_000)], seeds):
            assert torch.equal(direct.values, cache.get(clip, view).values)
            assert torch.equal(direct.times, cache.get(clip, view).times)
    assert len({cache.get(clip, view).values.sum().item() for view in range(3)}) == 3


def test_a_clip_is_decoded_once_for_all_views_and_never_again(cache, clips):
    cache.fill(clips, (0, 1, 2))
    copy = shutil.copy(clips[0], clips[0].with_name("renamed.wav"))
    FeatureCache(cache.encoder).fill([*clips, copy], (0, 1, 2))
    cache.get(copy, 2)
    assert (cache.encoder.read.call_count, cache.encoder.encode.call_count) == (3, 9)


def test_a_stopped_run_continues_where_it_was(cache, clips):
    cache.encoder.encode.side_effect = [mock.DEFAULT] * 4 + [KeyboardInterrupt]
    with pytest.raises(KeyboardInterrupt), mock.patch("torch.get_num_threads", lambda: 1):
        cache.fill(clips, (0, 1))
    cache.encoder.encode.reset_mock(side_effect=True)
    cache.fill(clips, (0, 1))
    assert (cache.encoder.encode.call_count, entries(cache)) == (2, 6)


def test_other_audio_weights_or_precision_never_meet_an_old_entry(cache, clips, encoder_named, cpu):
    seen = [cache.get(clips[0])]
    for encoder in (
        encoder_named("whisper-tiny", "bf16"),
        load_audio_encoder("whisper-tiny", cpu, "random"),
    ):
        seen.append(FeatureCache(encoder).get(clips[0]))
    write_audio(clips[0], noise(0.4, 22_050)[::-1], 22_050)
    seen.append(cache.get(clips[0]))
    assert len({frames.values.norm().item() for frames in seen}) == 4


def test_a_damaged_entry_is_computed_again(cache, clips):
    truth = cache.get(clips[0]).values
    [pack] = cache.store.disk.folder.glob("*.pack")
    pack.write_bytes(bytes(pack.stat().st_size))
    for _ in range(2):
        assert torch.equal(cache.get(clips[0]).values, truth)
        caches.new_process()
    assert cache.encoder.encode.call_count == 2


def test_bad_files_are_listed_and_never_shift_the_good_ones(cache, clips, tmp_path):
    bad = [tmp_path / name for name in ("gone.wav", "text.wav", "same text.wav")]
    for path in bad[1:]:
        path.write_text("not audio")
    paths = [bad[0], clips[0], bad[1], bad[2], clips[1]]
    faults = cache.fill(paths)
    assert list(faults) == bad
    for path, result in zip(paths, encode_audio(cache.encoder, paths), strict=True):
        if path in bad:
            assert path.name in str(result) and path.name in str(faults[path])
        else:
            assert torch.equal(result.values, cache.get(path).values)
    with pytest.raises(SimtlError, match=r"gone.wav"):
        cache.get(bad[0])


@pytest.mark.parametrize(("room", "passes"), [(1 << 20, 3), (1, 5)])
def test_a_full_disk_stops_nothing_and_leaves_no_half_entry(cache, clips, capsys, room, passes):
    class HalfWritten(io.FileIO):
        def write(self, data):
            return super().write(data[:4])

    cache.store.room = room
    with (
        mock.patch("simtl.files.store.FileIO", HalfWritten),
        mock.patch("torch.get_num_threads", lambda: 1),
    ):
        assert cache.fill(clips) == {}
        got = [cache.get(clip) for clip in [*clips, *clips[1:]]]
    assert entries(cache) == 0 and cache.encoder.encode.call_count == passes
    assert capsys.readouterr().err.count("SIMTL_CACHE") == (room == 1)
    for frames, direct in zip(got, encode_audio(cache.encoder, clips), strict=False):
        assert torch.equal(frames.values, direct.values)


def test_views_filled_in_batches_are_those_of_one_at_a_time(clips, encoder_named):
    encoder = encoder_named("whisper-tiny")
    cache = FeatureCache(encoder)
    with mock.patch.object(encoder, "batch_samples", 30_000):
        cache.fill(clips, (0, 1, 2))
    assert entries(cache) == 9
    for clip, view in product(clips, range(3)):
        [direct] = encode_audio(encoder, [clip], [cache.seed(clip, view)])
        torch.testing.assert_close(cache.get(clip, view).values, direct.values, atol=1e-3, rtol=0)


def test_a_workers_reader_needs_neither_the_network_nor_the_audio(cache, clips):
    cache.fill(clips[:2], (1,))
    truth, sent = cache.get(clips[0], 1), pickle.dumps(cache.reader())
    clips[0].unlink()
    read = pickle.loads(sent)
    assert len(sent) < 10_000
    assert torch.equal(read(clips[0], 1).values, truth.values)
    assert torch.equal(cache.get(clips[0], 1).values, truth.values)
    for clip, view in (clips[1], 2), (clips[2], 1):
        with pytest.raises(NotCached):
            read(clip, view)


def test_a_file_that_changed_since_the_fill_never_enters_under_its_old_digest(cache, clips):
    old = clips[0].read_bytes()
    cache.fill(clips[:1], (1,))
    clips[0].write_bytes(clips[2].read_bytes())
    assert len(cache.get(clips[0]).times) == 6
    clips[1].write_bytes(old)
    assert len(cache.get(clips[1]).times) == 4


def test_threads_and_other_runs_share_one_cache(cache, clips):
    code = """if True:
        import sys, pathlib, simtl.encoders as e, simtl.hardware as h
        hardware = h.choose_hardware("cpu", "fp32")
        cache = e.FeatureCache(e.load_audio_encoder("whisper-tiny", hardware))
        print(flush=True)
        sys.exit(len(cache.fill([*map(pathlib.Path, sys.argv[1:])], range(4))))
    """
    wanted = [(clip, view) for clip in clips for view in range(4)]
    with (
        subprocess.Popen([sys.executable, "-c", code, *clips], stdout=subprocess.PIPE) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        other.stdout.readline()
        got = list(pool.map(lambda pair: cache.get(*pair), wanted))
    assert other.returncode == 0 and entries(cache) >= 12
    for frames, (clip, view) in zip(got, wanted, strict=True):
        [direct] = encode_audio(cache.encoder, [clip], [cache.seed(clip, view)])
        torch.testing.assert_close(frames.values, direct.values, atol=1e-4, rtol=0)
