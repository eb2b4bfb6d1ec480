"""Settings from a YAML file: one of those beside this module, or the user's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from simtl.errors import SimtlError
from simtl.files import expand
from simtl.probe.nets.settings import NetSettings
from simtl.probe.overrides import build_settings

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("experiments/*.yaml"))}


def read_experiment(name: str | Path | None, overrides: Sequence[str] = ()) -> NetSettings:
    """A shipped experiment, a file, or with None the defaults; then `key=value` overrides."""
    return build_settings(NetSettings, str(name), {} if name is None else _load(name), overrides)


def _load(name: str | Path) -> dict[str, Any]:
    path = SHIPPED.get(str(name)) or expand(name)
    if not path.is_file():
        raise SimtlError(f"no experiment '{name}': give a YAML file, or {' or '.join(SHIPPED)}")
    try:
        loaded = OmegaConf.load(path)
    except (YAMLError, OmegaConfBaseException, UnicodeError, OSError):
        loaded = None
    if not isinstance(loaded, DictConfig):
        raise SimtlError(f"{path} is not an experiment: write `name: value` lines, in UTF-8")
    return cast(dict[str, Any], OmegaConf.to_container(loaded))
