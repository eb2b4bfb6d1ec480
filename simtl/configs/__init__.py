"""The shipped experiments, recipes and ablation rows, and the reader of any file of settings."""

import io
from pathlib import Path
from typing import Any

from simtl.errors import SimtlError
from simtl.files import protect
from simtl.settings import flatten

SHIPPED = Path(__file__).parent


def read_yaml(path: Path) -> dict[str, Any]:
    """By dotted names, and with any `${...}` left as it is."""
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    protect([path])
    content = path.read_bytes()
    try:
        if not isinstance(yaml.compose(content), yaml.MappingNode):
            raise ValueError("it holds no names")
        values: Any = OmegaConf.to_container(OmegaConf.load(io.BytesIO(content)))
        return flatten(values)
    except (ValueError, TypeError, yaml.YAMLError, OmegaConfBaseException) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())[:200]
        raise SimtlError(
            f"{path} is not a file of settings ({cause}): write `name: value` lines, in UTF-8"
        ) from error
