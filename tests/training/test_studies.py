from simtl.cli.overrides import CONFIGS, read_settings
from simtl.training.ablation.studies import Variant, choose, read_rows

ROWS = CONFIGS / "ablation"


def test_the_shipped_files_are_the_papers_seven_rows():
    study = Variant("", ("encoder=whisper-tiny", "encoder_weights=mine.pt"))
    found = {}
    for variant in (row.at(study) for row in read_rows([ROWS])):
        [s] = read_settings(variant.overrides)
        twin = s.model.translator, s.model.text_branch, s.train.momentum
        found[variant.name] = s.encoder, s.encoder_weights, *twin
    assert list(found.items()) == [
        ("3 bart", ("whisper-tiny", "mine.pt", False, False, True)),
        ("1 bart on cnn14", ("cnn14", None, False, False, True)),
        ("2 bart on convnext", ("convnext", None, False, False, True)),
        ("4 contrastive", ("whisper-tiny", "mine.pt", False, True, True)),
        ("5 translator", ("whisper-tiny", "mine.pt", True, False, True)),
        ("6 shared", ("whisper-tiny", "mine.pt", True, True, False)),
        ("7 momentum", ("whisper-tiny", "mine.pt", True, True, True)),
    ]


def test_a_new_file_is_a_new_row(tmp_path):
    (tmp_path / "no-smoothing.yaml").write_text(
        "# @package _global_\ntrain: {label_smoothing: 0}\n"
    )
    rows = read_rows([ROWS, tmp_path])
    assert (len(rows), rows[-1].file) == (8, "no-smoothing")
    study = Variant("", ("train.label_smoothing=0.2", "train.lr=1e-3"))
    assert [row.at(study) for row in choose(rows, "no-smoothing, 3")] == [
        Variant("3 bart", (*study.overrides, "ablation=bart")),
        Variant("no smoothing", ("train.lr=1e-3", "ablation=no-smoothing")),
    ]
