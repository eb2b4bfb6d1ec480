"""Rebuild what `builtin-whisper` adds to `builtin`: python -m recipes.builtin_whisper DATA"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from recipes.heads import save_head, train_whisper_head
from simtl.checkpoint import EncoderRecord, read_config
from simtl.encoders import load_audio_encoder
from simtl.encoders.tags import BUILT_IN
from simtl.encoders.whisper import HEAD
from simtl.files import save_text
from simtl.hardware import choose_hardware

PARTS = ["train", "mixed0", "mixed1"]
EPOCHS = 10
SAMPLES = 32  # more than builtin's: its scores are less sure, and Whisper takes longer anyway


def write_whisper_config() -> None:
    """`builtin`'s, with the other tagger."""
    tagger = load_audio_encoder("whisper-tags", choose_hardware("cpu"))
    record = EncoderRecord(tagger.name, None, tagger.width, tagger.fingerprint)
    config = replace(read_config(BUILT_IN / "builtin"), audio_encoders=[record])
    config.decoding.samples = SAMPLES
    save_text(HEAD.with_name("config.json"), json.dumps(asdict(config), indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/builtin.md describes")
    save_head(train_whisper_head(parser.parse_args().data, PARTS, EPOCHS), HEAD)
    write_whisper_config()


if __name__ == "__main__":
    main()
