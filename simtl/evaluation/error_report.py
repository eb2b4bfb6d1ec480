"""A page for error analysis: each clip with its audio, references and every caption."""

import base64
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from simtl.errors import SimtlError
from simtl.evaluation.analysis import Analyser, Analysis
from simtl.evaluation.comparison import LOWER_IS_BETTER, UNRANKED, Comparison
from simtl.evaluation.tables import as_text
from simtl.files import check_output, protect, relative_path, save_output
from simtl.manifest import Clip
from simtl.manifest.names import EXTENSION, NameIndex
from simtl.metrics import METRICS, Scores

PAGE = Path(__file__).parent / "page"
WORDS_SHOWN = 10


@dataclass(frozen=True)
class Captions:
    """One system's, in the order of the clips."""

    texts: Sequence[str]
    scores: Scores


def check_page(path: Path, overwrite: bool) -> Path:
    if path.suffix.lower() not in (".html", ".htm"):
        raise SimtlError(f"cannot write the report to {path}: give --report a name ending in .html")
    return check_output(path, overwrite, "--report")


def audio_under(folder: Path) -> Callable[[str], Path]:
    """Finds a clip's file by its name, for references that do not say where the audio lies."""
    if not folder.is_dir():
        raise SimtlError(f"{folder} is not a folder: give --audio the folder of the clips")
    files = sorted(file for file in folder.rglob("*") if EXTENSION.search(file.name))
    index = NameIndex((file.relative_to(folder).as_posix(), ()) for file in files)

    def locate(name: str) -> Path:
        matches = index.find(name)[1]
        return files[min(matches)] if len(matches) == 1 else folder / name

    return locate


def save_page(
    path: Path,
    comparison: Comparison,
    clips: Sequence[Clip],
    systems: Sequence[Captions],
    notes: Sequence[str],
    overwrite: bool = False,
) -> None:
    """`systems` go with the comparison's rows. The page links to the audio where it lies."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    analyser = Analyser([clip.captions for clip in clips])
    metrics = [m for m in comparison.metrics if m not in UNRANKED] or comparison.metrics
    table, below = as_text(comparison, notes)
    folder = path.resolve().parent
    protect(clip.path for clip in clips)
    data = {
        "table": table,
        "notes": below,
        "metrics": [{"title": METRICS[m].title, "lower": m in LOWER_IS_BETTER} for m in metrics],
        "headline": metrics.index(comparison.headline),
        "referenceLength": analyser.mean_length,
        "clips": [
            {"name": clip.name, "audio": _link(clip, folder), "references": clip.captions}
            for clip in clips
        ],
        "systems": [
            {
                "name": row.name + " (first seed)" * (row.seeds > 1),
                "captions": list(system.texts),
                "scores": [system.scores.per_clip[metric].round(4).tolist() for metric in metrics],
                **_findings(analyser(system.texts)),
            }
            for row, system in zip(comparison.rows, systems, strict=True)
        ],
    }
    # Users' text reaches the page only as JSON, and the page's policy lets only this script run.
    script, style = ((PAGE / f"report.{kind}").read_text("utf-8") for kind in ("js", "css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    pages = Environment(loader=FileSystemLoader(PAGE), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html")
    save_output(path, page.render(data=data, script=script, style=style, digest=digest), overwrite)


def _findings(analysis: Analysis) -> dict[str, object]:
    kinds = ("missed", "invented", "repeated")
    return {
        "faults": {kind: [getattr(clip, kind) for clip in analysis.clips] for kind in kinds},
        "commonest": {kind: analysis.commonest(kind, WORDS_SHOWN) for kind in kinds},
        "length": [fmean(analysis.lengths), min(analysis.lengths), max(analysis.lengths)],
        "distinct": len(analysis.captions),
        "favourite": analysis.captions.most_common(1)[0],
    }


def _link(clip: Clip, folder: Path) -> str | None:
    """Relative, so that the page still plays when it is moved or mounted along with the audio."""
    # Unlike Path.is_file, isfile answers for a name that is too long. A shard's member is no file.
    if not os.path.isfile(audio := clip.file):  # noqa: PTH113
        return None
    audio = audio.parent.resolve() / audio.name
    relative = relative_path(audio, folder)
    return (f"./{quote(os.fsencode(relative))}" if relative else audio.as_uri()) + clip.fragment
