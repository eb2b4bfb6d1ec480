"""From `name=value` to typed settings, within their ranges."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from simtl.errors import SimtlError

Settings = TypeVar("Settings")


def check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise SimtlError(f"{name} cannot be {value}: give {least:,} to {most:,}")


def build_settings(
    kind: type[Settings], source: str, values: dict[str, Any], overrides: Sequence[str]
) -> Settings:
    """The defaults, then the `values` that `source` holds, then each override."""
    try:
        merged = OmegaConf.merge(kind, values)
        for source in overrides:
            merged = OmegaConf.merge(merged, OmegaConf.from_dotlist([source]))
        return cast(Settings, OmegaConf.to_object(merged))
    except (OmegaConfBaseException, YAMLError, TypeError, IndexError) as error:
        raise SimtlError(f"{source}: {str(error).splitlines()[0]}") from None
