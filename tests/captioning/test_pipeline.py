import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice

import pytest
import torch

from simtl import SimtlError
from simtl.audio import write_audio
from simtl.captioning import inference
from simtl.captioning.generator import Generator
from simtl.encoders import FeatureCache, pipeline
from simtl.encoders.pipeline import Workers
from tests import toy
from tests.recordings import recording


@pytest.fixture
def cores(monkeypatch):
    """`cores(threads, usable)` sets what torch and the machine offer."""

    def offer(threads, usable):
        torch.set_num_threads(threads)
        monkeypatch.setattr("simtl.hardware.usable_cores", lambda: usable)

    before = torch.get_num_threads()
    yield offer
    torch.set_num_threads(before)


def test_tasks_run_at_once_on_one_thread_each_and_the_hosts_threads_stay(cores):
    cores(3, 3)
    together = threading.Barrier(3, timeout=20)

    def task(number):
        together.wait()
        return number, torch.get_num_threads()

    assert list(Workers().map(task, range(6))) == [(number, 1) for number in range(6)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3


@pytest.mark.parametrize(
    ("threads", "usable", "items", "each"),
    [(4, 4, 1, 4), (4, 4, 2, 2), (4, 2, 1, 2), (4, 2, 9, 1), (1, 4, 9, 1), (32, 32, 99, 4)],
)
def test_the_usable_cores_are_shared_among_the_tasks(cores, threads, usable, items, each):
    cores(threads, usable)
    assert set(Workers().map(lambda _: torch.get_num_threads(), range(items))) == {each}


def test_a_job_reads_little_ahead_and_its_long_tasks_end_with_it(cores):
    cores(2, 2)
    job, numbers = Workers(), count()
    results = job.map(lambda n: sum(job.until_stopped(count())) if n else "first", numbers)
    assert list(islice(results, 1)) == ["first"]
    results.close()
    assert next(numbers) <= 2 * pipeline.TASKS_AHEAD
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("simtl")]


@pytest.mark.parametrize("batch_samples", [0, 5 * toy.RATE], ids=["alone", "as on a GPU"])
def test_results_do_not_depend_on_the_number_of_workers(
    captioner, cores, monkeypatch, batch_samples
):
    def results():
        captions = [str(each) for each in captioner.caption_each(clips, toy.RATE)]
        cues = captioner.timeline(recording(), toy.RATE)
        return captions, [(cue.start, cue.end, cue.text) for cue in cues]

    clips = [toy.sound(kind, seed) for seed in range(3) for kind in toy.CAPTIONS]
    clips[4:4] = ["gone.wav", 0 * clips[0]]
    monkeypatch.setattr(captioner.generator, "batch_size", 2)
    cores(1, 1)
    expected = results()
    cores(2, 2)
    monkeypatch.setattr(captioner.encoder, "batch_samples", batch_samples)
    assert results() == expected


@pytest.mark.parametrize("kind", ["streamed", "silent", "missing"])
def test_with_a_gpus_batch_results_come_long_before_the_last_clip(captioner, monkeypatch, kind):
    monkeypatch.setattr(captioner.encoder, "batch_samples", 320 * toy.RATE)
    monkeypatch.setattr(inference, "STREAMED_FROM_SECONDS", 0.1)
    sound = toy.sound("low", seconds=0.2)
    clip, taken = {"streamed": sound, "silent": 0 * sound, "missing": "gone.wav"}[kind], count()
    next(captioner.caption_each((clip for _ in islice(taken, 2000)), toy.RATE))
    assert next(taken) < 400


def test_the_cache_is_filled_on_every_core(captioner, cores, monkeypatch, tmp_path):
    def encode(*args):
        together.wait()
        return original(*args)

    cores(2, 2)
    together, original = threading.Barrier(2, timeout=20), captioner.encoder.encode
    monkeypatch.setattr(captioner.encoder, "encode", encode)
    paths = [tmp_path / f"{number}.wav" for number in range(4)]
    for number, path in enumerate(paths):
        write_audio(path, toy.sound("low", 70 + number), toy.RATE)
    cache = FeatureCache(captioner.encoder)
    assert cache.fill(paths) == {}
    assert [len(cache.reader()(path, 0).times) for path in paths] == [10] * 4


def test_a_full_gpu_gets_fewer_clips_at_once_and_then_advice_that_helps(captioner, monkeypatch):
    def generate(clips, vocabulary):
        if len(clips) > room:
            raise torch.OutOfMemoryError
        return original(clips, vocabulary)

    sounds, generator = [toy.sound(kind) for kind in toy.CAPTIONS], captioner.generator
    expected, original, room = captioner.caption(sounds, toy.RATE), generator._generate, 1
    monkeypatch.setattr(generator, "_generate", generate)
    monkeypatch.setattr(generator, "batch_size", generator.batch_size)
    assert list(map(str, captioner.caption(sounds, toy.RATE))) == list(map(str, expected))
    room = 0
    with pytest.raises(SimtlError, match=r"lower decoding\.beams"):
        captioner.caption(sounds, toy.RATE)


@pytest.mark.parametrize(("width", "layers", "clips"), [(768, 6, 32), (768, 12, 16), (1536, 48, 2)])
def test_a_batch_is_sized_by_the_real_decoder(captioner, width, layers, clips):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = copy.deepcopy(captioner.checkpoint.model)  # whose `bart.width` is 32
    with torch.device("meta"):
        gpt2 = GPT2LMHeadModel(GPT2Config(n_embd=width, n_layer=layers))
    model.decoder = torch.nn.Identity()
    vars(model.decoder)["language_model"] = gpt2
    checkpoint = replace(captioner.checkpoint, model=model)
    decoding = replace(checkpoint.config.decoding, beams=4, samples=0, trained_tokens_only=False)
    assert Generator([checkpoint], captioner.encoder.hardware, decoding, False).batch_size == clips
