"""From arguments in Hydra's grammar, and the files that they name, to settings."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import islice, product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString, RangeSweep
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simtl.configs import SHIPPED, read_yaml
from simtl.errors import SimtlError
from simtl.files import expand, protect
from simtl.settings import flatten, nested
from simtl.training.resolving import (
    INHERITED,
    PATHS,
    SOURCES,
    each,
    exists,
    inherit,
    is_reserved,
    recorded_values,
)
from simtl.training.settings import Settings

MOST_RUNS = 1000
GROUPS = ("experiment", "recipe", "ablation")
UNQUOTED = (*PATHS, *SOURCES, "data.clip_column", "data.caption_column")
LISTS = ("data.extra", "encoder", "encoder_weights")
Rank = IntEnum("Rank", "EXPERIMENT FILE RECIPE ROW COMMAND")  # `init`'s model follows the first


@dataclass(frozen=True)
class Layer:
    rank: Rank
    values: dict[str, Any]  # only those that it was given, by dotted names
    file: Path | None = None  # what its paths are relative to, if not the working folder


def read_settings(arguments: Sequence[str], config_dir: str | None = None) -> Settings:
    """The settings that `simtl train` makes of these arguments, such as `sys.argv[1:]`."""
    [(_, chosen)] = combinations(arguments, sweep=False)
    return merge(read_layers(chosen, config_dir))


def read_sweep(arguments: Sequence[str], config_dir: str | None = None) -> list[Settings]:
    """Those of every combination of values, each in a subfolder of `out`."""
    runs = []
    for name, chosen in combinations(arguments, sweep=True):
        settings = merge(read_layers(chosen, config_dir))
        runs.append(replace(settings, out=str(Path(settings.out, subfolder(name)))))
    return runs


def subfolder(name: str) -> str:
    return quote(name.replace(" ", "-"), safe="=,")


def merge(layers: Sequence[Layer]) -> Settings:
    origins = {name: layer for layer in layers for name in layer.values}
    written = Settings().flat() | {name: layer.values[name] for name, layer in origins.items()}
    setup_globals()  # for ${now:...}
    try:
        tree: Any = OmegaConf.create(nested(written))
        tree = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise SimtlError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    values = flatten(tree)
    for name in (*PATHS, *SOURCES):
        if name in origins and (file := origins[name].file):
            values[name] = _beside(file, name, values[name])

    given = {name for name, layer in origins.items() if layer.rank > Rank.EXPERIMENT}
    if any(layer.rank == Rank.EXPERIMENT for layer in layers):  # then `adapt` is not taken
        given |= {name for name in values if not name.startswith(INHERITED)}
    return Settings.from_dict(inherit(values, given), given=given)


def _beside(file: Path, name: str, value: Any) -> Any:
    def moved(path: str) -> str:
        beside = os.path.join(os.path.dirname(file), os.path.expanduser(path))  # noqa: PTH111, PTH118, PTH120
        # What lies only in the working folder is moved too, or it would be taken for this one.
        is_path = name in PATHS or exists(beside) or exists(path)
        return beside if is_path and not is_reserved(path, name) else path

    return each(moved, value)


def read_layers(arguments: Sequence[str], config_dir: str | None) -> list[Layer]:
    """Those of one of `combinations`, from the weakest to the strongest."""
    files = [expand(argument) for argument in arguments if _is_file(argument)]
    if len(files) > 1:
        raise SimtlError(
            f"{files[0]} and {files[1]} are both files of settings: "
            "give one, and name the other in its `defaults` list"
        )
    command: dict[str, Any] = {}
    for override in _parse([argument for argument in arguments if not _is_file(argument)]):
        name = override.key_or_group
        if override.is_delete():
            command |= _defaults_under(name) or {name: None}
        else:
            command |= flatten({name: override.value()})

    def chosen(group: str, name: object, rank: Rank) -> list[Layer]:
        return list(_read(_find(group, name, config_dir), rank, config_dir))

    layers = [layer for file in files for layer in _read(file, Rank.FILE, config_dir)]
    if "experiment" in command:
        if any(layer.rank == Rank.EXPERIMENT for layer in layers):
            raise SimtlError(f"{files[0]} has an experiment of its own: leave out experiment=")
        layers += chosen("experiment", command.pop("experiment"), Rank.EXPERIMENT)
    if "recipe" in command:
        layers += chosen("recipe", command.pop("recipe"), Rank.RECIPE)
    layers = sorted(layers, key=lambda layer: layer.rank)
    last = Layer(Rank.COMMAND, _checked(command))
    rows = [layer.values.pop("ablation") for layer in (*layers, last) if "ablation" in layer.values]
    if rows and rows[-1] is not None:
        layers += chosen("ablation", rows[-1], Rank.ROW)
    return [*sorted(layers, key=lambda layer: layer.rank), last]


def group_files(group: str, config_dir: str | None) -> dict[str, Path]:
    """A group's choices: the shipped ones, and those in the user's folder."""
    files = {path.stem: path for path in sorted((SHIPPED / group).glob("*.yaml"))}
    if config_dir and not (folder := expand(config_dir)).is_dir():
        raise SimtlError(f"{folder} is not a folder: check --config-dir")
    for path in sorted((folder / group).rglob("*.y*ml")) if config_dir else ():
        name = path.relative_to(folder / group).with_suffix("").as_posix()
        if not name.startswith(".") and files.setdefault(name, path).resolve() != path.resolve():
            raise SimtlError(f"{path} has the same name as {files[name]}: rename it")
    return files


def _find(group: str, name: object, config_dir: str | None) -> Path:
    files = group_files(group, config_dir)
    if not (path := files.get(str(name).removesuffix(".yaml"))):
        fix = f"choose among {', '.join(files)}" if files else "leave it out"
        raise SimtlError(f"there is no {group}/{name}: {fix}")
    return path


def _read(
    path: Path, rank: Rank, config_dir: str | None, children: tuple[Path, ...] = ()
) -> Iterator[Layer]:
    """A file's layer, after those of what it builds on."""
    if path.resolve() in children:
        raise SimtlError(f"{path} builds on itself: mend its `defaults` list")
    values = _read_json(path) if path.suffix == ".json" else read_yaml(path)
    if "finished" in values and "settings.out" in values:
        yield from _record_layers(path, nested(values)["settings"])
        return
    if rank == Rank.ROW:
        values.pop("row", None)
    listed = values.pop("defaults", None) or []
    bases: list[Any] = [{group: values.pop(group)} for group in GROUPS if group in values]
    for base in bases + (listed if isinstance(listed, list) else [listed]):
        if base in ("_self_", "train", "/train"):  # these always apply
            continue
        if isinstance(base, dict) and len(base) == 1:  # `recipe: plus`
            [(group, name)] = base.items()
            group = str(group).removeprefix("override").strip(" /")
        elif neighbour := _neighbour(path, base):
            yield from _read(neighbour, rank, config_dir, (*children, path.resolve()))
            continue
        else:  # `small`, or `/recipe/plus`
            group, _, name = str(base).strip("/").rpartition("/")
            group = group or ("ablation" if rank == Rank.ROW else "experiment")
        if group == "ablation" and rank != Rank.ROW:
            values["ablation"] = name  # the command line may choose another
        elif name is not None:
            its_rank = Rank.EXPERIMENT if group == "experiment" else rank
            file = _find(group, name, config_dir)
            yield from _read(file, its_rank, config_dir, (*children, path.resolve()))
    yield Layer(rank, _checked(values, f"{path}: "), None if SHIPPED in path.parents else path)


def _neighbour(path: Path, name: object) -> Path | None:
    candidates = (path.parent / f"{name}{suffix}" for suffix in (".yaml", ".yml", ""))
    return next((c for c in candidates if c.is_file() and c.resolve() != path.resolve()), None)


def _read_json(path: Path) -> dict[str, Any]:
    protect([path])
    try:
        return flatten(dict(json.loads(path.read_bytes())))
    except (ValueError, TypeError) as error:
        raise SimtlError(f"{path} is not a file of settings ({error}): mend it") from error


def _record_layers(path: Path, recorded: dict[str, Any]) -> Iterator[Layer]:
    """A run's record. Without another out=, it goes on where it now lies."""
    values, ran = recorded_values(recorded | {"out": str(path.parent)})
    values = _checked({name: each(escaped, value) for name, value in values.items()}, f"{path}: ")
    yield Layer(Rank.EXPERIMENT, values)
    yield Layer(Rank.FILE, {name: values[name] for name in ran})


def _checked(values: dict[str, Any], source: str = "") -> dict[str, Any]:
    """Without empty sections. Any other name must be a setting's."""
    names = {*Settings().flat(), "ablation"}
    for name in (name for name in values if name not in names):
        if re.match(r"hydra\b", name):
            raise SimtlError(
                f"{source}simtl does not use {name}: -m runs a grid, in folders under out=, and "
                "`simtl ablate` takes hydra/launcher on its command line"
            )
        if not (source and values[name] is None and _defaults_under(name)):
            raise SimtlError(
                f"{source}there is no such setting as '{name}': `simtl train --show` lists them"
            )
    return {name: value for name, value in values.items() if name in names}


def _defaults_under(section: str) -> dict[str, Any]:
    return {n: value for n, value in Settings().flat().items() if f"{n}.".startswith(f"{section}.")}


def combinations(arguments: Sequence[str], sweep: bool) -> list[tuple[str, list[str]]]:
    """Each combination's arguments, named by those that vary. A name's last values count."""
    files = list(filter(_is_file, arguments))
    overrides: dict[str, Override] = {}
    for override in _parse([_quoted(a, sweep) for a in arguments if a not in files]):
        overrides.pop(override.key_or_group, None)
        overrides[override.key_or_group] = override
    swept = [override for override in overrides.values() if override.is_sweep_override()]
    if swept and not sweep:
        raise SimtlError(f"{swept[0].key_or_group} has several values: add -m to run each")
    check_run_count(math.prod(map(_count, swept)))
    choices = {name: [str(override.input_line)] for name, override in overrides.items()}
    for override in swept:
        start = f"{override.get_key_element()}="
        choices[override.key_or_group] = [start + v for v in override.sweep_string_iterator()]
    varies = [override in swept for override in overrides.values()]
    return [
        (",".join(o for o, named in zip(chosen, varies, strict=True) if named), [*files, *chosen])
        for chosen in product(*choices.values())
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


def _parse(overrides: list[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(overrides)
    except (HydraException, ValueError) as error:
        wrong = getattr(error, "override", "")
        raise SimtlError(f"cannot read the override {wrong}: write it as name=value") from error


def _is_file(argument: str) -> bool:
    named = argument.endswith((".yaml", ".yml", ".json"))
    return named and ("=" not in argument or exists(argument))


def _quoted(override: str, sweep: bool) -> str:
    """Hydra's grammar rejects many ordinary paths, such as `~/Bäche (2)`, unless quoted."""
    name, _, value = override.partition("=")
    if name not in UNQUOTED or value in ("", "null") or re.fullmatch(r"(['\"]).*\1", value):
        return override
    bracketed = re.fullmatch(r"\[(.*)\]", value)
    if name in LISTS and (bracketed or (name == "data.extra" and not sweep)):
        listed = bracketed[1] if bracketed else value
        if re.match(r"\s*(['\"]|$)", listed) or (sweep and "],[" in listed):
            return override
        paths = [listed] if exists(listed) else [path.strip() for path in listed.split(",")]
        return f"{name}=[{','.join(path if path == 'null' else _literal(path) for path in paths)}]"
    several = sweep and "," in value and name != "out" and not exists(value)
    return override if several else f"{name}={_literal(value)}"


def _literal(text: str) -> str:
    return QuotedString(escaped(text), Quote.single).with_quotes()


def escaped(text: str) -> str:
    """OmegaConf would take `${` for the start of an interpolation."""
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", text)
