"""Several sets in one run: their styles, their weights, and a test split that stays whole."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import simtl
from simtl.errors import SimtlError
from simtl.manifest import read_manifest, write_manifest
from simtl.training import Objective, read_settings
from simtl.training.resolving import absolute_paths
from simtl.training.self_critical import SelfCritical
from tests.model.test_other_decoders import published
from tests.training.arrays import CAPTIONS, last_state

TERSE = dict(zip(CAPTIONS, ["barking", "rainfall", "chatter", "ringing"], strict=True))


def terse(clip):
    return replace(clip, captions=(TERSE[clip.captions[0]],))


@pytest.fixture
def clips(task):
    return read_manifest(task / "clips.csv")


@pytest.fixture
def extra(clips, tmp_path):
    write_manifest([terse(c) for c in clips if c.split == "train"], tmp_path / "terse.csv")
    return [str(tmp_path / "terse.csv")]


def said(model, clips, **decoding):
    return [each.text for each in simtl.load(model, decoding=decoding).caption(clips)]


def assert_same_weights(first, second):
    torch.testing.assert_close(last_state(first)[0], last_state(second)[0], rtol=0, atol=0)


def test_captions_take_the_style_that_is_asked_for(run, clips, extra):
    result = run(data__extra=extra, train__epochs=12, train__keep_from=0.9)
    held_out = [clip for clip in clips if clip.split != "train"]
    assert said(result.model, held_out) == [clip.captions[0] for clip in held_out]
    assert said(result.model, held_out, style="clips") == said(result.model, held_out)
    in_brief = [terse(clip).captions[0] for clip in held_out]
    assert said(result.model, held_out, style="Terse") == in_brief
    assert said([result.model] * 2, held_out, style="terse") == in_brief

    vocabulary = result.captioner.checkpoint.vocabulary
    assert set(vocabulary.styles.values()) <= set(vocabulary.suppressed)
    assert not set(vocabulary.encode("<Style> terse")) & set(vocabulary.styles.values())
    with pytest.raises(SimtlError, match="style=long is unknown: choose among clips, terse"):
        said(result.model, held_out, style="long")
    with pytest.raises(SimtlError, match="style=long is unknown"):
        run("other", data__extra=extra, decoding__style="long")


def test_a_column_gives_styles_and_each_clip_validates_in_its_own(
    run, clips, tmp_path, monkeypatch
):
    def rewards(self, samples, rows):
        for drawn, row in zip(samples, rows, strict=True):
            texts = [self.references[row][0], *map(self.vocabulary.decode, drawn)]
            wanted, *written = (text.startswith(tuple(TERSE.values())) for text in texts)
            agreeing.extend(each == wanted for each in written)
        return original(self, samples, rows)

    original, agreeing = SelfCritical.rewards, []
    monkeypatch.setattr(SelfCritical, "rewards", rewards)
    train = [clip for clip in clips if clip.split == "train"]
    both = [
        replace(c, captions=(c.captions[0], *terse(c).captions), styles=("", "tag")) for c in train
    ]
    val = [replace(terse(clip), styles=("tag",)) for clip in clips[22:24]] + clips[24:26]
    write_manifest(both + val, manifest := tmp_path / "mixed.csv")
    assert [c.styles for c in read_manifest(manifest)] == [c.styles for c in both + val]
    result = run(data__manifest=str(manifest), train__epochs=12, scst__epochs=1)
    assert list(result.captioner.checkpoint.vocabulary.styles) == ["mixed", "tag"]
    assert result.validation["rouge_l"] == pytest.approx(1)
    assert 0.8 * len(agreeing) < sum(agreeing)


def test_one_style_has_no_token_and_init_may_add_styles(run, clips, extra, tmp_path):
    plain = run("plain")
    assert len(plain.captioner.checkpoint.vocabulary.prompt) == 2
    with pytest.raises(SimtlError, match="trained on several styles: leave it out"):
        said(plain.model, clips[:1], style="clips")
    two = run("two", init=str(plain.model), data__extra=extra)
    calls = [replace(clip, captions=("a new sound",)) for clip in clips]
    write_manifest(calls, tmp_path / "calls.csv")
    three = run("three", init=str(two.model), data__manifest=str(tmp_path / "calls.csv"))
    before, after = (simtl.load(each.model).checkpoint.vocabulary for each in (two, three))
    assert before.styles.items() < after.styles.items()
    assert (list(after.styles), after.style) == (["clips", "terse", "calls"], "calls")
    assert after.decode([after.prompt[-1], *after.encode("a new sound")]) == "a new sound"


@pytest.mark.parametrize(("kind", "rank"), [("bart", 0), ("gpt2", 0), ("llama", 8), ("t5", 0)])
def test_published_decoders_take_styles(run, clips, extra, tmp_path, kind, rank):
    # T5 has spare rows, as published ones do. A frozen table must be loud enough to choose with.
    options = {"t5": {"vocab_size": 130, "dropout_rate": 0}, "llama": {"initializer_range": 0.2}}
    source = published(tmp_path / kind, kind, **{"vocab_size": 120} | options.get(kind, {}))
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=["<pad>", "</s>", "<s>"], show_progress=False)
    tokenizer.train_from_iterator([*TERSE, *TERSE.values()], trainer)
    tokenizer.add_tokens([f"<{n}>" for n in range(120 - tokenizer.get_vocab_size())])
    marks = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **marks).save_pretrained(source)

    changes = {"decoder": source, "lora__rank": rank, "model__bart__ffn_width": 64}
    changes |= {"train__epochs": 12, "train__keep_from": 0.9, "train__cycle_epochs": None}
    result = run(data__extra=extra, **changes)
    for narrow in {False, kind == "bart"}:
        for style in ("clips", "terse"):
            texts = said(result.model, clips[-4:], style=style, trained_tokens_only=narrow)
            assert {text.startswith((*TERSE.values(),)) for text in texts} == {style == "terse"}, (
                texts
            )
    shutil.copy(extra[0], tmp_path / "third.csv")
    more = {"init": str(result.model), "data__extra": [str(tmp_path / "third.csv")]}
    third = run("third", **more, **changes | {"train__epochs": 1})
    assert simtl.load(third.model).checkpoint.vocabulary.size == 123


def test_a_run_from_before_styles_resumes_without_them(run, extra):
    whole = run("whole", data__extra=extra, data__styles=False)
    path = run(data__extra=extra, data__styles=False, train__epochs=1).model.parent / "run.json"
    record = json.loads(path.read_text())
    del record["settings"]["data"]["styles"], record["settings"]["data"]["weights"]
    path.write_text(json.dumps(record))
    assert_same_weights(run(data__extra=extra), whole)
    assert not run(data__extra=extra).captioner.checkpoint.vocabulary.styles


def test_weights_say_how_much_of_each_set_an_epoch_visits(run, extra):
    visits = []

    class Counting(Objective):
        def forward(self, batch):
            visits.extend(batch.clips)
            return super().forward(batch)

    changes = {"data__extra": extra, "data__weights": [2, 0.2]}
    run("counted", Counting, train__epochs=6, **changes)
    epochs = [Counter(visits[start : start + 48]) for start in range(0, 6 * 48, 48)]
    assert len(visits) == 6 * (2 * 22 + 4)
    assert all([epoch[clip] for clip in range(22)] == [2] * 22 for epoch in epochs)
    assert len({clip for epoch in epochs[:5] for clip in epoch if clip >= 22}) == 5 * 4
    assert set(visits) == set(range(44))

    run(train__epochs=1, **changes)
    assert_same_weights(run(**changes), run("whole", **changes))
    even = run("even", data__extra=extra, data__weights=[1, 1])
    assert_same_weights(even, run("unweighted", data__extra=extra))
    with pytest.raises(SimtlError, match=r"data\.weights=.*: give 2"):
        run("short", data__extra=extra, data__weights=[1])


def test_an_extra_set_may_be_a_dataset(run, clips, tmp_path, monkeypatch):
    monkeypatch.setattr("simtl.training.corpus.prepare_audiocaps", lambda *_: map(terse, clips))
    config = run(data__extra=["audiocaps"]).captioner.config
    assert [(s["source"], s["styles"]) for s in config.training_data] == [
        ("clips.csv", ["clips"]),
        ("audiocaps v1", ["audiocaps"]),
    ]
    (tmp_path / "mine.yaml").write_text("data: {extra: [audiocaps, more.csv]}")
    settings = absolute_paths(read_settings([str(tmp_path / "mine.yaml")]))
    assert settings.data.extra == ["audiocaps", str(tmp_path / "more.csv")]


def test_pretraining_and_extra_sets_leave_the_test_split_whole(run, clips, tmp_path):
    write_manifest([*clips[:26], replace(clips[-1], split="train")], tmp_path / "wide.csv")
    wide, testing = str(tmp_path / "wide.csv"), {"score_test": True, "data__drop_leaks": True}
    parent = str(run("parent", data__manifest=wide).model)
    with pytest.raises(SimtlError, match=r"init model was trained on .*29\.wav \(test\)"):
        run(init=parent)
    tuned, mixed = run(init=parent, **testing), run("mixed", data__extra=[wide], **testing)
    assert tuned.test.clips == mixed.test.clips == clips[26:]
    assert not mixed.test.scores.warnings
    [warning] = json.loads((tuned.model.parent / "scores.json").read_text())["warnings"]
    assert "trained on 1 of these clips" in warning
    assert "29.wav" in warning
