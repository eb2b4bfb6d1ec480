"""A study's variants, as overrides: the rows of the ablation, and the paper's sweeps."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from simtl.errors import SimtlError
from simtl.settings import flatten

SWEEPS = {  # the paper's own value comes first, as the baseline
    "alpha": "train.alpha=0.95,0.8,0.9,0.99,1",
    "beta": "train.beta=0.5,0.1,0.3,0.7,0.9",
    "m": "model.encoder_layers=3,1,2,4",
    "n": "model.decoder_layers=2,1,3,4",
    "kernel": "model.kernel=45,3,15,31,63",
}
BASELINE = "bart"
ROW_NUMBER = re.compile(r"^# Row (\d+)\b", re.MULTILINE)


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: tuple[str, ...]


@dataclass(frozen=True)
class Row:
    """A file of the `ablation` group. A comment such as `# Row 4: ...` gives it its number."""

    file: str  # without the suffix
    number: int | None
    settings: frozenset[str]  # the names of those that the file sets
    encoder: str | None = None  # in place of the file's

    def at(self, point: Variant) -> Variant:
        """The row's own settings win over the study's, or it could equal another row unnoticed."""
        overrides = [o for o in point.overrides if o.partition("=")[0] not in self.settings]
        overrides.append(f"ablation={self.file}")
        title = self.file.replace("-", " ")
        if self.encoder:
            title = f"{BASELINE} on {self.encoder}"
            overrides.append(f"encoder={self.encoder}")
        return Variant(f"{self.number or ''} {title} {point.name}".strip(), tuple(overrides))


def read_rows(folders: Sequence[Path], encoders: Sequence[str] = ()) -> list[Row]:
    """The baseline, then the rows by number. `encoders` are those of rows 1, 2 and so on."""
    # As in Hydra, a name belongs to the first folder that has it.
    files = {path.stem: path for folder in reversed(folders) for path in folder.glob("*.yaml")}
    rows = list(map(_read_row, files.values()))
    rows.sort(key=lambda row: (row.file != BASELINE, row.number or math.inf, row.file))
    others: dict[int | None, str] = dict(zip((1, 2), encoders, strict=False))
    return [replace(row, encoder=others.get(row.number)) for row in rows]


def choose(rows: Sequence[Row], names: str | None) -> list[Row]:
    """By numbers or file names, as in "3,momentum". None is every row."""
    if names is None:
        return list(rows)
    wanted = {name.strip() for name in names.split(",")}
    if unknown := wanted - {name for row in rows for name in (row.file, str(row.number))}:
        known = ", ".join(f"{row.number or ''} {row.file}".strip() for row in rows)
        raise SimtlError(f"there is no row '{min(unknown)}': choose among {known}")
    return [row for row in rows if wanted & {row.file, str(row.number)}]


def _read_row(path: Path) -> Row:
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = flatten(yaml.safe_load(text) or {})
    except (yaml.YAMLError, UnicodeError, AttributeError) as error:
        raise SimtlError(
            f"{path} is not a UTF-8 YAML file of settings: mend or remove it"
        ) from error
    number = ROW_NUMBER.search(text)
    return Row(path.stem, int(number[1]) if number else None, frozenset(settings))
