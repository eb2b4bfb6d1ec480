import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
import torch

from simtl.captioning import workers
from simtl.captioning.workers import Workers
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
    assert next(numbers) <= 2 * workers.TASKS_AHEAD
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
