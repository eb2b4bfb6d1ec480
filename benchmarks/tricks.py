"""What each speed-up in fast/ saves, by leaving it out of work that users run.

    python benchmarks/tricks.py AUDIOCAPS_TRAIN.csv

The training step is that of `experiment=small`, on real captions. Variants run in turn.
"""

import csv
import random
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from simtl.checkpoint.pretrained import load_bart
from simtl.decoding import DecodingConfig, beam_search
from simtl.encoders import load_audio_encoder
from simtl.fast import accelerate, convolutions, swaps
from simtl.fast.allocator import keep_freed_memory
from simtl.hardware import choose_hardware
from simtl.metrics import normalise
from simtl.model import (
    Bart,
    BartConfig,
    SimTLNet,
    Vocabulary,
    attention,
    bart,
    caption_loss,
    translator,
)
from simtl.training import read_settings
from simtl.training.batches import Batch, teacher_forcing
from simtl.training.objective import Objective
from simtl.training.optimiser import make_optimiser, take_step

ROUNDS, STEPS = 5, 3


def without(kind):
    return patch.dict(swaps.SWAPS, {k: v for k, v in swaps.SWAPS.items() if k is not kind}, True)


def training(captions, vocabulary, experiment, left_out):
    settings = read_settings([f"experiment={experiment}"])
    config, plan, draw = settings.model, settings.train, random.Random(0)
    model = SimTLNet(config, 768, 384, Bart(config.bart, vocabulary.size, config.dropout))
    model.decoder.start_from_scratch()
    model.add_twin()
    with left_out:
        accelerate(model)
    objective, optimiser = (
        Objective(model, plan, choose_hardware("cpu")),
        make_optimiser(model, plan),
    )
    rows = torch.arange(plan.batch_size)
    features = [torch.randn(len(rows), config.steps, width) for width in (768, 384)]

    def work():
        for _ in range(STEPS):
            ids = [vocabulary.encode(caption) for caption in draw.sample(captions, len(rows))]
            tokens = teacher_forcing(ids, vocabulary.prompt)
            with left_out:
                losses = objective(Batch(*features, *tokens, rows, rows[:, None] == rows, 1e-3))
            losses["loss"].backward()
            take_step(model, optimiser, plan)

    return work


def cnn14(left_out):
    with left_out:
        encoder = load_audio_encoder("cnn14", choose_hardware("cpu", "fp32"), "random")
    wave = np.random.default_rng(0).standard_normal(10 * encoder.sample_rate, np.float32)
    return lambda: encoder.encode(wave)


def search(decoder, vocabulary, left_out):
    memory, config = torch.randn(32, 32, 768), DecodingConfig(min_tokens=16, max_tokens=16)

    def work():
        with left_out:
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
    with Path(sys.argv[1]).open(encoding="utf-8") as file:
        captions = [normalise(row["caption"]) for row in csv.DictReader(file)]
    vocabulary = Vocabulary.of_words(captions)
    variants = {
        "all": nullcontext(),
        "every swap": patch.dict(swaps.SWAPS, {}, True),
        "deferred gradients": without(translator.Layer),
        "folded convolution": without(translator.ConvLinear),
        "twins in one pass": without(SimTLNet),
        "unpadded decoder": without(bart.Bart),
        "attention": without(attention.Attention),
        "16-bit dropout": without(nn.Dropout),
        "lean cross-entropy": patch("simtl.training.objective.fast_caption_loss", caption_loss),
    }
    plain_allocator = {"mallopt": training(captions, vocabulary, "audiocaps-labels", nullcontext())}
    before = seconds(plain_allocator)
    keep_freed_memory()
    show("audiocaps-labels", before | {"all": seconds(plain_allocator)["mallopt"]})
    for experiment in ("small", "audiocaps-labels"):
        works = {n: training(captions, vocabulary, experiment, v) for n, v in variants.items()}
        show(experiment, seconds(works))
    decoder, tokens = load_bart("facebook/bart-base", BartConfig())
    accelerate(decoder.eval(), int8=True)
    variants = {"all": nullcontext(), "top_k": patch("simtl.decoding.beam.top_k", torch.topk)}
    show("int8 beam search", seconds({n: search(decoder, tokens, v) for n, v in variants.items()}))
    no_winograd = patch.object(convolutions, "WINOGRAD_OUTPUTS", ())
    show("Cnn14 in fp32", seconds({"all": cnn14(nullcontext()), "Winograd": cnn14(no_winograd)}))
