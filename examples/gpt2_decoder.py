"""GPT-2 as the decoder: python examples/gpt2_decoder.py MANIFEST OUT [EPOCHS]

The same run is `simtl train experiment=small decoder=openai-community/gpt2 ...`.
"""

import sys

from simtl.training import Settings, train

if __name__ == "__main__":
    manifest, out, epochs = [*sys.argv[1:], 10][:3]
    settings = Settings.from_dict(
        {
            "out": out,
            "decoder": "openai-community/gpt2",
            "encoder": "whisper-tiny",
            "data": {"manifest": manifest, "views": 0},
            "model": {"steps": 8, "translator": False, "text_branch": False},
            "train": {"epochs": epochs, "lr": 1e-3, "pretrained_lr": 5e-5, "cycle_epochs": None},
            "decoding": {"max_tokens": 16},
            "score_test": False,
        }
    )
    result = train(settings)
    print(result.captioner.caption(result.held_out[0]))
