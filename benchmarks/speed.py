"""simtl beside the plain implementation: paper size, batch 32, 16 tokens, beam 4.

    python benchmarks/speed.py [--json] [--precision auto|fp32|bf16] [--only train_cached,...]

Both sides have random weights, which cost the same as trained ones. Each side does each job in a
process of its own, one after the other.
"""

from pathlib import Path

import torch

PLAIN = Path(__file__).resolve().parents[2] / "shared" / "baseline" / "plain.py"
BATCH, STEPS, WIDTH, TOKENS, VOCABULARY = 32, 32, 768, 16, 50_265


def paper_size_model():
    from simtl.model import ModelConfig, SimTLNet

    model = SimTLNet(ModelConfig(), WIDTH, WIDTH, VOCABULARY)
    model.bart.start_from_scratch()
    return model


def our_training_step(hardware):
    from simtl.training.batches import Batch
    from simtl.training.learner import Learner
    from simtl.training.memory import keep_freed_memory
    from simtl.training.settings import TrainSettings

    keep_freed_memory()
    learner = Learner(paper_size_model(), [2, 0], TrainSettings(), hardware.dtype)
    optimiser = learner.optimiser()
    tokens, rows = torch.randint(4, 30_000, (BATCH, TOKENS)), torch.arange(BATCH)
    features = torch.randn(2, BATCH, STEPS, WIDTH)
    batch = Batch(*features, tokens, rows, rows[:, None] == rows, tokens.numel())

    def step():
        optimiser.zero_grad()
        learner(batch)["loss"].backward()
        learner.clip(optimiser)
        optimiser.step()

    return step


def our_decoding(hardware, clips=BATCH):
    from simtl.checkpoint import DecodingConfig, Vocabulary
    from simtl.decoding import beam_search
    from simtl.model import Inference

    model, run, audio = (
        paper_size_model(),
        Inference(hardware.dtype),
        torch.randn(clips, STEPS, WIDTH),
    )
    config = DecodingConfig(min_tokens=TOKENS, max_tokens=TOKENS)
    return lambda: beam_search(model, audio, Vocabulary.of_words([]), config, run)
