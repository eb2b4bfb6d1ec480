"""A study's variants: rows of the ablation, at the points of a grid. No two are one model."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from simtl.configs import read_yaml
from simtl.errors import SimtlError
from simtl.progress import note
from simtl.training.arguments import Layer, Rank, combinations, group_files, merge, read_layers
from simtl.training.resolving import absolute_paths, resolve
from simtl.training.settings import Settings

SWEEPS = {  # the paper's own value comes first, as the baseline
    "alpha": "train.alpha=0.95,0.8,0.9,0.99,1",
    "beta": "train.beta=0.5,0.1,0.3,0.7,0.9",
    "m": "model.encoder_layers=3,1,2,4",
    "n": "model.decoder_layers=2,1,3,4",
    "kernel": "model.kernel=45,3,15,31,63",
}
BASELINE = "bart"


@dataclass(frozen=True)
class Row:
    """A file of the `ablation` group."""

    file: str  # without the suffix
    number: int | None
    encoder: str | None = None  # in place of the file's

    @property
    def name(self) -> str:
        title = f"{BASELINE} on {self.encoder}" if self.encoder else self.file.replace("-", " ")
        return f"{self.number or ''} {title}".strip()


def plan(
    arguments: Sequence[str],
    sweep: str | None = None,
    rows: str | None = None,
    encoders: str | None = None,
    config_dir: str | None = None,
) -> dict[str, Settings]:
    """Each variant's name and resolved settings, with the baseline first."""
    names = {argument.lstrip("+").partition("=")[0] for argument in arguments}
    if sweep:
        if not (swept := SWEEPS.get(sweep.lower())):
            raise SimtlError(f"there is no sweep '{sweep}': choose alpha, beta, M, N or kernel")
        if (name := swept.partition("=")[0]) in names:
            raise SimtlError(f"--sweep {sweep} sets {name}: leave out one of the two")
        arguments = [*arguments, swept]
    grid = combinations(arguments, sweep=True)
    by_rows = rows is not None or len(grid) == 1
    if by_rows and "ablation" in names:
        raise SimtlError("a study of rows takes them from --rows: leave out ablation=")
    chosen = _with_encoders(_choose(rows, config_dir) if by_rows else [], encoders)

    variants: dict[str, Settings] = {}
    models: dict[str, tuple[Row | None, str]] = {}  # what decides a model -> its row and name
    points, repeats = set(), []
    for row, (point, overrides) in product(chosen or (None,), grid):
        name = f"{row.name if row else ''} {point}".strip()
        settings = _settings(row, point, overrides, config_dir)
        if (model := repr(_in_effect(settings))) not in models:
            models[model], variants[name] = (row, name), settings
            points.add(point)
            continue
        its_row, same = models[model]
        repeat = f"'{same}' and '{name}' would be the same model"
        unasked = rows is None and row and row.number in (1, 2) and not row.encoder
        if same == name or (its_row != row and not unasked):
            raise SimtlError(f"{repeat}: leave one out, or change it")
        repeats.append((point, repeat))
    # A repeat is only left out if its point of the grid makes a difference to some other row.
    if idle := [repeat for point, repeat in repeats if point not in points]:
        raise SimtlError(f"{idle[0]}: vary a setting that it uses")
    for _, repeat in repeats:
        note(f"{repeat}, so the second is left out")
    return variants


def _choose(names: str | None, config_dir: str | None) -> list[Row]:
    """By numbers or file names, as in "3,momentum". None is every row."""
    rows: list[Row] = []
    for file, path in group_files("ablation", config_dir).items():
        number = read_yaml(path).get("row")
        if number is None and (comment := re.search(rb"(?m)^# Row (\d+)", path.read_bytes())):
            raise SimtlError(f"{path} has its number in a comment: add `row: {int(comment[1])}`")
        taken = [row.number for row in rows]
        if number is not None and (type(number) is not int or number < 1 or number in taken):
            raise SimtlError(f"{path} has `row: {number}`: give a number that no other row has")
        rows.append(Row(file, number))
    rows.sort(key=lambda row: (row.file != BASELINE, row.number or math.inf, row.file))
    if names is None:
        return rows
    wanted = {name.strip() for name in names.split(",")}
    if unknown := wanted - {name for row in rows for name in (row.file, str(row.number))}:
        known = ", ".join(f"{row.number or ''} {row.file}".strip() for row in rows)
        raise SimtlError(f"there is no row '{min(unknown)}': choose among {known}")
    return [row for row in rows if wanted & {row.file, str(row.number)}]


def _with_encoders(rows: list[Row], encoders: str | None) -> list[Row]:
    others: dict[int | None, str] = dict(enumerate(encoders.split(","), 1)) if encoders else {}
    if len(others) > 2 or (others and not any(row.number in others for row in rows)):
        raise SimtlError("--encoders gives those of rows 1 and 2: for a grid, write encoder=A,B,C")
    return [replace(row, encoder=others.get(row.number)) for row in rows]


def _settings(
    row: Row | None, point: str, overrides: list[str], config_dir: str | None
) -> Settings:
    """Refused if the command line would make the row another than its name says."""
    *layers, command = read_layers(
        [*overrides, f"ablation='{row.file}'"] if row else overrides, config_dir
    )
    if row and row.encoder:
        layers.append(Layer(Rank.ROW, {"encoder": row.encoder}))
    fixed = {n: v for layer in layers if layer.rank == Rank.ROW for n, v in layer.values.items()}
    if "seed" in fixed | command.values or "out" in fixed:
        raise SimtlError("a study chooses each run's seed and folder: give --seeds 1,2,3 and out=")
    # Where a row has an encoder of its own, the study's single one is meant for the other rows.
    if "encoder" in fixed and not re.search(r"(^|[,+])encoder(_weights)?=", point):
        kept = {n: v for n, v in command.values.items() if not n.startswith("encoder")}
        command = replace(command, values=kept)
    for name in fixed:
        if command.values.get(name, fixed[name]) != fixed[name]:
            raise SimtlError(
                f"{name}={command.values[name]} would change the row{f' {row.name}' if row else ''}"
                f", which has {fixed[name]}: leave it out, or choose other rows"
            )
    settings = resolve(merge([*layers, command]))
    if settings.train.machines > 1:
        raise SimtlError("a study gives each run one machine: leave out train.machines")
    return settings


def _in_effect(settings: Settings) -> dict[str, Any]:
    """The settings that make a difference to this model or its captions."""
    model, train = settings.model, settings.train
    contrasts = model.text_branch and train.beta < 1
    twins = model.translator and contrasts
    needs = {
        ("out", "seed", "logger", "score_test", "train.workers", "data.offline"): False,
        ("train.gradient_checkpointing",): False,
        ("model.encoder_layers", "model.decoder_layers", "model.kernel"): model.translator,
        ("train.translator_lr",): model.translator,
        ("model.text_branch", "text_encoder", "train.beta", "train.temperature"): contrasts,
        ("model.pooling", "train.momentum"): twins,
        ("train.alpha",): twins and train.momentum,
        ("train.pretrained_lr",): (settings.bart or settings.decoder) and not settings.lora.rank,
        ("lora.modules",): settings.lora.rank,
        ("lora.alpha",): settings.lora.rank or settings.lora.encoder_rank,
        ("scst.",): settings.scst.epochs,
        ("decoding.temperature", "decoding.top_k", "decoding.seed"): settings.decoding.samples,
    }
    unused = tuple(name for names, used in needs.items() if not used for name in names)
    return {n: v for n, v in absolute_paths(settings).flat().items() if not n.startswith(unused)}
