import json
from pathlib import Path

import numpy as np
import pytest

from simtl.audio import read_audio, write_audio
from simtl.audio.clips import read_clip
from simtl.audit import audit, report_html
from simtl.audit.cues import measure
from simtl.audit.interventions import round_trip
from simtl.clip import Clip
from simtl.data.seen import Seen
from simtl.encoders import AudioEncoder
from simtl.errors import SimtlError
from simtl.manifest import read_manifest
from simtl.metrics.intervals import group_intervals
from simtl.metrics.measure import mean_of
from tests import toy

RATE = 16_000


class ChannelRule:
    """A probe that calls whatever has been through a codec a spoof."""

    classes, multi_label, prior, sample_rate = ("genuine", "spoof"), False, (0.5, 0.5), RATE
    seen = Seen()

    def predict(self, sources):
        waves = (read_clip(s, RATE) if isinstance(s, Clip) else s for s in sources)
        return np.array(
            [[0.2, 0.8] if measure(w, RATE)["bandwidth"] < 7000 else [0.8, 0.2] for w in waves]
        )

    def uses(self, clips):
        return [None] * len(clips)


def write_clips(folder, cells):
    """Half a second of noise for each (label, whether it is coded, domain)."""
    lines = ["path,label,Domain"]
    for number, (label, coded, domain) in enumerate(cells):
        wave = toy.sound("noise", number + 1000 * len(cells), 0.5).astype(np.float32)
        wave = round_trip(wave, RATE, "libmp3lame", 16, RATE) if coded else wave
        write_audio(folder / f"{number}.wav", wave, RATE)
        lines.append(f"{number}.wav,{label},{domain}")
    (folder / "clips.csv").write_text("\n".join(lines))
    return folder / "clips.csv"


CONFOUNDED = [("genuine", False, "lab"), ("spoof", True, "lab")] * 12
BALANCED = [(label, coded, "wild") for label in ChannelRule.classes for coded in (0, 1)] * 7


def test_mp3_on_both_classes_takes_the_channel_rule_from_all_right_to_half(tmp_path):
    result = audit(write_clips(tmp_path, CONFOUNDED), ChannelRule())
    effects = result.model.interventions
    assert (effects["mp3"].before, effects["mp3"].after) == (1, 0.5)
    assert effects["mp3"].interval[1] < 0 == effects["gain"].change
    assert effects["mp3"].worst_labels == {"genuine": -1}
    worst = effects["mp3"].most_changed[0]
    assert (worst.truth, worst.before, worst.after) == ("genuine", "genuine (80%)", "spoof (80%)")
    warnings = " ".join(f.title for f in result.findings if f.level == "warning")
    assert "MP3 at 16 kbit/s: the score falls" in warnings and "bandwidth" in warnings
    assert all(f.measured and f.supports and f.competing for f in result.findings)


def test_scores_and_error_rates_by_domain(tmp_path):
    result = audit(write_clips(tmp_path, CONFOUNDED + BALANCED), ChannelRule(), clips=0)
    table = {
        name: (s.clips, s.value, s.equal_error_rate) for name, s in result.model.domains.items()
    }
    assert table == {"lab": (24, 1, 0), "wild": (28, 0.5, 0.5)}
    assert "The score differs between domains" in report_html(result)


def test_scores_and_leaks_across_datasets(tmp_path):
    own, other = write_clips(tmp_path / "a", CONFOUNDED), write_clips(tmp_path / "b", BALANCED)
    (tmp_path / "b/4.wav").write_bytes((tmp_path / "a/2.wav").read_bytes())
    result = audit(own, ChannelRule(), against=[other], clips=0)
    assert [score.value for score in result.model.datasets.values()] == [1, 0.5]
    assert [set(pair) for pair in result.leaks] == [{"2.wav", str(tmp_path / "b/4.wav")}]
    assert [score.clips for score in result.model.by_leak.values()] == [1, 23]


def test_unlabelled_audio_gets_a_prior_and_corrected_posteriors(tmp_path):
    write_clips(tmp_path / "new", [("", number < 13, "") for number in range(50)])
    manifest = write_clips(tmp_path / "old", CONFOUNDED)
    prior = audit(manifest, ChannelRule(), unlabelled=tmp_path / "new", clips=0).model.prior
    assert prior.estimated[1] == pytest.approx(0.1, abs=1e-4)
    assert prior.corrected_posteriors["0.wav"][1] == pytest.approx(0.3077, abs=1e-3)


def test_a_probe_with_several_labels_a_clip(tmp_path):
    rule = ChannelRule()
    rule.multi_label = True
    trial = audit(write_clips(tmp_path, BALANCED), rule, clips=0).model
    assert trial.score.value == 0.75  # the true label ranks first or second, equally often
    assert trial.prior.estimated == pytest.approx([0.5, 0.5])


def test_a_model_that_ignores_the_audio_is_caught(tmp_path):
    deaf = ChannelRule()
    deaf.predict = lambda sources: np.tile([0.9, 0.1], (len(sources), 1))
    findings = audit(write_clips(tmp_path, CONFOUNDED), deaf, clips=6).findings
    assert "The score is not shown to depend on the audio" in [f.title for f in findings]


def test_too_few_groups_do_not_clear_a_model(tmp_path):
    findings = audit(write_clips(tmp_path, CONFOUNDED[:4]), ChannelRule()).findings
    assert "clear" not in [f.level for f in findings if f.topic in ("interventions", "shift")]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_every_copy_of_training_audio_is_named_under_leaks(tmp_path, elsewhere):
    rule, manifest = ChannelRule(), write_clips(tmp_path, CONFOUNDED[:6])
    copies = read_manifest(manifest)[:5]
    rule.seen = Seen().adding(AudioEncoder(), copies)
    for clip in copies:
        wave = read_audio(clip.path, RATE)
        write_audio(clip.path, round_trip(wave, RATE, "libmp3lame", 32, RATE), RATE)
    if elsewhere:
        result = audit(
            write_clips(tmp_path / "new", CONFOUNDED[:4]), rule, against=[manifest], clips=0
        )
    else:
        result = audit(manifest, rule, clips=0)
    names = [clip.key if elsewhere else clip.name for clip in copies]
    [finding] = [finding for finding in result.findings if finding.topic == "leaks"]
    assert (result.model.copies, finding.level) == (names, "fault")
    page = report_html(result)
    leaks = page[page.index('id="leaks"') : page.index('id="shortcuts"')]
    assert all(name in leaks and name in finding.measured for name in names)
    assert "<b>5</b> leaks" in page


def test_a_model_with_no_record_of_its_audio_is_not_cleared(tmp_path):
    findings = audit(write_clips(tmp_path, CONFOUNDED[:4]), ChannelRule(), clips=0).findings
    [finding] = [finding for finding in findings if "could not be sought" in finding.title]
    assert finding.level == "inconclusive"


@pytest.mark.parametrize(("new", "tested", "warned"), [(4, 4, False), (0, 2, True)])
def test_clips_that_chose_the_model_are_tested_only_for_want_of_others(
    new, tested, warned, tmp_path
):
    rule, uses = ChannelRule(), {"0.wav": "train", "1.wav": "val", "2.wav": "val"}
    rule.uses = lambda clips: [uses.get(clip.name) for clip in clips]
    result = audit(write_clips(tmp_path, CONFOUNDED[: 3 + new]), rule, clips=0)
    assert result.model.score.clips == tested
    assert any("chose the model" in note for note in result.notes) == warned


def test_copies_within_a_group_do_not_narrow_an_interval():
    scores = np.random.default_rng(0).random(30)
    [alone] = group_intervals([mean_of(scores)], np.arange(30))
    [copied] = group_intervals([mean_of(scores.repeat(10))], np.arange(30).repeat(10))
    assert copied == pytest.approx(alone)


def test_labels_that_the_probe_does_not_know_are_refused(tmp_path):
    with pytest.raises(SimtlError, match="a label that the probe knows"):
        audit(write_clips(tmp_path, [("cat", False, "")] * 3), ChannelRule())


def test_a_saved_probe_is_tested_on_its_unseen_fold_or_told_off(tmp_path, cli):
    lines = ["path,label,fold"]
    for number, kind in enumerate(["low", "high"] * 12):
        write_audio(tmp_path / f"{number}.wav", toy.sound(kind, number, 0.5), RATE)
        lines.append(f"{number}.wav,{kind},{number // 6}")
    Path("all.csv").write_text("\n".join(lines))
    Path("seen.csv").write_text("\n".join(lines[:7]))
    assert not cli("probe", "all.csv", "--pooling", "mean", "--fold", "3", "-o", "run").status
    trial = json.loads(cli("audit", "all.csv", "--model", "run/model", "--json").out)["model"]
    assert (trial["score"]["clips"], trial["score"]["value"], trial["trained_on"]) == (6, 1, [])
    assert trial["interventions"]["gain"]["before"] == 1
    assert "give run/model" in cli("audit", "all.csv", "--model", "run", "--overwrite").err
    assert "was trained on 6 of the 6" in cli("audit", "seen.csv", "--model", "run/model").out


def test_a_captioner_gets_its_own_score_and_captions_before_and_after(toy_model, toy_manifest, cli):
    options = (toy_manifest, "--model", toy_model, "--json")
    tested = json.loads(cli("test", *options, "--metrics", "cider_d").out)["scores"]["cider_d"]
    trial = json.loads(cli("audit", *options, "--clips", "3").out)["model"]
    assert trial["score"]["value"] == pytest.approx(tested)
    worst = trial["interventions"]["swapped"]["most_changed"][0]
    assert worst["change"] < 0 and worst["before"] != worst["after"]
    assert worst["after"] in Path("manifest-audit.html").read_text()
