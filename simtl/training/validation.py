"""Captioning and scoring the validation clips, each process its share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from simtl.captioning.generator import Generator
from simtl.checkpoint import Checkpoint
from simtl.decoding import ends_abruptly
from simtl.encoders import AudioEncoder, FeatureCache, Frames, resample_steps
from simtl.manifest import Clip
from simtl.metrics import NGRAM_METRICS, evaluate
from simtl.model import IGNORE, caption_loss
from simtl.training.batches import teacher_forcing
from simtl.training.processes import Processes


@dataclass
class Validation:
    clips: Sequence[Clip]
    cache: FeatureCache
    processes: Processes

    def __call__(self, checkpoint: Checkpoint) -> tuple[dict[str, float], list[str]]:
        """The scores, with the loss of each clip's first caption, and `name: caption` for each."""
        processes, clips, settings = self.processes, self.clips, self.processes.settings
        # Beams alone are a tenth of the work.
        beams_only = replace(settings.decoding, samples=0, candidates="beams", rerank=0)
        generator = Generator(
            [checkpoint], processes.hardware, beams_only, settings.train.accelerate
        )
        share, captions, losses = clips[processes.rank :: processes.count], [], []
        for start in range(0, len(share), generator.batch_size):
            batch = share[start : start + generator.batch_size]
            frames = self._frames(batch, checkpoint.learning_encoder)
            captions += _in_their_styles(generator, frames, batch)
            losses.append(self._loss(checkpoint, frames, batch))
        checkpoint.model.train()

        shares, count = processes.gather(captions), processes.count
        captions = [shares[i % count][i // count] for i in range(len(clips))]
        losses = [pair for pairs in processes.gather(losses) for pair in pairs]
        metrics = list(dict.fromkeys([*NGRAM_METRICS, *({settings.train.metric} - {"loss"})]))
        scores = evaluate(captions, [clip.captions for clip in clips], metrics).corpus | {
            "loss": sum(loss for loss, _ in losses) / sum(tokens for _, tokens in losses),
            "distinct_captions": len(set(captions)),
            "broken_endings": sum(map(ends_abruptly, captions)),
        }
        return scores, [f"{c.name}: {text}" for c, text in zip(clips, captions, strict=True)]

    def _frames(self, clips: Sequence[Clip], learning: AudioEncoder | None) -> list[Frames]:
        if learning is None:
            return [self.cache.get(clip) for clip in clips]
        return learning.encode_batch([learning.read(clip) for clip in clips], [None] * len(clips))

    @torch.inference_mode()
    def _loss(
        self, checkpoint: Checkpoint, frames: list[Frames], clips: Sequence[Clip]
    ) -> tuple[float, int]:
        model, vocabulary = checkpoint.model.eval(), checkpoint.vocabulary
        device = self.processes.hardware.device
        audio = torch.stack([resample_steps(clip.values, model.config.steps) for clip in frames])
        captions = [vocabulary.encode(clip.captions[0]) for clip in clips]
        prompts = [vocabulary.in_style(clip.style).prompt for clip in clips]
        tokens, targets = (t.to(device) for t in teacher_forcing(captions, prompts))
        keep = targets != IGNORE
        with self.processes.hardware.autocast():
            logits = model(audio.to(device), tokens, keep=keep).logits
        return caption_loss(logits, targets[keep]).item(), len(logits)


def _in_their_styles(
    generator: Generator, frames: list[Frames], clips: Sequence[Clip]
) -> list[str]:
    captions: dict[int, str] = {}
    for style in dict.fromkeys(clip.style for clip in clips):
        rows = [row for row, clip in enumerate(clips) if clip.style == style]
        ranked = generator.generate([frames[row] for row in rows], style)
        captions |= {row: best[0][0] for row, best in zip(rows, ranked, strict=True)}
    return [captions[row] for row in range(len(clips))]
