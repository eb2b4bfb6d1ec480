"""Fine-tune a model in your own loop: python examples/own_loop.py MODEL MANIFEST OUT"""

import sys
from pathlib import Path

import torch

import simtl
from simtl.checkpoint import save_checkpoint
from simtl.encoders import FeatureCache, resample_steps
from simtl.manifest import read_manifest
from simtl.model import IGNORE, caption_loss
from simtl.training.batches import teacher_forcing

folder, manifest, out = sys.argv[1:]
captioner = simtl.load(folder, device="cpu", accelerate=False)
model, vocabulary = captioner.model, captioner.checkpoint.vocabulary

clips = [clip for clip in read_manifest(manifest) if clip.split == "train"]
cache = FeatureCache(captioner.encoder)
audio = torch.stack([resample_steps(cache.get(c).values, model.config.steps) for c in clips])
captions = [vocabulary.encode(clip.captions[0]) for clip in clips]
tokens, targets = teacher_forcing(captions, vocabulary.prompt)

optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
model.train()
for epoch in range(10):
    for rows in torch.randperm(len(clips)).split(32):
        logits = model(audio[rows], tokens[rows]).logits
        loss = caption_loss(logits, targets[rows]) / (targets[rows] != IGNORE).sum()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

captioner.checkpoint.seen = captioner.checkpoint.seen.adding(captioner.encoder, clips)
save_checkpoint(captioner.checkpoint, Path(out))
