"""A check of this machine's scorers against per-clip values that others have published.

CoNeTTE's authors (Labbé et al.) released its Clotho captions with their references and every
score that aac-metrics gave them.
"""

import ast
from dataclasses import dataclass

import numpy as np

from simtl.errors import SimtlError
from simtl.manifest import read_table
from simtl.metrics.evaluation import evaluate
from simtl.metrics.files import scoring_folder

FILE = "outputs_clotho_eval.csv"
URL = (
    "https://raw.githubusercontent.com/Labbeti/conette-audio-captioning/"
    f"1fe0e2a5a44b6c3a0c8c57fa8300b7a4e40da1a6/results/conette/{FILE}"
)
PREFIX = "best_fense.cands."  # of the columns that hold scores
TOLERANCE = 1e-3  # on the mean error of a clip; one flipped fluency verdict in 1,045 still passes


@dataclass(frozen=True)
class Agreement:
    ours: float  # means over clips
    published: float
    error: float

    @property
    def holds(self) -> bool:
        return self.error <= TOLERANCE


def check_against_published() -> dict[str, Agreement | str]:
    """For each published metric, how ours agrees, or why it could not run."""
    from simtl.files.downloads import fetch

    table = read_table(fetch(URL, scoring_folder() / FILE, None), ["mrefs"])
    columns = {name.removeprefix(PREFIX): name for name in table.columns if name.startswith(PREFIX)}
    try:
        candidates = [row.cells["cands"] for row in table.rows]
        references = [ast.literal_eval(row.cells["mrefs"]) for row in table.rows]
    except (KeyError, ValueError, SyntaxError) as error:
        raise SimtlError(f"{table.path} is damaged: delete it and run again") from error
    scores = evaluate(candidates, references)
    agreements: dict[str, Agreement | str] = {}
    for name, column in columns.items():
        if name in scores.per_clip:
            ours = scores.per_clip[name]
            theirs = np.array([float(row.cells[column]) for row in table.rows])
            agreements[name] = Agreement(
                ours.mean(), theirs.mean(), float(np.abs(ours - theirs).mean())
            )
        elif name in scores.skipped:
            agreements[name] = scores.skipped[name]
    return agreements
