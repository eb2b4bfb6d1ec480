"""Processor time of the probe's front ends beside plain ways to the same numbers, on one thread.

python benchmarks/probe_networks.py
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, conv1d

from simtl.probe.nets import NetSettings, read_experiment
from simtl.probe.nets.front_ends import FLOOR, FrontEnd, build_front_end, orthogonality_penalty
from simtl.probe.nets.windows import TrainingWindows

BATCHES = {"small": 16, "urbansound8k": 1}  # a dense convolution of the paper's takes seconds


def convolved(bank: FrontEnd, waves: Tensor, stride: int) -> Tensor:
    """With a stride of 1, the filters run at every sample, as SincNet's usually do."""
    kernels, settings = bank.kernels(), bank.settings
    pairs = torch.fft.irfft(-1j * torch.fft.rfft(kernels), settings.kernel)
    outputs = conv1d(waves[:, None], torch.cat([kernels, pairs])[:, None], stride=stride)
    real, imaginary = outputs[:, :, :: settings.hop // stride].chunk(2, dim=1)
    return (avg_pool1d((real**2 + imaginary**2) / 2, settings.pool) + FLOOR).log().mT


def convolved_penalty(kernels: Tensor, hop: int) -> Tensor:
    reach = (kernels.shape[1] - 1) // hop
    products = conv1d(kernels[:, None], kernels[:, None], stride=hop, padding=reach * hop)
    target = torch.zeros_like(products)
    target[:, :, reach] = torch.eye(len(kernels))
    return (products - target).square().sum()


def milliseconds(work: Callable[[], Tensor]) -> float:
    """The best of the runs that fit in a second, with the backward pass where there is one."""
    times: list[float] = []
    while sum(times) < 1:
        start = time.process_time()
        if (result := work()).requires_grad:
            result.sum().backward()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def compare(job: str, ours: Callable[[], Tensor], plain: Callable[[], Tensor]) -> None:
    fast, slow = milliseconds(ours), milliseconds(plain)
    print(f"| {job} | {fast:.2f} | {slow:.2f} | {slow / fast:.1f}x |", flush=True)


def measure(name: str, settings: NetSettings) -> None:
    waves = torch.randn(BATCHES[name], settings.samples)
    bank = build_front_end(settings)
    torch.testing.assert_close(bank(waves), convolved(bank, waves, settings.hop), atol=0.01, rtol=0)
    for kind, stride in ("dense", 1), ("strided", settings.hop):
        plain = partial(convolved, bank, waves, stride)
        compare(f"{name}: filters, against a {kind} conv1d", partial(bank, waves), plain)

    ours, plain = (
        partial(penalty, bank.kernels(), settings.hop)
        for penalty in (orthogonality_penalty, convolved_penalty)
    )
    torch.testing.assert_close(ours(), plain(), atol=0, rtol=1e-4)
    compare(f"{name}: penalty, against conv1d", ours, plain)

    mel = build_front_end(replace(settings, front_end="mel", noise=0))
    with TemporaryFile() as file:
        windows = TrainingWindows(waves.numpy(), mel, waves.device, file)
        kept = partial(windows.energies, np.arange(len(waves)))
        compare(f"{name}: kept log-mel, against computing it", kept, partial(mel, waves))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| job | simtl, ms | plain, ms | ratio |\n|---|---|---|---|")
    for experiment in BATCHES:
        measure(experiment, read_experiment(experiment))
