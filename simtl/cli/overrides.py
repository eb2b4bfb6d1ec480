"""From Hydra overrides to typed settings."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simtl.checkpoint.opening import builtin_name
from simtl.cli.config_files import escaped, register
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.training.settings import Settings
from simtl.training.starting import INHERITED

CONFIGS = Path(__file__).parents[1] / "configs"
MOST_RUNS = 1000
FILES = (".yaml", ".yml", ".json")
PATH_SETTINGS = (
    *("out", "init", "bart", "decoder", "encoder_weights", "text_encoder"),
    *("data.manifest", "data.root", "data.labels", "data.clip_column", "data.caption_column"),
)


def read_settings(
    overrides: Sequence[str], sweep: bool = False, config_dir: str | None = None
) -> list[Settings]:
    """One run's settings or, in a sweep, those of each combination, each with its own folder."""
    runs, folders = [], [str(expand(config_dir).absolute())] if config_dir else []
    searched = [f"hydra.searchpath=[{literal(folder)}]" for folder in folders]
    for name, combination in combinations(overrides, sweep):
        with composed(combination + searched) as config:
            settings = as_settings(config)
        if settings.init:  # a default that was asked for must win over the parent's value
            given = {override.lstrip("+").partition("=")[0] for override in combination}
            asked = {n for n in given & settings.at_default() if n.startswith(INHERITED)}
            settings.init_except = sorted({*settings.init_except, *asked})
        runs.append(replace(settings, out=str(Path(settings.out, subfolder(name)))))
    return runs


def combinations(overrides: Sequence[str], sweep: bool) -> list[tuple[str, list[str]]]:
    """Each combination's overrides, named by those that vary."""
    overrides = _with_files(overrides)
    try:
        parsed = OverridesParser.create().parse_overrides([_quoted(o, sweep) for o in overrides])
    except (HydraException, ValueError) as error:
        wrong = getattr(error, "override", "")
        raise SimtlError(f"cannot read the override {wrong}: write it as name=value") from error
    swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
    if swept and not sweep:
        raise SimtlError(f"{swept[0]} has several values: add -m to run each")
    check_run_count(math.prod(_count(o) for o in parsed if o.is_sweep_override()))
    return [
        (",".join(o for o in chosen if o.lstrip("+").partition("=")[0] in swept), chosen)
        for chosen in BasicSweeper.split_arguments(parsed, None)[0]
    ]


def check_run_count(runs: int) -> None:
    if runs > MOST_RUNS:
        raise SimtlError(f"a sweep or study may have {MOST_RUNS:,} runs: vary less at a time")


def _count(swept: Override) -> int:
    """How many values it has, up to one too many: a range may never end."""
    match swept.value():
        case ChoiceSweep(list=values):
            return len(values)
        case RangeSweep() as span if span.step:
            if count := sum(1 for _ in islice(span.range(), MOST_RUNS + 1)):
                return count
    raise SimtlError(f"{swept.input_line} gives no values to run: list them, as in seed=1,2,3")


@contextmanager
def composed(overrides: Sequence[str], with_hydra: bool = False) -> Iterator[DictConfig]:
    ConfigStore.instance().store("settings", Settings)
    try:
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            yield compose("train", list(overrides), return_hydra_config=with_hydra)
    except MissingConfigException as error:
        choices = ", ".join(error.options or ())
        raise SimtlError(f"there is no {error.missing_cfg_file}: choose among {choices}") from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        text = re.sub(r"In '.*': \w+ raised while composing config:\n", "", str(error))
        lines = [str(e).partition("\n")[0].rstrip(".") for e in (text, error.__cause__) if e]
        cause = re.sub(
            r"Key '(.*?)' (is )?not in .*", r"there is no such setting as '\1'", ": ".join(lines)
        )
        raise SimtlError(f"{cause}: `simtl train --show` lists the settings") from error


def as_settings(config: DictConfig) -> Settings:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return Settings.from_dict(values)


def subfolder(name: str) -> str:
    return quote(name.replace(" ", "-"), safe="=,")


def literal(text: str) -> str:
    """Hydra's grammar rejects many ordinary paths, such as `~/Bäche (2)`, unless quoted."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def _with_files(overrides: Sequence[str]) -> list[str]:
    """A settings file becomes the experiment. The built-in model has one of its own."""
    files = [o for o in overrides if o.endswith(FILES) and ("=" not in o or expand(o).is_file())]
    rest = [o for o in overrides if o not in files]
    chosen = files + [o for o in rest if o.lstrip("+").startswith("experiment=")]
    if files and len(chosen) > 1:
        raise SimtlError(
            f"{chosen[0]} and {chosen[1]} are both experiments: "
            "give one file, and name what it builds on in its `defaults` list"
        )
    if files:
        return [f"experiment={register(expand(files[0]))}", *rest]
    adapts = not chosen and any(o.startswith("init=") and builtin_name(o[5:]) for o in rest)
    return ["experiment=adapt", *rest] if adapts else rest


def _quoted(override: str, sweep: bool) -> str:
    name, _, value = override.partition("=")
    if name == "data.extra" and not sweep and not re.match(r"\[\s*['\"\]]", value):
        listed = value.removeprefix("[").removesuffix("]")
        paths = [listed] if _exists(listed) else listed.split(",")
        return f"{name}=[{','.join(literal(path.strip()) for path in paths)}]"
    if name not in PATH_SETTINGS or value in ("", "null") or re.fullmatch(r"(['\"]).*\1", value):
        return override
    several = sweep and "," in value and name != "out" and not _exists(value)
    return override if several else f"{name}={literal(value)}"


def _exists(path: str) -> bool:
    return os.path.exists(expand(path))  # noqa: PTH110 (it also answers for too long a name)
