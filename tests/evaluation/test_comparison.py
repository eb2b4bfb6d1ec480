import csv
import shutil
import subprocess

import numpy as np
import pytest

from simtl.evaluation.comparison import System, compare_systems, holm
from simtl.evaluation.tables import as_csv, as_latex, as_markdown
from simtl.metrics import Scores
from simtl.metrics.measure import mean_of

AWKWARD = r"[=a_b|<i>&\x%$#{~^--é"


def scores(**per_clip):
    measures = {name: mean_of(values) for name, values in per_clip.items()}
    corpus = {name: measure.corpus for name, measure in measures.items()}
    clips = list(range(len(next(iter(per_clip.values())))))
    return Scores(corpus, per_clip, clips, {}, measures)


@pytest.fixture
def comparison():
    low, high = np.full(30, 0.25), np.full(30, 0.5)
    return compare_systems(
        [
            System(AWKWARD, [scores(cider_d=low, fer=low)]),
            System("=better", [scores(cider_d=high, fer=high)]),
            System("same", [scores(cider_d=low, fer=low)]),
        ]
    )


def test_holms_correction_is_that_of_r():
    # p.adjust(c(0.01, 0.04, 0.03, 0.005, 0.6), "holm")
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_equal_systems_are_seldom_marked_however_many_there_are():
    random, marked, uncorrected = np.random.default_rng(0), 0, 0
    for _ in range(40):
        systems = [System("", [scores(cider_d=random.random(20))]) for _ in range(13)]
        rows = compare_systems(systems).rows[1:]
        marked += any(row.differs("cider_d") for row in rows)
        uncorrected += any(row.differences["cider_d"].p_value < 0.05 for row in rows)
    assert marked <= 4 < uncorrected


def test_a_clear_lead_is_still_marked_among_hundreds_of_tests():
    low, high = (scores(cider_d=np.full(30, v), spice=np.full(30, v)) for v in (0.1, 0.2))
    comparison = compare_systems([System("", [low]), *[System("", [high])] * 60])
    assert comparison.tests == 120
    assert all(row.differs("cider_d") for row in comparison.rows[1:])


def test_seeds_are_averaged_and_other_clips_are_not_paired():
    def system(clips, *values):
        return System("", [scores(cider_d=np.full(clips, value)) for value in values])

    _, three, other = compare_systems([system(9, 1, 2), system(9, 2, 3, 4), system(8, 5)]).rows
    assert (three.scores, three.seed_deviations) == ({"cider_d": 3}, {"cider_d": 1})
    assert three.differences["cider_d"].value == pytest.approx(1.5)
    assert other.differences == {}


def test_markdown_has_the_best_in_bold_and_the_marks(comparison):
    assert as_markdown(comparison, []).splitlines()[:5] == [
        "| System | CIDEr-D | Fluency errors |",
        "| :-- | --: | --: |",
        r"| \[=a\_b\|\<i\>\&\\x%\$#{\~^--é | 0.250 | **0.250** |",
        "| =better | **0.500**† | 0.500† |",
        "| same | 0.250 | **0.250** |",
    ]


def test_where_all_are_tied_none_is_bold():
    tied = [System(str(n), [scores(cider_d=np.full(3, n * 1e-6))]) for n in range(5)]
    assert "**" not in as_markdown(compare_systems(tied), [])


def test_csv_has_every_figure_and_runs_no_formula(comparison):
    first, better, same = csv.DictReader(as_csv(comparison).splitlines())
    assert (first["system"], first["cider_d_gain"], better["system"]) == (AWKWARD, "", " =better")
    assert (better["cider_d_gain"], same["cider_d_p_corrected"]) == ("0.25", "1.0")


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_with_any_name(comparison, tmp_path, packages):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    comparison.rows[0].warnings.append(AWKWARD)
    table = as_latex(comparison, ["a note\n\\undefined"])
    assert r"=better & \textbf{0.500}\rlap{$^\dagger$} & 0.500\rlap{$^\dagger$} \\" in table
    head = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{head}\n{table}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout
