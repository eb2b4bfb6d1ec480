"""Each audio encoder beside its upstream code, from waveform to frames, on 10 s clips.

Upstream runs in fp32, one clip at a time and as one batch; its faster way is the baseline.
It needs the oracles' environment:

    scripts/parity encoders
    .venv-parity/bin/python benchmarks/encoders.py [NAME...]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "parity"))

import encoders_upstream as upstream

from simtl.encoders import encode_audio, load_audio_encoder
from simtl.hardware import Hardware, choose_hardware


def fastest(*ways: Callable[[], object], repeats: int) -> list[float]:
    """Each way's best time, taking turns so that all meet the same machine."""
    best = [float("inf")] * len(ways)
    for _ in range(repeats):
        for index, way in enumerate(ways):
            start = time.perf_counter()
            way()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


@torch.no_grad()
def compare(name: str, hardware: Hardware, clips: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        theirs = upstream.AUDIO[name](Path(folder))
        ours = load_audio_encoder(name, hardware, theirs.weights)
    waves = 0.1 * torch.randn(clips, 10 * ours.sample_rate)
    seconds = fastest(
        lambda: [theirs.frames(wave[None]) for wave in waves],
        lambda: theirs.frames(waves),
        lambda: list(encode_audio(ours, list(waves.numpy()))),
        repeats=repeats,
    )
    times = "".join(f"{1000 * each / clips:12.0f}" for each in seconds)
    print(f"{name:10}{times}{min(seconds[:2]) / seconds[2]:7.1f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(upstream.AUDIO))
    parser.add_argument("--clips", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    hardware = choose_hardware("cpu", args.precision)
    print(
        f"ms a clip {'upstream':>12}{'batched':>12}{'ours ' + hardware.precision:>12}{'ratio':>8}"
    )
    for name in args.names:
        compare(name, hardware, args.clips, args.repeats)
