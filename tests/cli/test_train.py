import json
from dataclasses import replace

import pytest

from simtl.configs import SHIPPED
from simtl.manifest import read_manifest, write_manifest
from simtl.training import Settings, read_settings
from tests import toy
from tests.data.mirrors import serve_audiocaps, serve_clotho
from tests.encoders.standins import write_htsat, write_instructor
from tests.loopback import serve


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.rate=1", "no such setting"),
        ("+rate=1", "no such setting"),
        ("experiment=smal", "choose among"),
        ("seed=one", "seed=one"),
        ("hydra/sweeper=optuna", "does not use hydra/sweeper"),
        ("hydra/launcher=submitit_local", "`simtl ablate` takes hydra/launcher"),
        ("+hydra.run.dir=x", "does not use hydra.run.dir"),
        ("seed", "name=value"),
        ("seed=1,2", "add -m"),
        ("train.lr=0", "train.lr=0"),
        ("train.alpha=nan", "train.alpha=nan"),
        ("model.bart.heads=5", "equal parts"),
        ("decoding.beams=0", "decoding.beams=0"),
        ("encoder=ear", "unknown audio encoder 'ear'"),
        ("precision=fp8", "precision=fp8 is unknown"),
        ("data.manifest=gone.csv", "gone.csv"),
        ("data.manifest=null", "nothing to train on"),
    ],
)
def test_a_wrong_override_gets_one_line(cli, toy_manifest, tmp_path, override, message):
    result = cli("train", *toy.TINY, f"data.manifest={toy_manifest}", f"out={tmp_path}/o", override)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert message in result.err
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    "path", ["~/Bäche (2)/it's, a=b.csv", r"C:\data\x.csv", "007", "[a]", r"a\${b}/${c", "'t.csv"]
)
def test_paths_need_no_quoting(path):
    assert read_settings([f"data.manifest={path}"]).data.manifest == path


def test_every_shipped_config_composes_and_the_datasets_keep_the_papers_recipe():
    for file in SHIPPED.glob("*/*.yaml"):
        settings = read_settings([f"{file.parent.name}={file.stem}"])
        if file.stem in ("clotho", "audiocaps", "paper", "momentum"):
            assert (settings.model, settings.train) == (Settings().model, Settings().train)


def test_a_sweep_gives_each_run_a_folder(cli, toy_manifest, tmp_path):
    fixed = [*toy.TINY, f"data.manifest={toy_manifest}", f"out={tmp_path}", "score_test=false"]
    assert cli("train", "-m", *fixed, "seed=1,2").status == 0
    first, second = (tmp_path / f"seed={n}" / "model" / "model.safetensors" for n in (1, 2))
    assert first.read_bytes() != second.read_bytes()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    return write_htsat(folder / "htsat.ckpt").read_bytes(), write_instructor(folder / "instructor")


@pytest.mark.parametrize("dataset", ["clotho", "audiocaps"])
def test_the_papers_experiments_run_from_download_to_scores(
    cli, dataset, published, tmp_path, monkeypatch
):
    """Real formats over loopback, stand-in weights; only BART and the run are made small."""
    root, out = tmp_path / "data", tmp_path / "out"
    mirror = (
        serve_clotho(monkeypatch) if dataset == "clotho" else serve_audiocaps(monkeypatch, root)
    )
    with mirror, serve({"htsat.ckpt": published[0]}) as drive:
        monkeypatch.setattr("simtl.encoders.htsat.URL", f"{drive.url}/htsat.ckpt")
        monkeypatch.setattr("simtl.encoders.text.INSTRUCTOR", str(published[1]))
        small = ["bart=null", *(o for o in toy.TINY if o.startswith(("model", "data", "decoding")))]
        result = cli(
            "train",
            f"experiment={dataset}",
            f"data.root={root}",
            f"out={out}",
            "train.epochs=1",
            *small,
        )
    assert result.status == 0, result.err
    assert len((out / "predictions.csv").read_text().splitlines()) == 1 + 3
    scores = json.loads((out / "scores.json").read_text())
    assert (scores["clips"], scores["clips_listed"]) == (3, 3)
    assert {"bleu_4", "rouge_l", "cider_d"} <= set(scores["scores"])
    assert ("has heard AudioCaps" in result.out) == (dataset == "audiocaps")


@pytest.mark.parametrize(
    "written", ["[~/a.csv, Bäche.csv]", "['~/a.csv','Bäche.csv']", "~/a.csv,Bäche.csv"]
)
def test_extra_manifests_need_no_quoting(written):
    assert read_settings([f"data.extra={written}"]).data.extra == ["~/a.csv", "Bäche.csv"]


def test_a_test_split_with_no_audio_at_all_is_a_failure(cli, toy_manifest, tmp_path):
    clips = [
        replace(clip, path=tmp_path / clip.path.name) if clip.split == "test" else clip
        for clip in read_manifest(toy_manifest)
    ]
    write_manifest(clips, tmp_path / "m.csv")
    command = ["train", *toy.TINY, f"data.manifest={tmp_path}/m.csv", f"out={tmp_path}/o"]
    result = cli(*command)
    assert (result.status, "only 0 of 6 clips" in result.err) == (1, True)
    assert cli(*command, "data.partial=true").status == 0
