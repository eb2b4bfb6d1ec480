"""Time and peak memory of `simtl caption --timeline` on six minutes and on an hour.

    python benchmarks/recordings_length.py [--minutes 6 60] [--precision auto|fp32|bf16]

The model has the paper's size, HTS-AT and random weights, which cost the same as trained ones.
Random weights never end a sentence, so every caption is held to 16 tokens, at beam 4. The audio
is 44.1 kHz FLAC with no silence to skip. Times are of the whole command, loading included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TOKENS, VOCABULARY = 16, 50_265
TRAINED = 4600  # the tokens of a dataset's captions, which are all that decoding considers


def save_random_model(folder):
    from simtl import checkpoint as saved
    from simtl.encoders import load_audio_encoder
    from simtl.hardware import choose_hardware
    from simtl.model import ModelConfig, SimTLNet

    encoder = load_audio_encoder("htsat", choose_hardware("cpu"), "random")
    words = saved.Vocabulary.of_words(f"w{number}" for number in range(VOCABULARY - 4))
    config = saved.Config(
        ModelConfig(),
        [saved.EncoderRecord("htsat", "random", encoder.width, encoder.fingerprint)],
        None,
        {"size": words.size, "bart": None, "trained": list(range(TRAINED))},
        saved.DecodingConfig(min_tokens=TOKENS, max_tokens=TOKENS, trained_tokens_only=True),
        0,
        [],
    )
    model = SimTLNet(config.model, encoder.width, None, words.size)
    model.bart.start_from_scratch()
    saved.save_checkpoint(saved.Checkpoint(config, model, words, {}), folder)


def measure(folder, minutes, precision):
    audio, cues = folder / f"{minutes}.flac", folder / f"{minutes}.jsonl"
    noise = f"anoisesrc=color=pink:amplitude=0.3:seed=0:sample_rate=44100:duration={60 * minutes}"
    ffmpeg = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", noise, "-sample_fmt", "s16", audio]
    subprocess.run(ffmpeg, check=True)
    command = [sys.executable, "-m", "simtl", "caption", "--model", folder, audio, "--timeline"]
    with cues.open("w") as out:
        start = time.perf_counter()
        job = subprocess.Popen([*command, "--format=jsonl", "--precision", precision], stdout=out)
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.perf_counter() - start
    covered = sum(
        cue["end"] - cue["start"] for cue in map(json.loads, cues.read_text().splitlines())
    )
    assert status == 0 and round(covered) == 60 * minutes
    return {
        "minutes": minutes,
        "seconds": round(seconds, 1),
        "times_real_time": round(60 * minutes / seconds, 1),
        "peak_megabytes": round(usage.ru_maxrss * 1024 / 1e6),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=int, nargs="+", default=[6, 60])
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts from its parent's
            apart.submit(save_random_model, Path(folder)).result()
        for minutes in args.minutes:
            print(json.dumps(measure(Path(folder), minutes, args.precision)), flush=True)


if __name__ == "__main__":
    main()
