"""Settings from a YAML file: one of those beside this module, or the user's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from simtl.errors import SimtlError
from simtl.probe.nets.settings import NetSettings

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("experiments/*.yaml"))}


def read_experiment(name: str | Path | None, overrides: Sequence[str] = ()) -> NetSettings:
    """A shipped experiment, a file, or with None the defaults; then `key=value` overrides."""
    layers = [] if name is None else [(str(name), _load(name))]
    merged = OmegaConf.structured(NetSettings)
    source = ""
    try:
        for source, layer in layers:  # noqa: B007
            merged = OmegaConf.merge(merged, layer)
        for source in overrides:
            merged = OmegaConf.merge(merged, OmegaConf.from_dotlist([source]))
        return cast(NetSettings, OmegaConf.to_object(merged))
    except (OmegaConfBaseException, YAMLError) as error:
        raise SimtlError(f"{source}: {str(error).splitlines()[0]}") from None


def _load(name: str | Path) -> DictConfig:
    path = SHIPPED.get(str(name)) or Path(name).expanduser()
    if not path.is_file():
        raise SimtlError(f"no experiment '{name}': give a YAML file, or {' or '.join(SHIPPED)}")
    try:
        loaded = OmegaConf.load(path)
    except (YAMLError, UnicodeError, OSError):
        loaded = None
    if not isinstance(loaded, DictConfig):
        raise SimtlError(f"{path} is not an experiment: write `name: value` lines, in UTF-8")
    return loaded
