import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import simtl
from simtl.audio import read_audio, write_audio
from simtl.checkpoint import read_config
from simtl.encoders import load_audio_encoder
from simtl.manifest import read_manifest, write_manifest
from simtl.metrics import normalise
from simtl.model import caption_loss
from simtl.training import train
from tests import toy


@pytest.fixture
def clips(toy_manifest):
    return read_manifest(toy_manifest)


@pytest.fixture
def run(toy_manifest, tmp_path):
    def start(*overrides, clips=None, out="out"):
        if clips:
            write_manifest(clips, tmp_path / "own.csv")
        manifest = tmp_path / "own.csv" if clips else toy_manifest
        return train(toy.settings(manifest, tmp_path / out, "score_test=false", *overrides))

    return start


def logged(model, column):
    with (model.parent / "logs" / "metrics.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file) if row[column]]


def weights(model):
    return load_file(model / "model.safetensors")


@pytest.mark.parametrize(
    ("row", "parts"),
    [
        ("bart", set()),
        ("contrastive", {"text_projection"}),
        ("translator", {"translator"}),
        ("shared", {"text_projection", "translator"}),
        ("momentum", {"text_projection", "translator"}),
    ],
)
def test_each_ablation_row_learns_with_its_own_parts(run, row, parts):
    model = run(f"ablation={row}", "train.epochs=3").model
    assert {name.split(".")[0] for name in weights(model)} == {
        "audio_projection",
        "decoder",
        *parts,
    }
    losses = logged(model, "caption_loss")
    assert losses[-1] < 0.9 * losses[0]
    assert list((model.parent / "logs").glob("events.out.tfevents.*"))


def test_a_run_past_its_best_epoch_stops_and_keeps_the_best_model(run, cli, toy_manifest):
    result = run("train.epochs=200", "train.patience=2", "train.validations_per_epoch=3")
    scores = logged(result.model, "val_cider_d")
    assert len(scores) == scores.index(max(scores)) + 1 + 2 * 3
    options = ["--split", "val", "--metrics", "cider_d", "--json", "--precision", "fp32"]
    kept = json.loads(cli("test", "--model", result.model, toy_manifest, *options).out)
    assert kept["scores"]["cider_d"] == pytest.approx(max(scores))


def test_only_models_from_late_in_training_can_be_kept(run):
    result = run("train.epochs=10", "train.keep_from=0.8", "train.patience=3")
    scores = logged(result.model, "val_cider_d")
    assert (len(scores), result.validation["cider_d"]) == (10, max(scores[7:]))
    assert run("train.keep_from=1", out="last").model.exists()


def test_a_killed_run_resumes_with_the_same_command_to_the_same_weights(
    run, toy_manifest, tmp_path, capsys
):
    overrides = ["train.epochs=12", "score_test=false"]
    whole, out = run(*overrides).model, tmp_path / "killed"
    command = ["train", *toy.TINY, f"data.manifest={toy_manifest}", f"out={out}", *overrides]
    with subprocess.Popen([sys.executable, "-m", "simtl", *command]) as process:
        while process.poll() is None and not (out / "resume.pt").exists():
            time.sleep(0.01)
        process.kill()
    with pytest.raises(simtl.SimtlError, match=r"train\.lr was 0\.01, not 0\.02"):
        run(*overrides, "train.lr=0.02", out="killed")
    resumed = run(*overrides, out="killed").model
    assert "resuming at epoch" in capsys.readouterr().err
    assert logged(resumed, "loss") == logged(whole, "loss")
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)


def test_finished_runs_and_other_peoples_folders_are_never_overwritten(run, clips, tmp_path):
    model = run(clips=clips).model
    stamp = (model / "model.safetensors").stat().st_mtime_ns
    assert run(clips=clips).model == model
    with pytest.raises(simtl.SimtlError, match="clips or captions have changed"):
        run(clips=clips[1:])
    assert (model / "model.safetensors").stat().st_mtime_ns == stamp
    shutil.copytree(model, tmp_path / "theirs" / "model")
    with pytest.raises(simtl.SimtlError, match="would be overwritten"):
        run(out="theirs")


def test_two_processes_follow_one_and_score_each_validation_clip_once(run):
    same = ["model.dropout=0", "train.batch_size=5", "train.lr=3e-3", "train.epochs=4"]
    one, two = (run(*same, f"train.devices={n}", out=str(n)).model for n in (1, 2))
    assert logged(two, "contrastive_loss") == pytest.approx(
        logged(one, "contrastive_loss"), rel=1e-3
    )
    for column in ("loss", "caption_loss"):
        assert logged(two, column) == pytest.approx(logged(one, column), rel=1e-3)
    for column in ("val_cider_d", "val_bleu_1", "val_distinct_captions"):
        assert logged(two, column) == pytest.approx(logged(one, column))


def test_a_test_clip_in_training_under_another_name_and_format_is_caught(run, clips, tmp_path):
    write_audio(tmp_path / "copy.flac", read_audio(clips[-1].path, toy.RATE), toy.RATE)
    leaky = [replace(clips[-1], path=tmp_path / "copy.flac", split="train"), *clips]
    with pytest.raises(simtl.SimtlError, match=r"copy\.flac = .*noise1\.wav.*drop_leaks=true"):
        run(clips=leaky)
    model = run("data.drop_leaks=true", clips=leaky).model
    assert simtl.load(model).config.training_data[0]["clips"]["train"] == 12


def test_missing_audio_is_named_and_unreadable_audio_stops_the_run(run, clips, tmp_path, capsys):
    (tmp_path / "bad.wav").write_text("not audio")
    extra = [replace(clips[0], path=tmp_path / name) for name in ("gone.wav", "bad.wav")]
    with pytest.raises(simtl.SimtlError, match=r"bad\.wav.*drop_unreadable=true"):
        run("data.partial=true", clips=extra + clips)
    assert "no audio for 1 of 14 train clips: gone.wav" in capsys.readouterr().err
    patched = run("data.drop_unreadable=true", "data.partial=true", clips=extra + clips).model
    assert logged(patched, "loss") == logged(run(out="clean").model, "loss")


def test_a_caption_without_words_is_refused(run, clips):
    with pytest.raises(simtl.SimtlError, match=r"low0\.wav is empty"):
        run(clips=[replace(clips[0], captions=("...",)), *clips[1:]])


def test_the_vocabulary_comes_from_training_rows_only(run, clips):
    held_out = [replace(clip, captions=("a zebra brays",)) for clip in clips[12:]]
    assert "zebra" not in (run(clips=clips[:12] + held_out).model / "tokenizer.json").read_text()


def test_a_run_starts_from_another_and_learns_new_words_from_mixed_data(run, toy_model, tmp_path):
    more = read_manifest(toy.write_task(tmp_path / "more", seed=1))[:4]
    write_manifest([replace(c, captions=("a fridge drones",)) for c in more], tmp_path / "more.csv")
    model = run(f"init={toy_model}", f"data.extra=['{tmp_path}/more.csv']", "train.lr=1e-4").model
    assert logged(model, "caption_loss")[0] < 0.7 * logged(toy_model, "caption_loss")[0]
    captioner = simtl.load(model)
    words = captioner.checkpoint.vocabulary
    assert words.decode(words.encode("a fridge hums")) == "a fridge hums"
    assert [source["source"] for source in captioner.config.training_data] == [
        "manifest.csv",
        "manifest.csv",
        "more.csv",
    ]
    with pytest.raises(simtl.SimtlError, match=r"model\.kernel was 45, not 3"):
        run(f"init={toy_model}", "model.kernel=3", out="other")


def test_a_default_that_is_asked_for_wins_over_the_parents_value(run):
    parent = run("model.dropout=0.3", "decoding.beams=2", "decoding.min_tokens=2").model
    child = read_config(
        run(f"init={parent}", "model.dropout=0.1", "decoding.beams=4", out="b").model
    )
    assert (child.model.dropout, child.decoding.beams, child.decoding.min_tokens) == (0.1, 4, 2)
    with pytest.raises(simtl.SimtlError, match="decoder was None, not openai-community/gpt2"):
        run(f"init={parent}", "decoder=openai-community/gpt2", out="c")


def test_scores_of_another_search_stay_off_the_models_card(toy_manifest, tmp_path):
    first = train(toy.settings(toy_manifest, tmp_path))
    again = train(toy.settings(toy_manifest, tmp_path, "decoding.max_tokens=1"), overwrite=True)
    assert read_config(first.model).scores["test"] == first.test.scores.corpus
    assert again.test.scores.corpus != first.test.scores.corpus


def test_training_keeps_within_slurms_share_of_cores(run, monkeypatch):
    threads, seen = torch.get_num_threads(), set()
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setattr(
        "simtl.training.loop.lr_factor", lambda *_: seen.add(torch.get_num_threads()) or 1
    )
    run()
    assert (seen, torch.get_num_threads()) == ({1}, threads)


def test_features_computed_elsewhere_train_and_score_without_audio(run, clips, tmp_path):
    rng = np.random.default_rng(0)
    for clip in clips[:-1]:
        (folder := tmp_path / "features" / clip.split).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{clip.path.stem}.npy", rng.normal(size=(7, 16)))
    soundless = [replace(c, path=tmp_path / c.split / c.path.name) for c in clips]
    overrides = ["encoder=npy", f"encoder_weights={tmp_path}/features", "score_test=true"]
    report = run(*overrides, clips=soundless).test
    assert (len(report.predictions), report.listed) == (5, 6)


@pytest.mark.parametrize(
    "override", ["precision=bf16", "data.fresh_views=true", "data.views=0", "train.accumulate=2"]
)
def test_other_ways_to_train_give_finite_losses_of_their_own(run, override):
    losses = logged(run(override).model, "loss")
    assert np.isfinite(losses).all()
    assert losses != logged(run(out="usual").model, "loss")


def test_the_plus_recipe_captions_by_consensus_whatever_the_batch(run, clips):
    model = run("recipe=plus", "train.epochs=25", "train.keep_from=1").model
    captioner, paths = simtl.load(model, precision="fp32"), [clip.path for clip in clips[-6:]]
    together = captioner.caption(paths)
    assert [c.text for c in together] == [captioner.caption(path).text for path in paths]
    for clip, caption in zip(clips[-6:], together, strict=True):
        assert caption.text in map(normalise, clip.captions)
    assert any(c.top() != sorted(c.top(), key=lambda other: -other.score) for c in together)


def test_a_model_saved_before_early_stopping_existed_keeps_its_search(toy_model, tmp_path):
    old = shutil.copytree(toy_model, tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    del config["decoding"]["early_stopping"], config["decoding"]["samples"]
    config |= {"format_version": 1, "style_tokens": []}
    (old / "config.json").write_text(json.dumps(config))
    expected = replace(read_config(toy_model).decoding, early_stopping=False)
    assert simtl.load(old).config.decoding == expected != read_config(toy_model).decoding


def test_a_folder_whose_name_starts_with_a_tilde_is_no_ones_home(
    toy_manifest, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    train(toy.settings(toy_manifest, "~nobody9", "score_test=false"))
    assert (tmp_path / "~nobody9" / "model" / "config.json").exists()


def test_a_loss_that_is_not_finite_stops_the_run(run, monkeypatch):
    monkeypatch.setattr(
        "simtl.training.objective.caption_loss",
        lambda *inputs: caption_loss(*inputs) * torch.nan,
    )
    with pytest.raises(simtl.SimtlError, match=r"not finite in epoch 0\.33"):
        run()


def test_a_group_on_both_sides_of_a_split_is_a_leak(run, clips):
    grouped = [replace(clips[0], group="g"), *clips[1:-1], replace(clips[-1], group="g")]
    with pytest.raises(simtl.SimtlError, match=r"low0\.wav and .* share the group g"):
        run(clips=grouped)


def test_silence_on_both_sides_is_no_leak(run, clips, tmp_path):
    for name in ("a.wav", "b.wav"):
        write_audio(tmp_path / name, np.zeros(8000), toy.RATE)
    quiet = [
        replace(clips[0], path=tmp_path / "a.wav"),
        replace(clips[-1], path=tmp_path / "b.wav"),
    ]
    assert run(clips=clips + quiet).captioner.config.training_data[0]["clips"]["train"] == 13


def test_clips_that_the_init_model_learned_cannot_be_held_out(run, clips, toy_model):
    moved = [replace(clips[0], split="val"), *clips[1:]]
    with pytest.raises(simtl.SimtlError, match=r"init model was trained on .*low0\.wav \(val\)"):
        run(f"init={toy_model}", clips=moved)
    result = run(f"init={toy_model}", "data.drop_leaks=true", clips=moved)
    assert clips[0].path not in [clip.path for clip in result.held_out]


def test_a_run_does_not_go_on_with_other_encoder_weights_or_without_its_model(run, monkeypatch):
    model = run().model
    with monkeypatch.context() as patch:
        other = lambda name, hardware, *_: load_audio_encoder(name, hardware, "random")  # noqa: E731
        patch.setattr("simtl.training.inputs.load_audio_encoder", other)
        with pytest.raises(simtl.SimtlError, match="weights have changed"):
            run()
    shutil.rmtree(model)
    with pytest.raises(simtl.SimtlError, match="finished run"):
        run("seed=5")


def test_a_terminated_run_does_not_look_like_a_finished_one(run, monkeypatch):
    def terminate(*_):
        signal.raise_signal(signal.SIGTERM)
        return 1.0

    monkeypatch.setattr("simtl.training.loop.lr_factor", terminate)
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stop:
        run()
    assert stop.value.code == 143
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_full_disk_gets_one_line_and_the_run_resumes(run):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    whole = run(out="whole").model
    for room in (100_000, 2 * (whole / "model.safetensors").stat().st_size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(simtl.SimtlError, match="free some space"):
                run()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    torch.testing.assert_close(weights(run().model), weights(whole), rtol=0, atol=0)


def test_a_run_goes_on_with_moved_data_other_devices_and_other_decoding(toy_manifest, tmp_path):
    data, out = shutil.copytree(toy_manifest.parent, tmp_path / "data"), tmp_path / "out"
    train(toy.settings(data / "manifest.csv", out, "score_test=false"))
    leftovers = [out / ".0123.partial", out / "model" / ".tmpAb3xYz"]
    for leftover in leftovers:
        leftover.write_text("of a killed save")
    moved = data.rename(tmp_path / "moved") / "train" / ".." / "manifest.csv"
    others = ["train.epochs=3", "train.devices=2", "decoding.beams=2", "score_test=false"]
    model = train(toy.settings(moved, out, *others)).model
    assert logged(model, "step")[-1] == 9
    assert not any(leftover.exists() for leftover in leftovers)
    with pytest.raises(simtl.SimtlError, match=r"give train\.epochs=3 or more"):
        train(toy.settings(moved, out))


def test_missing_test_audio_fails_a_run_unless_partial_data_was_asked_for(cli, clips, tmp_path):
    write_manifest([*clips, replace(clips[-1], path=tmp_path / "gone.wav")], tmp_path / "own.csv")
    command = ["train", *toy.TINY, f"data.manifest={tmp_path}/own.csv", f"out={tmp_path}/out"]
    refused = cli(*command)
    assert (refused.status, "data.partial=true" in refused.err) == (1, True)
    assert cli(*command, "data.partial=true").status == 0


def test_an_unexpected_error_while_saving_is_not_called_a_full_disk(run, monkeypatch):
    def fail(*_):
        raise RuntimeError("a fault of ours")

    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(RuntimeError, match="a fault of ours"):
        run()
