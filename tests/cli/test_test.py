import json
from dataclasses import replace

import pytest

from simtl.audio import read_audio, write_audio
from simtl.checkpoint import load_checkpoint
from simtl.manifest import read_manifest, read_predictions, write_manifest


@pytest.fixture
def score(cli, toy_model, tmp_path):
    def run(clips, *options):
        write_manifest(clips, tmp_path / "m.csv")
        arguments = ["--model", toy_model, tmp_path / "m.csv", "--metrics", "cider_d", *options]
        result = cli("test", *arguments, "--json")
        return result, json.loads(result.out or "{}")

    return run


@pytest.fixture
def clips(toy_manifest):
    return read_manifest(toy_manifest)


def test_a_score_comes_with_both_yardsticks_and_one_prediction_a_clip(score, clips, cli, tmp_path):
    result, report = score(clips, "-o", tmp_path / "p.csv")
    assert (result.status, report["clips"], report["notes"]) == (0, 6, [])
    assert set(report["yardsticks"]) == {"constant", "human"}
    assert report["scores"]["cider_d"] > 2 * report["yardsticks"]["constant"]["scores"]["cider_d"]
    again = cli(
        "evaluate", tmp_path / "p.csv", tmp_path / "m.csv", "--metrics", "cider_d", "--json"
    )
    assert json.loads(again.out)["scores"] == report["scores"]


def test_shuffled_audio_loses_the_score(score, clips):
    held_out = clips[-6:]
    shuffled = [replace(c, path=held_out[i - 2].path) for i, c in enumerate(held_out)]
    assert score(shuffled)[1]["scores"]["cider_d"] < score(held_out)[1]["scores"]["cider_d"] / 2


def test_clips_whose_audio_is_gone_are_counted_and_named(score, clips, tmp_path):
    lacking = [replace(clips[-6], path=tmp_path / "gone.wav"), *clips[-5:]]
    result, report = score(lacking)
    assert (result.status, report["clips"], report["clips_listed"]) == (1, 5, 6)
    assert "only 5 of 6 clips" in result.err
    assert score(lacking, "--partial")[0].status == 0
    assert "gone.wav" in report["notes"][0]
    assert report["scores"] == score(clips[-5:])[1]["scores"]


def test_an_unreadable_clip_is_listed_and_fails_the_command(score, clips, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    result, report = score([replace(clips[-6], path=tmp_path / "bad.wav"), *clips[-5:]])
    assert (result.status, report["clips"]) == (1, 5)
    assert "bad.wav" in result.err


def test_without_splits_only_clips_that_training_did_not_use_are_scored(score, clips):
    _, report = score([replace(clip, split=None) for clip in clips])
    assert (report["clips"], report["scores"]) == (6, score(clips)[1]["scores"])
    assert "15" in report["notes"][0]


def test_a_score_on_training_clips_says_so(score, clips):
    _, report = score([replace(clip, split="test") for clip in clips])
    assert "trained on 12 of these clips" in report["notes"][0]


def test_predictions_carry_their_model_and_warnings(score, clips, cli, toy_model, tmp_path):
    _, tested = score([replace(c, split="test") for c in clips], "-o", saved := tmp_path / "p.csv")
    assert saved.read_text().startswith("file_name,caption_predicted\n")

    def scored_again():
        return json.loads(
            cli("evaluate", saved, tmp_path / "m.csv", "--metrics=cider", "--json").out
        )

    assert scored_again()["model"] == tested["model"] == load_checkpoint(toy_model).checksum
    assert "trained on 12 of these clips" in tested["warnings"][0]
    saved.write_bytes(saved.read_bytes().replace(b"\n", b"\r\n"))
    assert scored_again()["warnings"] == tested["warnings"]
    saved.write_text(saved.read_text().replace("hums", "drones"))
    edited = scored_again()
    assert edited["model"] is None and "p.csv has changed since" in edited["warnings"][-1]


def test_retrieval_finds_each_kind_of_sound_by_its_caption(score, clips, cli, toy_model, tmp_path):
    _, report = score(clips[-6::2], "--retrieval")  # one clip of each kind, with two captions
    to_audio, to_text = report["retrieval"]["text_to_audio"], report["retrieval"]["audio_to_text"]
    assert (to_audio["r1"], to_audio["map10"], to_text["r1"], to_text["r5"]) == (1, 1, 0.5, 1)
    out = cli(
        "test", "--model", toy_model, tmp_path / "m.csv", "--retrieval", "--metrics=cider"
    ).out
    assert "R@1 1.0000 1.0000 to 1.0000 0.5000" in " ".join(out.split())
    assert "give --model once" in score(clips, "--retrieval", "--model", toy_model)[0].err


def test_an_absent_split_is_named(score, clips):
    result, _ = score(clips[:12])
    assert result.status == 1
    assert "no test clips" in result.err


def test_examples_stand_beside_the_truth(cli, toy_model, toy_manifest):
    result = cli("test", "--model", toy_model, toy_manifest, "--examples", 1, "--metrics", "bleu_4")
    name, model, truth, *_ = result.out.splitlines()
    assert (name, truth) == ("test/low0.wav", "  truth: A low tone hums")
    assert "hums" in model


def test_a_training_clip_is_known_after_conversion(score, clips, tmp_path):
    write_audio(tmp_path / "copy.flac", read_audio(clips[0].path, 16_000), 16_000)
    _, report = score([replace(clips[-1], path=tmp_path / "copy.flac"), *clips[-6:]])
    assert "trained on 1 of these clips" in report["notes"][0]


def test_an_ensemble_of_one_model_twice_is_that_model(score, clips, toy_model):
    assert score(clips, "--model", toy_model)[1]["scores"] == score(clips)[1]["scores"]


def test_a_split_may_be_spelled_as_manifests_spell_it(score, clips):
    assert score(clips, "--split", "Validation")[1]["clips"] == 3


def test_predictions_and_reports_replace_nothing_unasked(score, clips, tmp_path):
    for option, path in ("-o", tmp_path / "p.csv"), ("--report", tmp_path / "p.html"):
        path.write_text(theirs := "file_name,caption_predicted\na.wav,another system's\n")
        result, _ = score(clips, option, path)
        assert (result.status, result.out, path.read_text()) == (1, "", theirs)
        assert "--overwrite" in result.err
        assert score(clips, option, path, "--overwrite")[0].status == 0
        assert "test/low0.wav" in path.read_text()


def test_decoding_settings_reach_the_search(score, clips, tmp_path):
    score(clips, "decoding.max_tokens=2", "-o", tmp_path / "p.csv")
    assert all(len(text.split()) <= 2 for text in read_predictions(tmp_path / "p.csv").values())
    assert "decoding.bems" in score(clips, "decoding.bems=2")[0].err


def test_predictions_never_replace_their_manifest(score, clips, tmp_path):
    result, _ = score(clips, "-o", tmp_path / "m.csv", "--overwrite")
    assert "one of the inputs" in result.err and read_manifest(tmp_path / "m.csv")[0].captions
