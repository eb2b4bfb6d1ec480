"""Our BART and beam search against transformers' own."""

import copy
import random

import pytest
import torch
from transformers import BartConfig as TheirConfig
from transformers import BartForConditionalGeneration

from simtl.checkpoint.pretrained import bart_shape, load_bart
from simtl.decoding import DecodingConfig, Ensemble, beam_search, ends_abruptly, sample
from simtl.fast import accelerate
from simtl.model import TransformersDecoder, Vocabulary
from tests.tiny import Waits

WORDS = "a dog cat barks meows and then rain falls loudly softly twice"


def pair(source):
    ours, vocabulary = load_bart(str(source), bart_shape(str(source)))
    return (
        accelerate(ours.eval()),
        vocabulary,
        BartForConditionalGeneration.from_pretrained(source).eval(),
    )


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


def compare(models, audio, config, device="cpu"):
    ours, vocabulary, theirs = models
    found = beam_search(copy.deepcopy(ours).to(device), audio.to(device), vocabulary, config)
    generated = theirs.generate(
        inputs_embeds=audio,
        decoder_input_ids=torch.tensor([vocabulary.prompt] * len(audio)),
        num_beams=config.beams,
        min_new_tokens=config.min_tokens,
        max_new_tokens=config.max_tokens,
        no_repeat_ngram_size=config.no_repeat_ngram,
        length_penalty=config.length_penalty,
        suppress_tokens=vocabulary.suppressed,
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


def test_any_settings_give_what_generate_gives(tiny, device):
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
        lengths |= set(map(len, compare(tiny, torch.randn(6, 5, 32), config, device)))
    assert len(lengths) > 5  # so clips did leave their batches at different times


def test_bart_base_gives_what_generate_gives():
    ours, vocabulary, _ = models = pair("facebook/bart-base")
    sentences = ["a dog barks while rain falls", "two men talk and then laugh loudly"]
    tokens = torch.tensor([[0, *vocabulary.encode(sentence)] for sentence in sentences])
    found = compare(models, ours.lm_head.weight[tokens].detach(), DecodingConfig(max_tokens=10))
    assert [vocabulary.decode(row) for row in found] == sentences  # pretraining taught it to copy


def test_more_beams_than_there_are_words_still_gives_captions(tiny):
    ours, vocabulary, _ = tiny
    config = DecodingConfig(beams=40, max_tokens=20, no_repeat_ngram=1)
    for clip in beam_search(ours, torch.randn(2, 5, 32), vocabulary, config):
        assert clip
        assert all(len(set(tokens)) == len(tokens) for _, tokens in clip)


@pytest.mark.parametrize("search", [beam_search, sample])
def test_a_search_waits_for_the_device_once_a_token(tiny, search, device):
    decoder, steps = copy.deepcopy(tiny[0]).to(device), []
    decoder.lm_head.register_forward_hook(lambda *_: steps.append(1))
    config = DecodingConfig(samples=3, max_tokens=12, complete_endings=True)
    torch.manual_seed(0)
    with Waits() as waits:
        search(decoder, torch.randn(6, 5, 32, device=device), tiny[1], config)
    assert waits.count == len(steps) > 5


def test_complete_endings_leave_no_dangling_word(tiny):
    torch.manual_seed(0)
    audio, broken = torch.randn(40, 5, 32), []
    for complete in (False, True):
        config = DecodingConfig(samples=8, complete_endings=complete)
        found = [h.tokens for clip in sample(tiny[0], audio, tiny[1], config) for h in clip]
        broken.append(sum(ends_abruptly(tiny[1].decode(t)) for t in found if t[-1] == tiny[1].end))
    assert broken[0] > broken[1] == 0


def test_an_ensemble_searches_the_mean_of_its_members_probabilities(tiny, device):
    first, vocabulary = copy.deepcopy(tiny[0]).to(device), tiny[1]
    second = copy.deepcopy(first)
    second.decoder.layers[0].fc1.weight.data *= -1
    audio = [torch.randn(3, steps, 32, device=device) for steps in (5, 2)]
    ensemble = Ensemble([first, second], [memory.shape[1:] for memory in audio])
    joined = torch.cat([memory.flatten(1) for memory in audio], 1)
    for clip, found in enumerate(beam_search(ensemble, joined, vocabulary, DecodingConfig())):
        score, ids = found[0]
        tokens = torch.tensor([vocabulary.prompt + ids[:-1]], device=device)
        members = zip((first, second), audio, strict=True)
        mean = sum(d(memory[[clip]], tokens)[0, 1:].softmax(1) for d, memory in members) / 2
        assert score == pytest.approx(mean[range(len(ids)), ids].log().mean().item(), rel=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "t5", "llama"])
def test_transformers_decoders_search_what_teacher_forcing_scores(kind, device):
    from transformers import AutoConfig

    from simtl.checkpoint.pretrained import build_language_model

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 20}
    more = {"t5": {"d_kv": 8, "d_ff": 32}, "llama": {"intermediate_size": 32}}.get(kind, {})
    settings = AutoConfig.for_model(kind, **sizes, **more).to_dict()
    vocabulary = Vocabulary.of_words([WORDS])
    decoder = TransformersDecoder(build_language_model(settings), 24, vocabulary.size)
    decoder, audio = accelerate(decoder.to(device).eval()), torch.randn(3, 5, 24, device=device)
    config = DecodingConfig(max_tokens=8, samples=3)
    for search in (beam_search, sample):
        for clip, found in enumerate(search(decoder, audio, vocabulary, config)):
            for score, ids in found:
                tokens = torch.tensor([vocabulary.prompt + ids[:-1]], device=device)
                each = decoder(audio[[clip]], tokens)[0, 1:].log_softmax(1)[range(len(ids)), ids]
                assert score == pytest.approx(each.mean().item(), rel=1e-3)
