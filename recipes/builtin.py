"""Rebuild `builtin`: python -m recipes.builtin DATA [SETTING=VALUE ...]"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from recipes.builtin_whisper import write_whisper_config
from recipes.captioner import train_captioner
from recipes.heads import save_head
from recipes.sounds import training_sounds, yamnet
from recipes.voices import train_voices
from simtl.checkpoint import load_checkpoint, save_checkpoint
from simtl.checkpoint.folder import CARD, FILES
from simtl.data.seen import Seen
from simtl.encoders import load_audio_encoder
from simtl.encoders.tags import BUILT_IN
from simtl.encoders.yamnet import VOICES
from simtl.files import cache_dir
from simtl.manifest import Clip

# The likeliest caption is often a rule-built one. A few samples' vote corrects that cheaply.
CONSENSUS = {"samples": 8, "temperature": 0.7}


def publish(data: Path, trained: Path) -> None:
    """Copy the captioner into the package in half precision, and leave its card as it is."""
    checkpoint = load_checkpoint(trained)
    config, sounds = checkpoint.config, training_sounds(data)
    tagger = load_audio_encoder("yamnet-tags", yamnet().hardware)
    config.audio_encoders[0].fingerprint = tagger.fingerprint
    config.decoding, config.scores = replace(config.decoding, **CONSENSUS), {}  # see the card
    # It has learned from clips of every length, so timelines need not pad short sounds.
    config.training_data[0] |= {"source": "AudioCaps and rule-built captions", "seconds": None}
    # Users' copies of ESC-50 are encoded differently, and only sketches find those.
    val = [Clip(path) for path in sorted((data / "AUDIOCAPS/audio_16000Hz/val").iterdir())]
    seen = Seen().adding(tagger, [Clip(sound.path) for sound in sounds if sound.kind], val)
    digests = {digest: use for digest, use in seen.digests.items() if use == "val"}
    checkpoint.seen = replace(seen, digests=digests)
    with TemporaryDirectory() as scratch:
        save_checkpoint(checkpoint, Path(scratch), torch.float16)
        for name in set(FILES) - {CARD}:
            shutil.copy(Path(scratch, name), BUILT_IN / "builtin")
    write_whisper_config()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/builtin.md describes")
    parser.add_argument("settings", nargs="*", help="of `simtl train`, such as train.epochs=1")
    options = parser.parse_args()
    save_head(train_voices(options.data), VOICES)
    changes = dict(setting.split("=", 1) for setting in options.settings)
    publish(options.data, train_captioner(options.data, cache_dir() / "recipes/builtin", changes))


if __name__ == "__main__":
    main()
