"""The neural metrics. FENSE runs on stand-ins, and `scripts/parity` holds it to aac-metrics."""

import hashlib

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from simtl import SimtlError
from simtl.metrics import METRICS, evaluate, files
from simtl.metrics import published as published_check
from simtl.metrics.catalogue import Scorer
from simtl.metrics.measure import mean_of
from simtl.metrics.neural import CaptionEncoder
from tests.loopback import serve

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a dog barks and rain falls on roof the".split()  # noqa: SIM905
CANDIDATES = ["a dog barks and", "rain falls", "the dog", "rain falls on a roof"]
REFERENCES = [["a dog barks", "the dog"], ["rain"], ["a dog barks"], ["rain falls on a roof"]]


@pytest.fixture
def bert(scoring_files):
    """A tiny BERT saved as both models; returns its token states for one caption."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, initializer_range=0.5, **sizes)
    model = BertModel(config).eval().requires_grad_(False)
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})
    for name in ("paraphrase-TinyBERT-L6-v2", "tiny-bert"):
        model.save_pretrained(scoring_files / name)
        tokenizer.save_pretrained(scoring_files / name)
    (files.sentence_model() / "sentence_bert_config.json").write_text('{"max_seq_length": 128}')
    model.states = lambda text: model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
    return model


@pytest.fixture
def detector(bert, scoring_files, monkeypatch):
    """A checkpoint of the published layout that fires on half of the candidates; returns which."""
    weight = torch.randn(6, 16)
    logits = torch.stack([bert.states(text)[0] for text in CANDIDATES]) @ weight[5]
    middle = logits.quantile(0.5)
    state = {f"encoder.{name}": value for name, value in bert.state_dict().items()}
    state["encoder.embeddings.position_ids"] = torch.arange(512)[None]
    state |= {"clf.weight": weight, "clf.bias": (np.log(9) - middle).repeat(6)}
    path = scoring_files / files.DETECTOR
    torch.save({"model_type": "someone/tiny-bert", "num_classes": 6, "state_dict": state}, path)
    monkeypatch.setattr(files, "DETECTOR_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    return (logits > middle).numpy()


def test_published_parts_give_the_published_wholes(published):
    scorer = Scorer([], [])
    scorer.cider_d, scorer.spice = mean_of(published["cider_d"]), mean_of(published["spice"])
    scorer.similarity = np.array(published["sbert_sim"])
    scorer.error_probability = np.array(published["error_prob"])
    for name, corpus in {"spider": 0.30967, "spider_fl": 0.30867, "fense": 0.51725}.items():
        measure = METRICS[name].measure(scorer)
        assert measure.corpus == pytest.approx(corpus, abs=5e-6)
        assert measure.per_clip == pytest.approx(published[name], abs=1e-6)


def test_fense_is_the_mean_cosine_cut_to_a_tenth_where_the_detector_fires(bert, detector):
    def cosine(a, b):
        return torch.cosine_similarity(bert.states(a).mean(0), bert.states(b).mean(0), 0).item()

    pairs = zip(CANDIDATES, REFERENCES, strict=True)
    similarity = np.array([np.mean([cosine(c, r) for r in captions]) for c, captions in pairs])
    _, per_clip = evaluate(CANDIDATES, REFERENCES, ["fer", "fense"])
    assert list(per_clip["fer"]) == list(detector)
    assert per_clip["fense"] == pytest.approx(similarity * np.where(detector, 0.1, 1), abs=1e-5)


def test_a_second_system_does_not_encode_the_references_again(bert, monkeypatch):
    first = evaluate(CANDIDATES, REFERENCES, ["sbert_sim"]).corpus
    seen, encode = [], CaptionEncoder.__call__
    monkeypatch.setattr(CaptionEncoder, "__call__", lambda s, c: seen.extend(c) or encode(s, c))
    assert evaluate(CANDIDATES, REFERENCES, ["sbert_sim"]).corpus == first
    assert seen == CANDIDATES


def test_bertscore_is_the_packages():
    """The figures are bert-score 0.3.13's F1 on roberta-base, beside transformers 5.27.1."""
    clips = {
        "A dog barks.": ["a dog is barking in a yard", "barking and growling"],
        "rain is pouring onto a tin roof while thunder rumbles": [
            "heavy rain falls on a roof",
            "thunder claps during a downpour",
            "water drips",
        ],
        "someone's typing on a keyboard": ["a high-pitched whistle blows"],
        "birds chirp": ["birds chirp", "a car passes"],
        "a a a a": ["an engine idles"],
        "": ["wind blows"],  # the package sets an empty caption's score to 0
    }
    scores = evaluate(list(clips), list(clips.values()), ["BERTScore"]).per_clip["bertscore"]
    assert scores == pytest.approx([0.909694, 0.908646, 0.833554, 1, 0.766563, 0], abs=1e-5)


def test_bertscore_fetches_nothing_unless_it_is_named(monkeypatch):
    monkeypatch.setenv("SIMTL_JAVA", "absent")
    scores = evaluate(CANDIDATES, REFERENCES)
    assert "bertscore" not in scores.corpus | scores.skipped


def test_other_weights_are_never_reported_as_the_detector(scoring_files):
    (scoring_files / files.DETECTOR).write_bytes(b"cut short")
    with pytest.raises(SimtlError, match="not the published file"):
        evaluate(CANDIDATES, REFERENCES, ["fer"])


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer*"])
def test_a_model_folder_with_files_missing_gives_no_score(bert, lost):
    for path in files.sentence_model().glob(lost):
        path.unlink()
    with pytest.raises(SimtlError, match="cannot be loaded"):
        evaluate(CANDIDATES, REFERENCES, ["sbert_sim"])


def test_doctor_fetches_the_detector_though_another_download_fails(detector, cli, monkeypatch):
    path = files.detector_checkpoint()
    weights = path.read_bytes()
    path.write_bytes(weights[:100])
    with serve({"detector": weights}) as server:
        monkeypatch.setattr(files, "DETECTOR_URL", f"{server.url}/detector")
        monkeypatch.setattr(files, "CORENLP_URL", f"{server.url}/absent")
        monkeypatch.setattr(files, "MAVEN_URL", f"{server.url}/absent")
        result = cli("doctor", "--fetch")
    states = {line[:18].strip(): line[18:] for line in result.out.splitlines()}
    assert result.status == 1
    assert "HTTP 404" in result.err
    assert states["FENSE"] == "ready"
    assert states["SPICE"].startswith("not ready: CoreNLP")


@pytest.mark.parametrize(
    ("column", "value", "status", "verdict"),
    [("rouge_l", 1, 0, "agrees"), ("rouge_l", 0.9, 1, "DIFFERS"), ("spice", 1, 1, "No SPICE")],
)
def test_doctor_verifies_against_published_values(column, value, status, verdict, cli, monkeypatch):
    monkeypatch.setenv("SIMTL_JAVA", "absent")
    rows = [f"cands,mrefs,best_fense.cands.{column}", f"a dog,\"['a dog', 'rain']\",{value}"]
    with serve({"outputs": "\n".join(rows).encode()}) as server:
        monkeypatch.setattr(published_check, "URL", f"{server.url}/outputs")
        result = cli("doctor", "--verify")
    assert result.status == status
    assert verdict in result.out
