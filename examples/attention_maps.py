"""Which part of a clip does each word attend to? python examples/attention_maps.py MODEL CLIP"""

import sys
from pathlib import Path

import torch

import simtl
from simtl.encoders import FeatureCache, resample_steps

folder, clip = sys.argv[1:]
captioner = simtl.load(folder, device="cpu", accelerate=False)
model, vocabulary = captioner.model, captioner.checkpoint.vocabulary
frames = FeatureCache(captioner.encoder).get(Path(clip))
audio = resample_steps(frames.values, model.config.steps)
ids = vocabulary.encode(captioner.caption(clip).text)[:-1]
maps = []


def record(module, inputs):
    query, key = inputs[:2]  # (batch, heads, tokens or steps, head width)
    maps.append((query @ key.mT / key.shape[-1] ** 0.5).softmax(-1)[0].mean(0))


for layer in model.decoder.decoder.layers:
    layer.encoder_attn.attention.register_forward_pre_hook(record)
with torch.no_grad():
    model(audio[None], torch.tensor([vocabulary.prompt + ids[:-1]]))

weights = torch.stack(maps).mean(0)[-len(ids) :]  # the positions that predict the caption's tokens
for token, row in zip(ids, weights, strict=True):
    print(f"{vocabulary.decode([token]):>12}", *(f"{weight:.2f}" for weight in row))
