from itertools import product

import pytest

from simtl import SimtlError
from simtl.training.ablation.studies import plan

# TRANSLATOR, the text branch, and the twin's momentum
PAPER = {
    "3 bart": (False, False, False),
    "1 bart on cnn14": (False, False, False),
    "2 bart on convnext": (False, False, False),
    "4 contrastive": (False, True, False),
    "5 translator": (True, False, False),
    "6 shared": (True, True, False),
    "7 momentum": (True, True, True),
}
SWITCHES = ("model.translator", "model.text_branch", "train.momentum")


def architecture(settings):
    translator, text_branch = settings.model.translator, settings.model.text_branch
    return translator, text_branch, translator and text_branch and settings.train.momentum


def test_the_shipped_files_are_the_papers_seven_rows():
    variants = plan(["encoder=whisper-tiny", "encoder_weights=mine.pt"])
    assert [(name, architecture(s)) for name, s in variants.items()] == list(PAPER.items())
    mine = ("whisper-tiny", "mine.pt")
    encoders = [(s.encoder, s.encoder_weights) for s in variants.values()]
    assert encoders == [mine, ("cnn14", None), ("convnext", None), *[mine] * 4]


@pytest.mark.parametrize(
    "text",
    [
        "ablation: bart",
        "defaults: [{ablation: bart-on-cnn14}, {recipe: plus}]",
        "model: {translator: false, text_branch: false}\ntrain.momentum: false",
    ],
)
def test_whatever_the_file_and_command_line_say_rows_are_the_papers_or_refused(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    changes = [f"{name}={value}" for name in SWITCHES for value in ("true", "false")]
    changes += ["model={translator:false}", "~model", "++train.momentum=0", "encoder=cnn14"]
    accepted = 0
    for change, rows in product(["recipe=plus", *changes], ["1,3,5", "4,6,7"]):
        try:
            variants = plan([str(tmp_path / "mine.yaml"), change], rows=rows)
        except SimtlError as error:
            assert change != "recipe=plus" and "\n" not in str(error)
            continue
        accepted += 1
        assert sorted(name[0] for name in variants) == rows.split(",")
        assert all(architecture(settings) == PAPER[name] for name, settings in variants.items())
        assert len({(s.encoder, architecture(s)) for s in variants.values()}) == len(variants)
    assert accepted > 3


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["model.translator=false"], {"rows": "4,6,7"}, "would change the row 6 shared"),
        (
            ["experiment=small"],
            {"rows": "2,3"},
            "'3 bart' and '2 bart on convnext' would be the same",
        ),
        ([], {"encoders": "yamnet,yamnet"}, "the same model"),
        (["train.beta=1"], {"rows": "3,4"}, "the same model"),
        (["ablation=bart"], {"sweep": "kernel"}, "vary a setting that it uses"),
        ([], {"sweep": "alpha", "rows": "5,6"}, "vary a setting that it uses"),
        (["train.lr=1e-3,0.001"], {}, "the same model"),
        (["logger=csv,tensorboard"], {}, "the same model"),
        (["ablation=shared,momentum", "train.momentum=true"], {}, "would change the row"),
        (["encoder=yamnet,htsat"], {"rows": "1,3"}, "would change the row 1"),
        (["ablation=bart"], {"rows": "3,7"}, "leave out ablation="),
        (["train.alpha=0.5"], {"sweep": "alpha"}, "leave out one"),
        ([], {"rows": "3,7", "encoders": "yamnet"}, "--encoders"),
        (["init=builtin"], {"rows": "3,7"}, "another kind of model"),
    ],
)
def test_a_study_that_would_mislead_is_refused(arguments, options, message):
    with pytest.raises(SimtlError, match=message):
        plan(arguments, **options)


def test_the_whole_ablation_leaves_out_a_row_with_the_studys_own_encoder(capsys):
    assert [name[0] for name in plan(["experiment=small"])] == list("314567")
    assert "'2 bart on convnext' would be the same model" in capsys.readouterr().err


def test_a_row_that_does_not_use_the_swept_setting_runs_once():
    variants = plan(["encoder=yamnet"], sweep="M", rows="1,7")
    assert [name[0] for name in variants] == ["1", "7", "7", "7", "7"]


def test_a_new_file_is_a_new_row(tmp_path):
    def rows(text, *arguments, name="no-smoothing"):
        (tmp_path / "ablation").mkdir(exist_ok=True)
        (tmp_path / "ablation" / f"{name}.yaml").write_text(text)
        return plan(arguments, rows=f"{name}, 3", config_dir=str(tmp_path))

    text = "defaults: [bart]\ntrain: {label_smoothing: 0}\n"
    assert list(rows(text)) == ["3 bart", "no smoothing"]
    mine = rows(f"row: 8\n{text}")["8 no smoothing"]
    assert (mine.train.label_smoothing, architecture(mine)) == (0, PAPER["3 bart"])
    for wrong, message in [
        (f"# @package _global_\n# Row 8: mine.\n{text}", "add `row: 8`"),
        (f"row: 7\n{text}", "no other row has"),
        ("defaults: [bart]", "the same model"),
    ]:
        with pytest.raises(SimtlError, match=message):
            rows(wrong)
    with pytest.raises(SimtlError, match="would change the row no smoothing"):
        rows(text, "train.label_smoothing=0.2")
    with pytest.raises(SimtlError, match="rename it"):
        rows(text, name="shared")
