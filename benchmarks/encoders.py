"""Each audio encoder's time on one core, from waveform to frames, on a 10 s clip.

    python benchmarks/encoders.py [NAME...]

"plain" is fp32 with `accelerate=False`. Weights are seeded, but for Whisper's. With --upstream, in
the environment that `scripts/parity encoders` builds, the authors' own code is timed too.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from simtl.encoders import load_audio_encoder
from simtl.hardware import choose_hardware

NAMES = ("efficientat", "efficientat-mn10", "htsat", "cnn14", "convnext", "whisper", "wav2vec2")
MODES = {"plain": "fp32", "fp32": "fp32", "bf16": "bf16", "int8": "int8"}


def fastest(ways: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Each way's least processor time, taking turns so that all meet the same machine."""
    best = dict.fromkeys(ways, float("inf"))
    for _ in range(repeats):
        for name, way in ways.items():
            start = time.process_time()
            way()
            best[name] = min(best[name], time.process_time() - start)
    return best


@torch.no_grad()
def compare(name: str, with_upstream: bool, repeats: int) -> None:
    ways: dict[str, Callable[[], object]] = {}
    for mode, precision in MODES.items():
        weights, hardware = (
            None if name == "whisper" else "random",
            choose_hardware("cpu", precision),
        )
        encoder = load_audio_encoder(name, hardware, weights, accelerate=mode != "plain")
        wave = 0.1 * torch.randn(10 * encoder.sample_rate)
        ways[mode] = partial(encoder.encode, wave.numpy())
    if with_upstream:
        sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "parity"))
        from encoders_upstream import AUDIO

        with tempfile.TemporaryDirectory() as folder:
            ways["upstream"] = partial(AUDIO[name](Path(folder)).frames, wave[None])
    times = (f"{mode} {1000 * seconds:.0f} ms" for mode, seconds in fastest(ways, repeats).items())
    print(f"{name}: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--upstream", action="store_true")
    parser.add_argument("--repeats", type=int, default=4)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.names:
        compare(name, args.upstream, args.repeats)
