"""Our BART and beam search against transformers' own."""

import random

import pytest
import torch
from transformers import BartConfig as TheirConfig
from transformers import BartForConditionalGeneration

from simtl.checkpoint import DecodingConfig, Vocabulary, read_bart
from simtl.decoding import beam_search
from simtl.model import Inference, ModelConfig, SimTLNet

WORDS = "a dog cat barks meows and then rain falls loudly softly twice"


def pair(source):
    shape, vocabulary, weights = read_bart(str(source))
    with torch.device("meta"):
        ours = SimTLNet(ModelConfig(translator=False, bart=shape), 8, None, vocabulary.size)
    ours.bart.load_state_dict(weights, assign=True)
    ours.audio_projection.forward = lambda features, run: features
    return ours, vocabulary, BartForConditionalGeneration.from_pretrained(source).eval()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, vocabulary = tmp_path_factory.mktemp("bart"), Vocabulary.of_words([WORDS])
    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
    config = {f"{side}_{k}": v for k, v in sizes.items() for side in ("encoder", "decoder")}
    config = TheirConfig(vocab_size=vocabulary.size, d_model=32, init_std=0.3, **config)
    BartForConditionalGeneration(config).save_pretrained(folder)
    vocabulary.tokenizer.save(str(folder / "tokenizer.json"))
    return pair(folder)


def search(model, audio, vocabulary, config):
    run = Inference()
    return beam_search(model.bart, model(audio, None, run)[0], vocabulary, config, run)


def compare(models, audio, config):
    ours, vocabulary, theirs = models
    found = search(ours, audio, vocabulary, config)
    generated = theirs.generate(
        inputs_embeds=audio,
        decoder_input_ids=torch.tensor([vocabulary.prompt] * len(audio)),
        num_beams=config.beams,
        min_new_tokens=config.min_tokens,
        max_new_tokens=config.max_tokens,
        no_repeat_ngram_size=config.no_repeat_ngram,
        length_penalty=config.length_penalty,
        suppress_tokens=vocabulary.never_said,
        early_stopping=config.early_stopping,
        forced_bos_token_id=None,
        forced_eos_token_id=None,
        return_dict_in_generate=True,
        output_scores=True,
    )
    padding = theirs.config.pad_token_id
    expected = [[t for t in row[2:] if t != padding] for row in generated.sequences.tolist()]
    assert [clip[0].tokens for clip in found] == expected
    if config.beams > 1:
        scores = generated.sequences_scores.tolist()
        assert [clip[0].score for clip in found] == pytest.approx(scores, rel=1e-3)
    return expected


def test_any_settings_give_what_generate_gives(tiny):
    lengths = set()
    for seed in range(40):
        draw = random.Random(seed)
        config = DecodingConfig(
            beams=draw.choice([1, 2, 4, 5]),
            min_tokens=draw.randint(1, 4),
            max_tokens=draw.randint(4, 11),
            no_repeat_ngram=draw.choice([0, 2, 3]),
            length_penalty=draw.choice([0.0, 0.6, 1.0, 2.0]),
            early_stopping=seed % 2 == 0,
        )
        torch.manual_seed(seed)
        lengths |= set(map(len, compare(tiny, torch.randn(6, 5, 32), config)))
    assert len(lengths) > 5  # so clips did leave their batches at different times


def test_bart_base_gives_what_generate_gives():
    ours, vocabulary, _ = models = pair("facebook/bart-base")
    sentences = ["a dog barks while rain falls", "two men talk and then laugh loudly"]
    tokens = torch.tensor([[0, *vocabulary.encode(sentence)] for sentence in sentences])
    said = compare(models, ours.bart.shared(tokens).detach(), DecodingConfig(max_tokens=10))
    assert [vocabulary.decode(row) for row in said] == sentences  # pretraining taught it to copy


def test_more_beams_than_there_are_words_still_gives_captions(tiny):
    ours, vocabulary, _ = tiny
    config = DecodingConfig(beams=40, max_tokens=20, no_repeat_ngram=1)
    for clip in search(ours, torch.randn(2, 5, 32), vocabulary, config):
        assert clip
        assert all(len(set(tokens)) == len(tokens) for _, tokens in clip)
