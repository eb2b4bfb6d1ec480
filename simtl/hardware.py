"""Which device and number format to compute in."""

import ctypes
import platform
from dataclasses import dataclass
from functools import cache

import torch

from simtl.errors import SimtlError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # options of mallopt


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


@cache
def keep_freed_memory(everything: bool = False) -> None:
    """glibc hands large tensors back to the kernel, which must then zero them again for the next
    step, a page at a time. Have it keep 256 MB, or everything, for the rest of the process."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(*((M_MMAP_MAX, 0) if everything else (M_MMAP_THRESHOLD, 32 << 20)))
        libc.mallopt(M_TRIM_THRESHOLD, -1 if everything else 256 << 20)
