"""Frame features from the waveform on, through the users' path, against upstream's.

encoders_parity.py [NAME...]
encoders_parity.py --record     rewrite the excerpts of upstream's output that tests/ holds
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import encoders_upstream as upstream
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.encoders import encode_audio, load_audio_encoder, load_text_encoder, resample_steps
from simtl.hardware import choose_hardware
from tests.encoders.standins import RECORDED, excerpt, noise, write_instructor

TOLERANCE = 1e-4  # the largest difference, over the largest value
HARDWARE = choose_hardware("cpu", "fp32")
SECONDS = {"htsat": (3, 10, 10.2), "clap": (3, 10), "whisper": (30,)}  # else 3 and 15.7
CAPTIONS = ["Rain.", " A dog barks twice, and a café door creaks ", "a man speaks " * 300]


def error(ours: Tensor, theirs: Tensor) -> float:
    assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
    return float((ours - theirs).abs().max() / theirs.abs().max())


def audio_errors(name: str, folder: Path) -> Iterator[float]:
    oracle = upstream.AUDIO[name](folder)
    encoder = load_audio_encoder(name, HARDWARE, oracle.weights)
    for seconds in SECONDS.get(name, (3, 15.7)):
        samples = noise(seconds, encoder.sample_rate)
        wave = torch.from_numpy(samples)
        if name == "htsat":  # padded, as its training clips were
            wave = F.pad(wave, (0, max(0, 320_000 - len(wave))))
        theirs = oracle.frames(wave[None])[0]
        if name in ("htsat", "clap") and seconds == 3:
            theirs = theirs[:10]  # 0.3125 s each; the rest is padding
        theirs = resample_steps(theirs, min(len(theirs), round(10 * seconds)))
        [ours] = encode_audio(encoder, [samples])
        yield error(ours.values, theirs)


def text_errors(folder: Path) -> Iterator[float]:
    source = write_instructor(folder)
    theirs = upstream.instructor(source)("Represent the audio caption: ", CAPTIONS)
    ours = load_text_encoder(str(source), HARDWARE).encode(CAPTIONS)
    return (error(*pair) for pair in zip(ours, theirs, strict=True))


@torch.no_grad()
def record() -> None:
    wave, lines = torch.from_numpy(noise(3, 32_000)), []
    for name in ("cnn14", "convnext", "htsat"):
        padded = F.pad(wave, (0, 320_000 - len(wave))) if name == "htsat" else wave
        with tempfile.TemporaryDirectory() as folder:
            frames = upstream.AUDIO[name](Path(folder)).frames(padded[None])[0]
        values = [float(f"{value:.6g}") for value in excerpt(frames).flatten()]
        lines.append(f'"{name}": {json.dumps(values)}')
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@torch.no_grad()
def main() -> bool:
    passed = True
    for name in sys.argv[1:] or [*upstream.AUDIO, "instructor"]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            worst = max(
                audio_errors(name, folder) if name in upstream.AUDIO else text_errors(folder)
            )
        passed &= worst <= TOLERANCE
        print(f"{name:12}{worst:8.1e}  {'ok' if worst <= TOLERANCE else 'DIFFERS'}", flush=True)
    return passed


if __name__ == "__main__":
    if sys.argv[1:] == ["--record"]:
        record()
    elif not main():
        sys.exit(1)
