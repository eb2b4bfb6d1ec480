"""A study's outcomes as one comparison, and the files that show it."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from simtl.evaluation.comparison import HEADLINE, Comparison, System, compare_systems
from simtl.evaluation.tables import as_csv, as_latex, as_markdown
from simtl.files import check_output, write_output
from simtl.metrics import Scores, evaluate, yardsticks
from simtl.progress import note
from simtl.training.ablation.outcome import Outcome

FOLDER = "ablation-report"
TABLES = {"table.md": as_markdown, "table.csv": as_csv, "table.tex": as_latex}
PLOTS = [f"{name}.{kind}" for name in ("scores", "curves", "embeddings") for kind in ("png", "pdf")]


def summarise(outcomes: Mapping[str, Sequence[Outcome]], metrics: Sequence[str]) -> Comparison:
    """`outcomes` are each variant's seeds, with the baseline first."""
    names = list(dict.fromkeys([*metrics, HEADLINE]))
    systems = [
        System(variant, [_score(run, names) for run in runs], _means([run.gap for run in runs]))
        for variant, runs in outcomes.items()
    ]
    first = next(iter(outcomes.values()))[0]
    constant = [y for y in yardsticks(first.references, None, names) if y.name == "constant"]
    return compare_systems(systems, constant, first.listed)


def check_report(study: Path, overwrite: bool) -> None:
    for name in (*TABLES, *PLOTS):
        check_output(study / FOLDER / name, overwrite, "out=")


def save_report(
    study: Path,
    comparison: Comparison,
    notes: Sequence[str],
    outcomes: Mapping[str, Sequence[Outcome]],
    runs: Mapping[str, Sequence[Path]],
    overwrite: bool,
) -> None:
    """`runs` are each variant's folders."""
    files = [(name, render(comparison, notes).encode()) for name, render in TABLES.items()]
    if find_spec("matplotlib"):
        from simtl.training.ablation.plots import plots

        logs = {name: [run / "logs" / "metrics.csv" for run in runs[name]] for name in runs}
        files += plots(comparison, outcomes, logs)
    else:
        note("the plots need matplotlib: install it, and run this again")
    for name, content in files:
        with write_output(study / FOLDER / name, overwrite) as scratch:
            scratch.write_bytes(content)


def _score(run: Outcome, metrics: Sequence[str]) -> Scores:
    """Clips are keyed by their references too, so that only runs on the same data are paired."""
    keys = list(zip(range(len(run.clips)), run.clips, map(tuple, run.references), strict=True))
    scores = evaluate(dict(zip(keys, run.captions, strict=True)), {k: k[-1] for k in keys}, metrics)
    return scores.made_by(run.model, run.warnings)


def _means(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    shared = [name for name in runs[0] if all(name in run for run in runs)]
    return {name: fmean(run[name] for run in runs) for name in shared}
