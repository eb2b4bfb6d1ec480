"""Captioning and scoring the validation clips, each process its share."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from simtl.captioning.generator import Generator
from simtl.checkpoint import Checkpoint
from simtl.decoding import DecodingConfig, ends_abruptly
from simtl.encoders import FeatureCache, Frames, resample_steps
from simtl.manifest import Clip
from simtl.metrics import NGRAM_METRICS, evaluate
from simtl.model import IGNORE, caption_loss
from simtl.training.batches import teacher_forcing
from simtl.training.processes import Processes


def validate(
    checkpoint: Checkpoint,
    clips: Sequence[Clip],
    cache: FeatureCache,
    decoding: DecodingConfig,
    monitor: str,
    processes: Processes,
) -> tuple[dict[str, float], list[str]]:
    """The scores, with the loss of each clip's first caption, and the captions."""
    beams_only = replace(decoding, samples=0, candidates="beams")  # a tenth of consensus's work
    generator = Generator([checkpoint], cache.encoder.hardware, beams_only)
    own, captions, losses = clips[processes.rank :: processes.count], [], []
    for start in range(0, len(own), generator.batch_size):
        batch = own[start : start + generator.batch_size]
        frames = [cache.get(clip.path) for clip in batch]
        captions += [found[0][0] for found in generator.generate(frames)]
        losses.append(_loss(checkpoint, generator, frames, batch))
    checkpoint.model.train()

    shares, count = processes.gather(captions), processes.count
    captions = [shares[i % count][i // count] for i in range(len(clips))]
    loss, tokens = map(sum, zip(*(p for own in processes.gather(losses) for p in own), strict=True))
    metrics = list(dict.fromkeys([*NGRAM_METRICS, *({monitor} - {"loss"})]))
    scores = evaluate(captions, [clip.captions for clip in clips], metrics).corpus
    return scores | {
        "loss": loss / tokens,
        "distinct_captions": len(set(captions)),
        "broken_endings": sum(map(ends_abruptly, captions)),
    }, captions


@torch.inference_mode()
def _loss(
    checkpoint: Checkpoint, generator: Generator, frames: list[Frames], clips: Sequence[Clip]
) -> tuple[float, int]:
    model, vocabulary, hardware = checkpoint.model.eval(), checkpoint.vocabulary, generator.hardware
    audio = torch.stack([resample_steps(clip.values, model.config.steps) for clip in frames])
    captions = [vocabulary.encode(clip.captions[0]) for clip in clips]
    tokens, targets = (t.to(hardware.device) for t in teacher_forcing(captions, vocabulary.prompt))
    keep = targets != IGNORE
    with hardware.autocast():
        logits = model(audio.to(hardware.device), tokens, keep=keep).logits
    return caption_loss(logits, targets[keep]).item(), len(logits)
