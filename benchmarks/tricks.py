"""What each speed-up in fast/ saves, by leaving it out of work that users run.

    python benchmarks/tricks.py AUDIOCAPS_TRAIN.csv

The training steps are on real captions, and the variants run in turn. `--paper` adds the paper's
size, which takes minutes.
"""

import argparse
import csv
import random
import statistics
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from simtl.decoding import DecodingConfig, beam_search
from simtl.encoders import load_audio_encoder
from simtl.fast import accelerate, convolutions, leaves
from simtl.fast.allocator import keep_freed_memory
from simtl.hardware import choose_hardware
from simtl.metrics import normalise
from simtl.model import Bart, BartConfig, SimTLNet, Vocabulary, attention, translator
from simtl.training import read_settings
from simtl.training.batches import Batch, teacher_forcing
from simtl.training.loop import make_optimiser, take_step
from simtl.training.objective import Objective, Step

ROUNDS, STEPS = 5, 3
LEFT_OUT = {
    "all": (),
    "every swap": tuple(leaves.SWAPS),
    "deferred gradients": (translator.Layer,),
    "convolution": (nn.Conv1d,),
    "attention": (attention.Attention,),
    "16-bit dropout": (nn.Dropout,),
}


def without(*kinds):
    return patch.dict(leaves.SWAPS, {k: v for k, v in leaves.SWAPS.items() if k not in kinds}, True)


def training(captions, vocabulary, experiment, *left_out, skip_padding=True):
    settings = read_settings([f"experiment={experiment}"])
    config, plan, draw = settings.model, settings.train, random.Random(0)
    model = SimTLNet(config, 768, 384, Bart(config.bart, vocabulary.size, config.dropout))
    model.decoder.start_from_scratch()
    model.add_twin()
    with without(*left_out):
        accelerate(model)
    step = Step(model, Objective(model, plan, choose_hardware("cpu")))
    step.objective.skip_padding = skip_padding
    optimiser, rows = make_optimiser(step, plan), torch.arange(plan.batch_size)
    features = [torch.randn(len(rows), config.steps, width) for width in (768, 384)]

    def work():
        for _ in range(1 if experiment == "paper" else STEPS):
            ids = [vocabulary.encode(caption) for caption in draw.sample(captions, len(rows))]
            tokens = teacher_forcing(ids, vocabulary.prompt)
            step(Batch(*features, *tokens, rows, rows[:, None] == rows, 1e-3))["loss"].backward()
            take_step(step, optimiser, plan)

    return work


def cnn14(left_out):
    with left_out:
        encoder = load_audio_encoder("cnn14", choose_hardware("cpu", "fp32"), "random")
    wave = np.random.default_rng(0).standard_normal(10 * encoder.sample_rate, np.float32)
    return lambda: encoder.encode(wave)


def search(vocabulary, *left_out):
    decoder = Bart(BartConfig(), vocabulary.size, 0).eval()
    decoder.start_from_scratch()
    with without(*left_out):
        accelerate(decoder)
    memory, config = torch.randn(8, 32, 768), DecodingConfig(min_tokens=16, max_tokens=16)

    def work():
        with torch.inference_mode(), choose_hardware("cpu").autocast():
            beam_search(decoder, memory, vocabulary, config)

    return work


def seconds(works):
    times = {name: [] for name in works}
    for _ in range(ROUNDS + 1):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def show(task, times):
    whole = times.pop("all")
    for name, slower in times.items():
        print(f"{task:20}{name:28}saves {1 - whole / slower:4.0%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("captions", type=Path)
    parser.add_argument("--paper", action="store_true")
    options = parser.parse_args()
    with options.captions.open(encoding="utf-8") as file:
        captions = [normalise(row["caption"]) for row in csv.DictReader(file)]
    vocabulary = Vocabulary.of_words(captions)
    steps = partial(training, captions, vocabulary)

    plain_allocator = {"mallopt": steps("audiocaps-labels")}
    before = seconds(plain_allocator)
    keep_freed_memory()
    show("audiocaps-labels", before | {"all": seconds(plain_allocator)["mallopt"]})
    for experiment in ("small", "audiocaps-labels"):
        works = {name: steps(experiment, *kinds) for name, kinds in LEFT_OUT.items()}
        show(experiment, seconds(works | {"no padding": steps(experiment, skip_padding=False)}))
    if options.paper:  # two models at a time, for the memory's sake
        for name in ("deferred gradients", "convolution"):
            show("paper", seconds({"all": steps("paper"), name: steps("paper", *LEFT_OUT[name])}))
    searches = {"all": search(vocabulary), "packed weights": search(vocabulary, nn.Linear)}
    show("beam search", seconds(searches))
    no_winograd = patch.object(convolutions, "WINOGRAD_OUTPUTS", ())
    show("Cnn14 in fp32", seconds({"all": cnn14(nullcontext()), "Winograd": cnn14(no_winograd)}))
