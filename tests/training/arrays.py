"""A task on arrays in place of audio, so that a run takes a moment on any device."""

import csv

import numpy as np
import pytest
import torch

from simtl.manifest import Clip, write_manifest
from simtl.training import Objective, Settings, train

CAPTIONS = [
    "a dog barks",
    "rain falls on a roof and then stops",
    "two men talk",
    "a bell rings twice",
]


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    from transformers import BertConfig, BertModel

    folder, rng, clips = tmp_path_factory.mktemp("arrays"), np.random.default_rng(0), []
    for number, split in enumerate(["train"] * 22 + ["val"] * 4 + ["test"] * 4):
        np.save(folder / f"{number}.npy", rng.normal(np.eye(8)[number % 4], 0.1, (3, 8)))
        clips.append(Clip(folder / f"{number}.wav", (CAPTIONS[number % 4],), split=split))
    write_manifest(clips, folder / "clips.csv")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(set(" ".join(CAPTIONS).split()))]
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=32, hidden_size=16, **sizes)).save_pretrained(folder / "bert")
    (folder / "bert" / "vocab.txt").write_text("\n".join(words))
    return folder


@pytest.fixture
def run(task, tmp_path):
    def start(out="out", objective=Objective, **changes):
        bart = {"width": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1, "ffn_width": 32}
        values = {
            **{"encoder": "npy", "encoder_weights": str(task), "text_encoder": str(task / "bert")},
            **{"bart": None, "out": str(tmp_path / out), "device": "cpu", "precision": "fp32"},
            "data": {"manifest": str(task / "clips.csv")},
            "model": {"steps": 2, "encoder_layers": 1, "decoder_layers": 1, "bart": bart},
            "train": {"epochs": 2, "batch_size": 8, "lr": 1e-2, "validations_per_epoch": 1},
            "decoding": {"max_tokens": 10},
            **{"score_test": False, "logger": "csv", "train.patience": 100},
        }
        changes = {name.replace("__", "."): value for name, value in changes.items()}
        return train(Settings.from_dict(values).updated(changes), objective=objective)

    return start


def logged(result, column):
    with (result.model.parent / "logs" / "metrics.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file) if row.get(column)]


def last_state(result):
    state = torch.load(result.model.parent / "resume.pt")
    return state["weights"], state["moments"]
