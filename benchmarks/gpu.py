"""Speed at the paper's size beside the plain model: batch 32, 16 tokens, beam 4.

    python benchmarks/gpu.py [--device cuda|cpu]

The plain model is simtl's own with nothing swapped, in fp32 with TF32. Weights are random, which
costs the same as trained ones, so nothing is downloaded.
"""

import argparse
import statistics
import time

import numpy as np
import torch

from simtl.decoding import DecodingConfig, beam_search
from simtl.encoders import load_audio_encoder
from simtl.errors import SimtlError
from simtl.fast import accelerate
from simtl.fast.graphs import Compiled
from simtl.hardware import choose_hardware
from simtl.model import Bart, ModelConfig, SimTLNet, Vocabulary
from simtl.training.batches import Batch, teacher_forcing
from simtl.training.loop import make_optimiser, take_step
from simtl.training.objective import Objective, Step
from simtl.training.processes import running
from simtl.training.settings import TrainSettings

BATCH, TOKENS, STEPS, WIDTH = 32, 16, 32, 768
WORDS = Vocabulary.of_words([" ".join(map(str, range(50_261)))])  # as many tokens as BART has


def milliseconds(work, repeats=5):
    """`work` must wait for its result."""
    times = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])


def paper_model(hardware, fast):
    config = ModelConfig()
    with hardware.device:
        model = SimTLNet(config, WIDTH, WIDTH, Bart(config.bart, WORDS.size, config.dropout))
        model.decoder.start_from_scratch()
    model.add_twin()
    return accelerate(model) if fast else model


def training(hardware, fast, compiled=False):
    model, settings = paper_model(hardware, fast), TrainSettings(compile=compiled)
    tokens = teacher_forcing(torch.randint(4, WORDS.size, (BATCH, TOKENS)).tolist(), WORDS.prompt)
    features, rows = torch.randn(2, BATCH, STEPS, WIDTH), torch.arange(BATCH)
    batch = Batch(*features, *tokens, rows, rows[:, None] == rows, 1 / (BATCH * TOKENS))
    batch, network = batch.to(hardware.device), model
    if compiled:
        sample = batch.audio, batch.tokens, batch.text
        network = Compiled(model, hardware, sample, *batch.tokens.shape)
    step = Step(model, Objective(network, settings, hardware))
    optimiser = make_optimiser(step, settings)

    def work():
        step(batch)["loss"].backward()
        assert take_step(step, optimiser, settings).isfinite()

    return milliseconds(work, 20 if compiled else 5)


@torch.inference_mode()
def decode(hardware, fast):
    model = paper_model(hardware, fast).eval()
    audio = torch.randn(BATCH, STEPS, WIDTH, device=hardware.device)
    config = DecodingConfig(min_tokens=TOKENS, max_tokens=TOKENS)
    with hardware.autocast():
        return milliseconds(
            lambda: beam_search(model.decoder, model.encode_audio(audio)[0], WORDS, config)
        )


def encode(hardware, fast):
    encoder = load_audio_encoder("htsat", hardware, "random", accelerate=fast)
    shape = BATCH, 10 * encoder.sample_rate
    clips = list(0.1 * np.random.default_rng(0).standard_normal(shape, np.float32))
    batches = [clips] if fast else [[clip] for clip in clips]
    return milliseconds(lambda: [encoder.encode_batch(b, [None] * len(b)) for b in batches], 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    try:
        plain, ours = choose_hardware(device, "fp32"), choose_hardware(device)
    except SimtlError as error:
        parser.exit(1, f"error: {error}\n")
    print(f"{ours}, torch {torch.__version__}")
    print(f"{'milliseconds':42}{'plain':>8}{'simtl':>8}{'ratio':>8}")
    with running():
        plain_step = training(plain, False)
        rows = {
            "training step": lambda: (plain_step, training(ours, True)),
            "training step, train.compile=true": lambda: (plain_step, training(ours, True, True)),
            "features to captions, 32 clips": lambda: (decode(plain, False), decode(ours, True)),
            "HTS-AT, 32 clips (plain: one at a time)": lambda: (
                encode(plain, False),
                encode(ours, True),
            ),
        }
        for name, measure in rows.items():
            before, after = measure()
            print(f"{name:42}{before:8.1f}{after:8.1f}{before / after:7.1f}x", flush=True)
