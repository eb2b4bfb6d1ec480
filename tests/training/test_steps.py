"""The optimiser, the batches and whole runs, on arrays in place of audio, so on any device."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from simtl.training import loop
from simtl.training.loop import lr_factor, make_optimiser
from simtl.training.objective import Objective, Step
from simtl.training.processes import Processes
from simtl.training.self_critical import SelfCritical
from simtl.training.settings import TrainSettings
from tests import tiny
from tests.training.arrays import CAPTIONS, last_state, logged


def test_each_part_steps_at_its_own_rate():
    net = tiny.model()
    net.add_twin()
    settings = TrainSettings(lr=0.01, projection_lr=0.5, translator_lr=0.1, pretrained_lr=0.2)
    for pretrained, decoder_lr in ((False, 0.01), (True, 0.2)):
        groups = make_optimiser(Step(net, tiny.objective(net)), settings, pretrained).param_groups
        rates = {p: group["lr"] for group in groups for p in group["params"]}
        parts = net.decoder, net.audio_projection, net.text_projection, net.translator, net.twin
        found = [{rates[p] for p in part.parameters() if p.requires_grad} for part in parts]
        assert found == [{decoder_lr}, {0.5}, {0.5}, {0.1}, {0.1}]


@pytest.mark.parametrize("epoch", [0, 1, 2, 3.999, 4, 6, 9.5, 19.9])
def test_the_schedule_is_the_papers(epoch):
    paper = 0.5 ** (epoch // 4) * (0.1 + 0.9 * (1 + math.cos(2 * math.pi * epoch / 4)) / 2)
    assert lr_factor(epoch, 4) == pytest.approx(paper)
    assert lr_factor(epoch, 4, warmup_epochs=2) == pytest.approx(paper * min(1, epoch / 2))


@pytest.mark.parametrize("epochs", [2, 5])
def test_a_decay_that_ends_with_training_follows_its_length(run, epochs):
    rates = logged(run(train__epochs=epochs, train__cycle_epochs=None), "lr")
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] == pytest.approx(1e-3, rel=0.2)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_learns_the_task(run, device, precision):
    compile_ = device == "cuda" and precision == "bf16"
    changes = {"train__epochs": 40, "train__cycle_epochs": None, "train__compile": compile_}
    result = run(device=device, precision=precision, score_test=True, decoding__beams=1, **changes)
    assert sorted(result.test.captions) == sorted(CAPTIONS)
    assert logged(result, "val_loss")[-1] < 0.3 * logged(result, "val_loss")[0]


def test_workers_give_the_same_batches_even_if_the_cache_loses_an_entry(run, device, monkeypatch):
    alone = run("alone", device=device, model__dropout=0)
    monkeypatch.setattr("simtl.encoders.text._read", lose_one(), raising=True)
    loaded = run("loaded", device=device, model__dropout=0, train__workers=1)
    assert logged(loaded, "loss") == pytest.approx(logged(alone, "loss"), rel=1e-3)


def lose_one():
    from simtl.encoders import NotCached, text

    read = text._read

    def flaky(store, caption):
        if torch.utils.data.get_worker_info() and caption == CAPTIONS[1]:
            raise NotCached(caption)
        return read(store, caption)

    return flaky


def test_a_step_on_the_gpus_path_waits_for_the_device_once(run, device, monkeypatch):
    counts = []

    def count(owner, name):
        function = getattr(owner, name)

        def counted(first, *rest):
            first.skip_padding = False
            with tiny.Waits() as waits:
                result = function(first, *rest)
            counts.append(waits.count)
            return result

        monkeypatch.setattr(owner, name, counted)

    for place in ((Objective, "forward"), (loop, "take_step"), (Processes, "mean")):
        count(*place)
    run(device=device, train__epochs=1)
    assert counts == [0, 0, 1] * 3


def test_accumulating_two_half_batches_is_one_whole(run):
    same = {"model__dropout": 0, "model__text_branch": False, "train__cycle_epochs": 1e9}
    whole = run("whole", train__batch_size=22, **same)
    halves = run("halves", train__batch_size=11, train__accumulate=2, **same)
    for column in ("loss", "grad_norm"):
        assert logged(halves, column) == pytest.approx(logged(whole, column), rel=1e-4)


def test_two_epochs_extended_to_four_equal_four_bit_for_bit(run):
    four = run("four", train__epochs=4)
    run("two", train__epochs=2)
    extended = run("two", train__epochs=4)
    assert logged(extended, "loss") == logged(four, "loss")
    torch.testing.assert_close(last_state(extended), last_state(four), rtol=0, atol=0)
    models = (load_file(result.model / "model.safetensors") for result in (extended, four))
    torch.testing.assert_close(*models, rtol=0, atol=0)


def test_extending_a_run_loses_no_model_and_leaves_no_stale_score(run, tmp_path):
    first = run(train__keep_from=1, score_test=True)
    weights, scores = first.model / "model.safetensors", tmp_path / "out" / "scores.json"
    before = weights.read_bytes()
    scores.write_text("of the shorter run")
    run(train__keep_from=1, train__epochs=4)
    assert weights.read_bytes() != before
    assert (tmp_path / "out/before-extension-6/model/model.safetensors").read_bytes() == before
    run(train__keep_from=1, train__epochs=4, score_test=True)
    assert "cider_d" in scores.read_text()


def test_a_run_that_stopped_early_says_so_when_extended(run, capsys):
    run(train__epochs=50, train__patience=1)
    run(train__epochs=60, train__patience=1)
    assert "raise train.patience" in capsys.readouterr().err


def test_lora_on_a_model_of_whole_words_still_learns_its_embeddings(run):
    parent = run("parent").model
    before, after = (
        load_file(m / "model.safetensors")
        for m in (parent, run(init=str(parent), lora__rank=2).model)
    )
    changed = {
        n for n in before if n.startswith("decoder.") and not torch.equal(before[n], after[n])
    }
    assert {name.split(".")[-2] for name in changed} == {"q_proj", "v_proj", "lm_head"}


def test_the_best_checkpoints_are_kept_and_averaged(run, cli, tmp_path):
    result = run(train__epochs=6, train__keep=3, train__monitor="loss")
    ranked = sorted(zip(logged(result, "val_loss"), range(3, 19, 3), strict=True))
    kept = sorted((tmp_path / "out" / "best").iterdir())
    assert {folder.name for folder in kept} == {f"step-{step}" for _, step in ranked[:3]}
    assert result.validation["loss"] == pytest.approx(ranked[0][0])

    assert cli("average", *kept, "-o", tmp_path / "mean").status == 0
    mean, *parts = (load_file(f / "model.safetensors") for f in (tmp_path / "mean", *kept))
    torch.testing.assert_close(mean, {name: sum(p[name] for p in parts) / 3 for name in mean})
    assert "--overwrite" in cli("average", *kept[:2], "-o", tmp_path / "mean").err
    other = run("other", seed=1).model
    assert "differ in their seed" in cli("average", kept[0], other, "-o", tmp_path / "x").err


def test_self_critical_training_raises_the_reward_and_resumes_bit_for_bit(run, device):
    same = {"device": device, "train__epochs": 6, "scst__lr": 0.2, "scst__cross_entropy": 0}
    whole = run("whole", scst__epochs=8, **same)
    rewards = logged(whole, "reward")
    assert len(rewards) == 8 * 3
    assert np.mean(rewards[-6:]) > 1.3 * np.mean(rewards[:6])
    if device == "cpu":
        for epochs in (0, 3, 8):
            parts = run("parts", scst__epochs=epochs, **same)
        assert logged(parts, "reward") == rewards


def test_a_broken_ending_earns_no_reward(run, monkeypatch):
    found = []

    def stop(objective, batch):
        texts = ["a dog barks", "a dog barks and a", "a dog", "two men talk"]
        samples = [[objective.vocabulary.encode(text) for text in texts]]
        found.extend(objective.rewards(samples, (0,))[0].tolist())
        raise StopAsyncIteration

    monkeypatch.setattr(SelfCritical, "forward", stop)
    with pytest.raises(StopAsyncIteration):
        run(scst__epochs=1)
    assert found[0] == pytest.approx(10)
    assert found[0] > found[2] > found[1] == found[3] == 0


def test_logs_reach_wandb_offline(run, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path))
    run(logger="wandb")
    [record] = (tmp_path / "out" / "logs").glob("wandb/offline-run-*/*.wandb")
    for name in ("grad_norm", "val_loss", "train.batch_size", "captions"):
        assert name.encode() in record.read_bytes()


def test_logs_reach_tensorboard_whatever_the_tasks_rank(run, tmp_path, monkeypatch):
    from lightning.fabric.utilities import rank_zero_only
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setattr(rank_zero_only, "rank", 3)  # as SLURM_PROCID=3 makes it
    monkeypatch.setenv("SLURM_PROCID", "3")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    run(logger="tensorboard")
    tags = EventAccumulator(str(tmp_path / "out" / "logs")).Reload().Tags()
    assert {"loss", "grad_norm", "val_loss", "val_broken_endings"} <= set(tags["scalars"])
    assert {tag.partition("/")[0] for tag in tags["tensors"]} == {"settings", "captions"}


def test_a_finished_run_says_when_the_code_differs_and_keeps_its_results(run, monkeypatch, capsys):
    first = run(score_test=True)
    predictions = first.model.parent / "predictions.csv"
    predictions.write_text("edited")
    assert not any("code differs" in remark for remark in run(score_test=True).test.notes)
    code = {"commit": None, "source": "edited"}
    monkeypatch.setattr("simtl.training.run_folder.source_code", lambda: code)
    again = run(score_test=True, decoding__beams=2)
    assert any("code differs" in remark for remark in again.test.notes)
    assert again.captioner.generator.decoding == replace(first.captioner.config.decoding, beams=2)
    assert predictions.read_text() == "edited"
