from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from simtl.checkpoint import read_config
from simtl.checkpoint.card import model_card

RELEASED = Path(__file__).parent / "released" / "0.2.0"


@pytest.fixture
def config():
    return read_config(next(RELEASED.glob("*/tokenizer.json")).parent)


def test_the_hubs_own_parser_reads_the_licence_the_base_model_and_the_test_scores(config):
    config.scores["test"] = {"cider_d": 0.51234, "vocab": 1200}
    config.vocabulary["bart"] = "facebook/bart-base"
    card = ModelCard(model_card(config, {"learned": 1234567, "frozen": 89000}))
    assert (card.data.license, card.data.base_model) == ("other", "facebook/bart-base")
    cider = card.data.eval_results[0]
    assert (cider.metric_name, cider.metric_value) == ("CIDEr-D", 0.5123)
    assert (cider.dataset_name, cider.dataset_split) == ("clips.csv", "test")
    for line in "| Learned parameters | 1,234,567 |", "| CIDEr-D | 0.512 | 4.148 |":
        assert line in card.text
    assert "| `clips.csv` | 6 | 3 |" in card.text


def test_validation_scores_are_not_given_as_results(config):
    assert ModelCard(model_card(config)).data.eval_results is None


def test_names_stay_text_and_folders_stay_private(config):
    name = "a`|<img src=x>\n---\nlicense: mit"
    config.scores["test"] = {"cider_d": 0.5}
    config.training_data[0]["source"] = name
    config.vocabulary["bart"] = "/home/someone/bart"
    config.text_encoder = replace(config.text_encoder, name="/home/someone/minilm")
    card = ModelCard(model_card(config))
    assert (card.data.license, card.data.eval_results[0].dataset_name) == ("other", name)
    assert "| `a  <img src=x> --- license: mit` | 6 | 3 |" in card.text
    assert "someone" not in str(card)
