"""Starting a run on very many clips, and filling and reading the cache.

python benchmarks/pretraining.py start FOLDER --clips 40000 [--form tars] [--made-up-cache]
python benchmarks/pretraining.py fill FOLDER
python benchmarks/pretraining.py reads FOLDER    (this one runs on 0.3.0 too)

The clips are a quarter of a second of noise, each with its own caption. The encoder is one FFT, and
the model is tiny and has no text branch, so that what is timed is simtl's own work for each clip.
An empty cache takes 5 ms a clip to fill. `--made-up-cache` fills it with random entries of the
right sizes instead, in a tenth of that, and times only the start with a full cache.
"""

import argparse
import base64
import io
import os
import random
import resource
import shutil
import subprocess
import sys
import tarfile
import time
import wave
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from simtl.encoders import AudioEncoder, FeatureCache, Frames
from simtl.hardware import choose_hardware

RATE, SAMPLES, SHARD_CLIPS = 16_000, 4000, 10_000
SETTINGS = [
    *("experiment=small", "model.text_branch=false", "model.steps=4", "data.views=4"),
    *(
        "model.bart={width:32,heads:2,decoder_layers:1,ffn_width:64}",
        "device=cpu",
        "precision=fp32",
    ),
]


class Bands(AudioEncoder):
    sample_rate, width, fingerprint = RATE, 16, "benchmark-bands-1"

    def forward(self, waves, augment):
        bands = torch.fft.rfft(waves.unfold(1, 512, 512)).abs()[..., 1:].log1p()
        return augment(bands.unflatten(2, (16, 16)).mean(3))


def encoder():
    from simtl.encoders import ready_encoder

    return ready_encoder(Bands(), choose_hardware("cpu", "fp32"))


def made_up(shard, count):
    """Each clip's name, WAV file and caption."""
    rng = np.random.default_rng(shard)
    noise, words = rng.integers(-9000, 9000, (count, SAMPLES), "<i2"), rng.zipf(1.3, (count, 8))
    for number in range(count):
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            writer.writeframes(noise[number])
        caption = " ".join(f"w{word}" for word in words[number] % 5000)
        yield f"{shard}-{number}", file.getvalue(), caption


def write_shards(folder, clips, form):
    import pyarrow.parquet

    folder.mkdir(parents=True)
    for shard, first in enumerate(range(0, clips, SHARD_CLIPS)):
        samples = made_up(shard, min(SHARD_CLIPS, clips - first))
        if form == "parquet":
            rows = [
                {"audio": {"bytes": b, "path": f"{n}.wav"}, "caption": c} for n, b, c in samples
            ]
            table = pyarrow.Table.from_pylist(rows)
            pyarrow.parquet.write_table(table, folder / f"{shard}.parquet", row_group_size=100)
            continue
        with tarfile.open(folder / f"{shard}.tar", "w") as tar:
            for name, audio, caption in samples:
                for suffix, data in ("wav", audio), ("txt", caption.encode()):
                    member = tarfile.TarInfo(f"{name}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


def child(*arguments, **options):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def first_step(shards):
    """Prints this process's peak memory in GB, and ends it."""
    from simtl.training import read_settings, train
    from simtl.training.objective import Objective

    class Stop(Objective):
        def losses(self, *_, **__):
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, flush=True)
            os._exit(0)

    shutil.rmtree(out := shards.parent / "run", ignore_errors=True)
    train(read_settings([*SETTINGS, f"data.manifest={shards}", f"out={out}"]), encoder(), Stop)


def make_up_cache(shards):
    def identity(_):
        return f"{os.urandom(32).hex()} {base64.b64encode(os.urandom(102)).decode()}"

    frames = Frames(torch.randn(3, Bands.width), torch.arange(3.0))
    Bands.read, Bands.encode = lambda *_: np.zeros(1, np.float32), lambda *_: frames
    with (
        mock.patch.multiple("simtl.data.identity", stream_clip=lambda *_: None, _identify=identity),
        mock.patch("simtl.data.leaks._matches_in_turns", lambda *_: []),
    ):
        first_step(shards)


def start(folder, clips, form, made_up_cache):
    from simtl.files.pruning import disk_usage

    if not (shards := folder / f"{form}-{clips}").exists():
        write_shards(shards, clips, form)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    if made_up_cache:
        child("make-up-cache", shards).communicate()
    for cache in ["a full"] if made_up_cache else ["an empty", "a full"]:
        began = time.perf_counter()
        peak = float(child("first-step", shards).communicate()[0])
        print(f"{clips:,} clips, {cache} cache: {time.perf_counter() - began:.1f} s, {peak:.2f} GB")
    files, size = disk_usage(folder / "cache")
    print(f"the cache: {files} files, {size / 1e6:.0f} MB")


def opened(shards):
    from simtl.manifest import read_manifest

    return FeatureCache(encoder()), read_manifest(shards)


def fill_share(shards, rank, count):
    """On one core of its own. It says when it is ready, and then how long it took."""
    from simtl.training.sharing import share_of

    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    cache, clips = opened(shards)
    print(flush=True)
    began = time.perf_counter()
    cache.fill(share_of(clips, rank, count), range(1, 5))
    print(time.perf_counter() - began)


def fill(folder, clips, form):
    from simtl.encoders import NotCached, encode_audio

    def processes(count):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        return [child("fill-share", shards, "--share", rank, count) for rank in range(count)]

    if not (shards := folder / f"{form}-{clips}").exists():
        write_shards(shards, clips, form)
    one, two = (max(float(run.communicate()[0]) for run in processes(n)) for n in (1, 2))
    print(f"one process {one:.1f} s, two {two:.1f} s: {one / two:.2f}x")

    for run in (runs := processes(2)):
        run.stdout.readline()
    time.sleep(two / 2)
    for run in runs:
        run.kill()
        run.communicate()
    cache, listed = opened(shards)
    cache.fill(listed, ())
    read, kept, wrong = cache.reader(), 0, 0
    truths = encode_audio(cache.encoder, listed, [cache.seed(clip, 4) for clip in listed])
    for clip, truth in zip(listed, truths, strict=True):
        try:
            kept, wrong = kept + 1, wrong + (not torch.equal(read(clip, 4).values, truth.values))
        except NotCached:
            continue
    print(f"killed halfway: {kept:,} of {clips:,} clips were kept, {wrong} of them wrong")


def reads(folder, clips):
    """Of HTS-AT's 32 x 768 in fp32, from the system's page cache."""
    from simtl.encoders.store import FrameStore

    shutil.rmtree(folder / "cache", ignore_errors=True)
    store = FrameStore("benchmark", 768, choose_hardware("cpu", "fp32"), True)
    keys, frames = [f"{os.urandom(16).hex()}.1" for _ in range(clips)], torch.randn(32, 768)
    for key in keys:
        store.put(key, Frames(frames, torch.arange(32.0)))
    rates = []
    for _ in range(5):
        random.shuffle(keys)
        began = time.perf_counter()
        for key in keys:
            store.get(key)
        rates.append(clips / (time.perf_counter() - began))
    print(f"{np.median(rates):,.0f} clips a second")
    shutil.rmtree(folder / "cache")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", help="start, fill or reads")
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--clips", type=int, default=4000)
    parser.add_argument("--form", choices=["parquet", "tars"], default="parquet")
    parser.add_argument("--made-up-cache", action="store_true")
    parser.add_argument("--share", type=int, nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job in ("start", "fill", "reads"):  # the others are their child processes
        os.environ["SIMTL_CACHE"] = str(given.folder / "cache")
    {
        "start": lambda: start(given.folder, given.clips, given.form, given.made_up_cache),
        "fill": lambda: fill(given.folder, given.clips, given.form),
        "reads": lambda: reads(given.folder, given.clips),
        "first-step": lambda: first_step(given.folder),
        "make-up-cache": lambda: make_up_cache(given.folder),
        "fill-share": lambda: fill_share(given.folder, *given.share),
    }[given.job]()
