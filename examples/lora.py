"""LoRA through peft, on any of the model's layers: python examples/lora.py MODEL CLIP "CAPTION"

For the decoder's layers, `simtl train ... lora.rank=8` does this and saves a merged model.
"""

import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model

import simtl
from simtl.encoders import FeatureCache, resample_steps
from simtl.model import caption_loss
from simtl.training.batches import teacher_forcing

folder, clip, caption = sys.argv[1:]
captioner = simtl.load(folder, device="cpu")
vocabulary, steps = captioner.checkpoint.vocabulary, captioner.config.model.steps
audio = resample_steps(FeatureCache(captioner.encoder).get(Path(clip)).values, steps)[None]
tokens, targets = teacher_forcing([vocabulary.encode(caption)], vocabulary.prompt)
print("before:", captioner.caption(clip))

# BART's queries and values, and TRANSLATOR's values. peft changes the model in place.
config = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "value"])
model = get_peft_model(captioner.model, config)
optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)
for _ in range(60):
    caption_loss(model(audio, tokens).logits, targets).backward()
    optimiser.step()
    optimiser.zero_grad()
print("after:", captioner.caption(clip))
