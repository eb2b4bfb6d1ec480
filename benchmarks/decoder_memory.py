"""Peak memory of LoRA on a language model: python benchmarks/decoder_memory.py [MODEL [DEVICE]]

Each row is a new process. On a CPU it is Linux's peak resident size, less that after the imports.
"""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import peft.tuners  # noqa: F401 (so that its code is not counted)
import torch

from simtl.checkpoint.pretrained import load_decoder, prompt_tokens
from simtl.hardware import choose_hardware
from simtl.model import ModelConfig, SimTLNet, caption_loss
from simtl.model.decoder import checkpoint_gradients
from simtl.model.lora import add_lora

BATCH, TOKENS, STEPS = 32, 20, 3


def peak(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(source: str, device: str, precision: str, checkpointing: bool) -> str:
    hardware, config = choose_hardware(device, precision), ModelConfig(translator=False)
    before, width = peak(hardware.device), config.bart.width
    torch.manual_seed(0)
    decoder, vocabulary, _ = load_decoder(source, width, hardware.dtype)
    prompt = prompt_tokens("Describe the sound.", vocabulary, decoder.language_model.config, 0)
    decoder.set_prompt(prompt)
    model = SimTLNet(config, [[width]], None, decoder)
    add_lora(model, 8, 16, ["q_proj", "v_proj"])
    if checkpointing:
        checkpoint_gradients(decoder)
    model.to(hardware.device).train()
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)
    audio = torch.randn(BATCH, config.steps, width, device=hardware.device)
    tokens = torch.randint(vocabulary.size, (BATCH, TOKENS + 1), device=hardware.device)
    for _ in range(STEPS):
        with hardware.autocast():
            loss = caption_loss(model(audio, tokens[:, :-1]).logits, tokens[:, 1:])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    weights = sum(p.nbytes for p in decoder.language_model.parameters())
    used = peak(hardware.device) - before
    return f"weights {weights / 1e9:.2f} GB, peak {used / 1e9:.2f} GB, loss {loss.item():.0f}"


if __name__ == "__main__":
    defaults = ["HuggingFaceTB/SmolLM2-135M-Instruct", "cpu"]
    source, device = [*sys.argv[1:], *defaults[len(sys.argv) - 1 :]]
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that glibc gives back what is freed
    for row in [("fp32", False), ("bf16", False), ("bf16", True)]:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            result = pool.submit(measure, source, device, *row).result()
        print(f"{row[0]}{', checkpointing' * row[1]}: {result}", flush=True)
