"""Self-critical training (Rennie et al. 2017): raise the probability of samples that score well.

Each sample's baseline is the mean reward of its clip's other samples (Luo 2020). CIDEr-D alone pays
for endings such as "a man speaks and a". So the end of a caption counts as a word of its n-grams,
and a caption that ends on a dangling word earns nothing.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.decoding import ends_abruptly, sample
from simtl.metrics.corpus_cider import CorpusCider
from simtl.metrics.tokeniser import normalise
from simtl.model import IGNORE, SimTLNet
from simtl.training.batches import Batch, Batches, teacher_forcing
from simtl.training.objective import Objective, Step

END = " </s>"


class SelfCritical(Step):
    """`objective`, with most of its caption loss exchanged for the policy gradient's."""

    def __init__(self, model: SimTLNet, objective: Objective, batches: Batches) -> None:
        super().__init__(model, objective)
        settings, self.hardware = batches.settings, objective.hardware
        self.scst, self.vocabulary = settings.scst, batches.vocabulary
        self.sampling = replace(
            settings.decoding, samples=self.scst.samples, temperature=1.0, complete_endings=False
        )
        self.references = [[caption + END for caption in clip.captions] for clip in batches.clips]
        self.cider = CorpusCider.of(self.references)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = super().losses(batch)
        self.model.eval()  # samples and their probabilities come from one model, without dropout
        policy_loss, reward = self._policy_loss(batch)
        self.model.train()
        share = 1 if batch.text is None else self.objective.settings.beta
        change = policy_loss + (self.scst.cross_entropy - 1) * losses["caption_loss"]
        return losses | {"loss": losses["loss"] + share * change, "reward": reward * batch.weight}

    def rewards(self, samples: list[list[list[int]]], clips: tuple[int, ...]) -> Tensor:
        """Each clip's samples' tokens -> (clips, samples)"""
        captions = [[normalise(self.vocabulary.decode(ids)) for ids in clip] for clip in samples]
        scores = self.cider.scores(
            [[caption + END for caption in clip] for clip in captions],
            [self.references[clip] for clip in clips],
        )
        whole = [[not ends_abruptly(caption) for caption in clip] for clip in captions]
        return torch.from_numpy(np.array(scores) * whole).float()

    def _policy_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        decoder, device, count = self.model.decoder, self.hardware.device, self.scst.samples
        uniforms = torch.rand(len(batch.audio), count, self.sampling.max_tokens)
        prompts = batch.tokens[:, : len(self.vocabulary.prompt)]  # each in its row's style
        with self.hardware.autocast():
            memory, _ = self.model.encode_audio(batch.audio)
        with self.hardware.autocast():  # its own, as autocast would keep weights cast without grad
            drawn = sample(
                decoder, memory.detach(), self.vocabulary, self.sampling, uniforms, prompts
            )
        samples = [[hypothesis.tokens for hypothesis in clip] for clip in drawn]
        rewards = self.rewards(samples, batch.clips)
        advantages = (rewards - rewards.mean(1, keepdim=True)) * count / (count - 1)

        flat = [ids for clip in samples for ids in clip]
        tokens, targets = teacher_forcing(flat, prompts.repeat_interleave(count, 0).tolist())
        keep = targets != IGNORE
        weights = advantages.view(-1, 1).expand_as(keep)[keep].to(device)
        with self.hardware.autocast():
            logits = decoder(memory, tokens.to(device), keep.to(device))
        nll = F.cross_entropy(logits.float(), targets[keep].to(device), reduction="none")
        return (weights * nll).mean() * batch.weight, rewards.mean().to(device)
