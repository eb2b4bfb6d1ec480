"""simtl beside the plain implementation: paper size, HTS-AT, batch 32, 16 tokens, beam 4.

    python benchmarks/speed.py [--json] [--precision auto|fp32|bf16] [--against OLD_CHECKOUT]

The frozen encoders have random weights, which cost the same as trained ones. Each job runs in a
process of its own, one after the other. Ours go through `simtl train` and `simtl.load`.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PLAIN = CHECKOUT.parent / "shared" / "baseline" / "plain.py"
BATCH, TOKENS, VIEWS, EPOCHS, RATE = 32, 16, 4, 20, 32_000
WORDS = ["a", "dog", "man", "rain", "wind", "car", "door", "loud", "falls", "then"]  # a token each
TRAINED_TOKENS = 4_600  # of BART's 50,265, AudioCaps' training captions use 4,589, Clotho's 4,264
# The matrix products that the method needs, in GFLOP: a step; a clip's TRANSLATOR, BART and
# 16 tokens of 4 beams; the part of that spent on untrained tokens; a clip's HTS-AT; a caption's T5.
STEP, DECODING, OTHER_TOKENS, HTSAT, T5 = 1180, 17.1, 4.3, 11.8, 3.7
FLOORS = {
    "train": STEP + BATCH * (VIEWS * HTSAT + T5) / EPOCHS,
    "train_cached": STEP,
    "caption_32": HTSAT + DECODING,
    "caption_1": HTSAT + DECODING,
    "decode_cached": DECODING,
    "decode_few_tokens": DECODING - OTHER_TOKENS,
}


def seconds(work, repeats=0):
    """One call's time or, with `repeats`, the median after a warm-up, as the baseline has it."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[bool(repeats) :])


def noise(clips):
    import numpy as np

    return list(0.1 * np.random.default_rng(0).standard_normal((clips, 10 * RATE), np.float32))


def prepare(folder, hardware, repeats):
    """Write the data and fill the caches. AudioCaps, with one caption a clip, is the worst case."""
    import torch
    from transformers import AutoTokenizer, T5Config, T5EncoderModel

    from simtl.audio import write_audio
    from simtl.encoders import FeatureCache, TextCache, load_audio_encoder, load_text_encoder
    from simtl.manifest import Clip, write_manifest

    T5EncoderModel(T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12)).save_pretrained(
        folder / "t5"
    )
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder / "t5")
    draw, clips = random.Random(0), []
    for number, wave in enumerate(noise(BATCH + 2)):
        write_audio(path := folder / f"{number}.wav", wave, RATE)
        captions = tuple(" ".join(draw.choices(WORDS, k=TOKENS - 1)) for _ in range(repeats + 2))
        clips.append(Clip(path, captions, split="train" if number < BATCH else "val"))
    write_manifest(clips, folder / "clips.csv")

    audio = FeatureCache(load_audio_encoder("htsat", hardware, "random"))
    text = TextCache(load_text_encoder(str(folder / "t5"), hardware))
    captions = [caption for clip in clips[:BATCH] for caption in clip.captions]
    audio_seconds = seconds(
        lambda: audio.fill([c.path for c in clips[:BATCH]], range(1, VIEWS + 1))
    )
    text_seconds = seconds(lambda: text.fill(captions)) * BATCH / len(captions)
    square = torch.randn(2048, 2048, dtype=hardware.dtype, device=hardware.device)
    peak = 2 * 2048**3 / 1e9 / seconds(lambda: (square @ square)[0, 0].item(), 5)
    return {"extraction": (audio_seconds + text_seconds) / EPOCHS, "gflops": peak}


def train(folder, hardware, repeats):
    from simtl import training
    from simtl.training import read_settings

    overrides = [
        *(f"data.manifest={folder}/clips.csv", f"out={folder}/run", f"text_encoder={folder}/t5"),
        *(
            f"precision={hardware.precision}",
            f"device={hardware.device.type}",
            "encoder_weights=random",
        ),
        *(f"decoding.min_tokens={TOKENS}", f"decoding.max_tokens={TOKENS}"),
        *("train.epochs=1", "train.validations_per_epoch=1"),
    ]
    training.train(read_settings(overrides))
    with (folder / "run" / "logs" / "metrics.csv").open() as file:
        times = [float(row["time"]) for row in csv.DictReader(file) if row["loss"]]
    return {"train_cached": statistics.median([b - a for a, b in pairwise(times)][1:])}


def caption(folder, hardware, repeats):
    import simtl

    # As if the model had been trained on a whole dataset, not on ten words.
    path, waves = folder / "run" / "model" / "config.json", noise(BATCH)
    config = json.loads(path.read_text())
    config["vocabulary"]["trained"] = list(range(TRAINED_TOKENS))
    path.write_text(json.dumps(config))
    captioner = simtl.load(path.parent, device=hardware.device.type, precision=hardware.precision)
    few_tokens = replace(captioner.config.decoding, trained_tokens_only=True)
    abridged = simtl.Captioner(captioner.checkpoint, captioner.encoder, few_tokens)
    frames = [captioner.encoder.encode(wave) for wave in waves]
    return {
        "caption_32": seconds(lambda: captioner.caption(waves, RATE), repeats) / BATCH,
        "caption_1": seconds(lambda: captioner.caption(waves[0], RATE), 2 * repeats),
        "decode_cached": seconds(lambda: captioner.generator.generate(frames), repeats) / BATCH,
        "decode_few_tokens": seconds(lambda: abridged.generator.generate(frames), repeats) / BATCH,
    }


def caption_int8(folder, hardware, repeats):
    import simtl

    captioner, waves = simtl.load(folder / "run" / "model", precision="int8"), noise(BATCH)
    return {
        "caption_32_int8": seconds(lambda: captioner.caption(waves, RATE), repeats) / BATCH,
        "caption_1_int8": seconds(lambda: captioner.caption(waves[0], RATE), 2 * repeats),
    }


def finished(*command, **environment):
    """What a Python process printed, and its peak memory in GB."""
    command = [sys.executable, *map(str, command)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return printed, usage.ru_maxrss * 1024 / 1e9


def measured(*command, **environment):
    printed, memory = finished(*command, **environment)
    return json.loads(printed.splitlines()[-1]), memory


def run_jobs(checkout, jobs, options):
    """Each row's seconds and each job's peak memory, by that checkout's copy of this script."""
    times, memory = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for job in jobs:
            command = [checkout / "benchmarks" / "speed.py", "--job", job, "--folder", folder]
            command += ["--precision", options.precision, "--repeats", options.repeats]
            environment = {"SIMTL_CACHE": f"{folder}/cache", "PYTHONPATH": str(checkout)}
            result, memory[job] = measured(*command, **environment)
            times |= result
    return times | {"train": times["train_cached"] + times["extraction"]}, memory


def run_plain(repeats):
    def plain(job, batch, repeats):
        return measured(PLAIN, job, "--batch", batch, "--repeats", repeats)

    (steps, training), (many, captioning) = (plain(j, BATCH, repeats) for j in ("train", "caption"))
    one = plain("caption", 1, 2 * repeats)[0]
    times = {"train": steps["step_s"], "train_cached": steps["step_with_cached_features_s"]}
    for suffix in ("", "_int8"):
        times |= {f"caption_32{suffix}": many["clip_s"], f"caption_1{suffix}": one["clip_s"]}
    times |= dict.fromkeys(
        ["decode_cached", "decode_few_tokens"], many["clip_with_cached_features_s"]
    )
    return times, {"train": training, "caption": captioning}


def compare(options):
    ours, memory = run_jobs(CHECKOUT, JOBS, options)
    sides = {"simtl": (ours, memory)}
    if options.against:
        sides["against"] = run_jobs(options.against.resolve(), [*JOBS][:3], options)
    plain, _ = sides["plain"] = run_plain(options.repeats)
    return {
        "ratios": {work: plain[work] / ours[work] for work in plain},
        **{f"{s}_s": {w: times[w] for w in plain if w in times} for s, (times, _) in sides.items()},
        "floor_s": {work: gflop / ours["gflops"] for work, gflop in FLOORS.items()},
        "gflops": ours["gflops"],
        "peak_gb": {
            job: {side: peaks[job] for side, (_, peaks) in sides.items()}
            for job in ("train", "caption")
        },
    }


def show(result):
    sides = [side for side in ("plain", "against", "simtl", "floor") if f"{side}_s" in result]

    def row(name, values):
        return name.ljust(19) + "".join(f"{v:9.3f}" if v else " " * 9 for v in values)

    print("seconds".ljust(19) + "".join(f"{side:>9}" for side in [*sides, "ratio"]))
    for work, ratio in result["ratios"].items():
        print(row(work, [result[f"{side}_s"].get(work) for side in sides]) + f"{ratio:8.1f}x")
    for work, peak in result["peak_gb"].items():
        print(row(f"{work}, GB", map(peak.get, sides)))
    print(f"The floor is the work's matrix products at this run's {result['gflops']:.0f} GFLOP/s.")


JOBS = {job.__name__: job for job in (prepare, train, caption, caption_int8)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--precision", default="auto", help="ours; the baseline is always fp32")
    parser.add_argument("--against", type=Path, help="another checkout of simtl, to time in turn")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        from simtl.fast.allocator import keep_freed_memory
        from simtl.hardware import choose_hardware

        keep_freed_memory()  # as the commands do
        hardware = choose_hardware("cpu", options.precision)
        print(json.dumps(JOBS[options.job](options.folder, hardware, options.repeats)))
    elif options.json:
        print(json.dumps(compare(options), indent=2))
    else:
        show(compare(options))
