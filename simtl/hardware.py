"""Which device and number format to compute in."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

import torch

from simtl.cores import usable_cores
from simtl.errors import SimtlError
from simtl.progress import note

DEVICE, DEVICES = re.compile(r"auto|cpu|mps|cuda(:[0-9]+)?"), "auto, cpu, cuda, cuda:N or mps"
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}
OLDER_TORCH = (
    "install a torch built for CUDA 12.6 "
    '(pip install "torch<2.15" --index-url https://download.pytorch.org/whl/cu126), '
    "or choose the device cpu"
)
CUDA_TORCH = (
    "install PyTorch's own build (pip install --force-reinstall torch --index-url "
    "https://download.pytorch.org/whl/cu130, or cu126 for a driver before 580), "
    "or choose the device cpu"
)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # a key of DTYPES

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def int8(self) -> bool:
        """Whether large matrix products are quantised. The rest is then in fp32."""
        return self.precision == "int8"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{self.device} ({torch.cuda.get_device_name(self.device)}) in {self.precision}"
        return f"{self.device} in {self.precision}"


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """`auto` takes a CUDA GPU if there is one, and bf16 only where it is not emulated."""
    if not DEVICE.fullmatch(device):
        raise SimtlError(f"unknown device '{device}': choose {DEVICES}")
    if precision not in ("auto", *DTYPES):
        raise SimtlError(f"unknown precision '{precision}': choose auto, fp32, bf16 or int8")
    if precision == "int8" and device not in ("auto", "cpu"):
        raise SimtlError("int8 is for CPUs: choose the device cpu, or another precision")
    if precision == "int8" and not torch.backends.mkldnn.is_available():
        raise SimtlError("int8 needs oneDNN, which this build of torch lacks: choose fp32")
    if device == "mps":
        if not torch.backends.mps.is_available():
            raise SimtlError("this PyTorch sees no Apple GPU (mps): choose the device cpu")
        place, has_bf16 = torch.device("mps"), False
    elif device == "cpu" or precision == "int8" or not _has_gpu(required=device != "auto"):
        place = torch.device("cpu")
        has_bf16 = torch.cpu._is_avx512_bf16_supported() and has_onednn(torch.bfloat16)
    else:
        place = _gpu(device.partition(":")[2])
        has_bf16 = torch.cuda.get_device_capability(place) >= (8, 0)
    return Hardware(place, ("bf16" if has_bf16 else "fp32") if precision == "auto" else precision)


def has_onednn(dtype: torch.dtype) -> bool:
    """Whether oneDNN computes in `dtype` here, within the limit of ONEDNN_MAX_CPU_ISA."""
    if not torch.backends.mkldnn.is_available():
        return False
    has_bf16 = torch.ops.mkldnn._is_mkldnn_bf16_supported
    return dtype == torch.float32 or (dtype == torch.bfloat16 and bool(has_bf16()))


class AveragePool(torch.nn.AdaptiveAvgPool2d):
    """Apple's GPUs pool only to a size that divides the input's, so there the CPU does it."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.cpu() if input.is_mps else input).to(input.device)


def thread_count() -> int:
    """torch's own count does not know of a container's quota or SLURM's allocation."""
    return min(torch.get_num_threads(), usable_cores())


def _gpu(number: str) -> torch.device:
    """Always numbered, because each new thread would otherwise take the first GPU."""
    if number and int(number) >= (count := torch.cuda.device_count()):
        choices = ", ".join(f"cuda:{index}" for index in range(count))
        raise SimtlError(f"this PyTorch sees no cuda:{number}: choose {choices} or cpu")
    place = torch.device("cuda", int(number) if number else torch.cuda.current_device())
    major, minor = torch.cuda.get_device_capability(place)
    built = [int(a[3:].rstrip("af")) for a in torch.cuda.get_arch_list() if a.startswith("sm_")]
    if built and 10 * major + minor < min(built):
        name = torch.cuda.get_device_name(place)
        raise SimtlError(f"torch {torch.__version__} has no code for the {name}: {OLDER_TORCH}")
    return place


def _has_gpu(required: bool) -> bool:
    """A GPU that a torch built for CUDA cannot use is an error, not a reason to take the CPU."""
    if torch.cuda.is_available():
        return True
    if not (gpu := _nvidia_gpu()):
        if required:
            raise SimtlError("this PyTorch sees no CUDA device: choose the device cpu")
        return False
    unused = f"there is a GPU ({gpu}), but torch {torch.__version__}"
    if torch.version.cuda:
        raise SimtlError(
            f"{unused} for CUDA {torch.version.cuda} cannot use it: "
            f"update the driver, or {OLDER_TORCH}"
        )
    unused += f" is built without CUDA: {CUDA_TORCH}"  # as PyPI's is for Windows
    if required:
        raise SimtlError(unused)
    _note_once(f"note: computing on the CPU; {unused}")
    return False


_note_once = cache(note)


def _nvidia_gpu() -> str | None:
    """The first GPU's name and driver, unless GPUs are hidden from this process."""
    hidden = os.getenv("CUDA_VISIBLE_DEVICES", "0") in ("", "-1", "NoDevFiles")
    unallocated = "SLURM_JOB_ID" in os.environ and "CUDA_VISIBLE_DEVICES" not in os.environ
    if hidden or unallocated or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    lines = answer.stdout.strip().splitlines()
    return lines[0].replace(", ", ", driver ") if lines and not answer.returncode else None
