"""A user's settings file, or a run's record, as one more of Hydra's experiments."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from simtl.errors import SimtlError
from simtl.settings import flatten, nested

GROUPS = ("experiment", "ablation", "recipe")


def register(path: Path, children: tuple[Path, ...] = ()) -> str:
    """The name under which Hydra now knows this file."""
    if path.resolve() in children:
        raise SimtlError(f"{path} builds on itself: mend its `defaults` list")
    values = _read(path)
    listed = values.pop("defaults", [])
    listed = listed if isinstance(listed, list) else [listed]
    listed = [{group: values.pop(group)} for group in GROUPS if group in values] + listed
    bases = [_base(entry, path, (*children, path.resolve())) for entry in listed]
    name = f"file-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}"
    node = {"defaults": [*filter(None, bases), "_self_"]} | nested(flatten(values))
    try:
        ConfigStore.instance().store(name, node, "experiment", "_global_")
    except OmegaConfBaseException as error:
        raise SimtlError(f"{path}: {str(error).splitlines()[0]}") from error
    return name


def escaped(text: str) -> str:
    """OmegaConf would take `${` for the start of an interpolation."""
    return re.sub(r"(\\*)\$\{", lambda found: 2 * found[1] + r"\${", text)


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        values: Any = json.loads(text) if path.suffix == ".json" else OmegaConf.create(text)
        values = dict(values if path.suffix == ".json" else OmegaConf.to_container(values))  # type: ignore[arg-type]
    except (ValueError, TypeError, YAMLError, OmegaConfBaseException) as error:
        cause = " ".join(str(error).split())[:200]
        raise SimtlError(f"{path} is not a file of settings ({cause}): mend it") from error
    if "settings" not in values or "finished" not in values:
        return dict(values)
    # A run's record. Without another out=, it goes on where it now lies.
    recorded = flatten(values["settings"]) | {"out": str(path.parent)}
    return {name: _literal(value) for name, value in recorded.items()}


def _literal(value: Any) -> Any:
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return escaped(value) if isinstance(value, str) else value


def _base(entry: Any, path: Path, children: tuple[Path, ...]) -> str | None:
    """`small`, `/experiment/small`, `recipe: plus` or a neighbouring file -> Hydra's full name."""
    if isinstance(entry, dict) and len(entry) == 1:
        [(group, choice)] = entry.items()
        return choice and f"/{str(group).removeprefix('override').strip(' /')}/{choice}"
    if entry in ("_self_", "train", "/train"):  # these always apply
        return None
    for neighbour in (path.parent / f"{entry}{suffix}" for suffix in (".yaml", ".yml", "")):
        if neighbour.is_file() and neighbour.resolve() != path.resolve():
            return f"/experiment/{register(neighbour, children)}"
    return f"/{entry.strip('/')}" if "/" in str(entry) else f"/experiment/{entry}"
