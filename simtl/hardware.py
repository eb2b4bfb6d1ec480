"""Which device and number format to compute in."""

from dataclasses import dataclass

import torch

from simtl.errors import SimtlError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # a key of DTYPES

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """`auto` takes the GPU if there is one, and bf16 only where it is not emulated."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device not in ("cpu", "cuda"):
        raise SimtlError(f"unknown device '{device}': choose auto, cpu or cuda")
    if device == "cuda" and not torch.cuda.is_available():
        raise SimtlError("this PyTorch sees no CUDA device: choose the device cpu")
    if precision == "auto":
        precision = "bf16" if _has_bf16(device) else "fp32"
    if precision not in DTYPES:
        raise SimtlError(f"unknown precision '{precision}': choose auto, fp32 or bf16")
    # Numbered, because each new thread would otherwise take the first GPU.
    number = f":{torch.cuda.current_device()}" if device == "cuda" else ""
    return Hardware(torch.device(device + number), precision)


def _has_bf16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
