"""The settings that really run.

Their order is: defaults, experiment, `init`'s model, the user's file, ablation row, command line.
What the last three set, or what a program sets, is "given", and is either obeyed or refused.
"""

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from simtl.checkpoint import Config, open_checkpoint, read_config
from simtl.checkpoint.opening import NAMES
from simtl.checkpoint.pretrained import bart_shape
from simtl.configs import SHIPPED, read_yaml
from simtl.encoders.registry import audio_encoder_names
from simtl.errors import SimtlError, some_of
from simtl.files import expand
from simtl.model import BartConfig
from simtl.settings import flatten
from simtl.training.settings import DATASETS, Settings

INHERITED = ("model.", "decoding.", "encoder", "text_encoder", "bart", "decoder", "prompt")
RETUNABLE = ("model.dropout", "model.pooling")  # the only model settings that no weight depends on
PATHS = ("out", "data.manifest", "data.root", "data.labels", "data.extra")
# Each of these is a path, or else a name or hub id.
SOURCES = ("init", "bart", "decoder", "encoder", "encoder_weights", "text_encoder")
BART_HAS_NO_PROMPT = (
    "BART reads no prompt: leave it out, or give a decoder such as google/flan-t5-small"
)


def resolve(settings: Settings) -> Settings:
    """With what `init`'s model and a pretrained BART decide. A second call changes nothing."""
    given = settings.given()
    values = inherit(settings.flat(), given)
    if values["decoder"]:
        values["bart"] = None
    if not values["init"]:
        values |= _pretrained_shape(values, given)
    if values["prompt"] and not values["decoder"]:
        raise SimtlError(BART_HAS_NO_PROMPT)
    return Settings.from_dict(values)


def inherit(values: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
    """With the values of `init`'s model, and a small model's recipe, wherever none was given."""
    if not (init := str(values["init"] or "")):
        return values
    is_folder = init not in NAMES and expand(init).is_dir()  # whose weights need not be read
    parent = read_config(expand(init)) if is_folder else open_checkpoint(init).config
    inherited = _settings_of(parent)

    shape = [name for name in inherited if name.startswith("model.") and name not in RETUNABLE]
    conflicts = _conflicts({name: inherited[name] for name in shape}, values, given)
    decoder = inherited["decoder"] or inherited["bart"]
    name = "decoder" if values["decoder"] else "bart"
    if name in given and _absolute(values[name]) != _absolute(decoder):
        conflicts.append(f"{name} was {decoder}, not {values[name]}")
    if conflicts:
        raise SimtlError(
            f"init={init} is another kind of model ({some_of(conflicts, 3)}): "
            "leave out the settings that change it"
        )

    if "encoder" in given and values["encoder"] != inherited["encoder"]:
        del inherited["encoder_weights"], inherited["encoder_layer"]
    if parent.model.bart.width < BartConfig.width:
        inherited = read_yaml(SHIPPED / "experiment" / "adapt.yaml") | inherited
    return values | {name: value for name, value in inherited.items() if name not in given}


def recorded_settings(recorded: Mapping[str, Any]) -> Settings:
    """What ran, from the settings in a run.json of any release."""
    values, given = recorded_values(recorded)
    settings = Settings.from_dict(values, given=given)
    return settings if given == values.keys() else resolve(settings)


def recorded_values(recorded: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """A record's values, and the names of those that are known to have run."""
    defaults, saved = Settings().flat(), flatten(recorded)
    kept = saved.pop("init_except", [])
    values = defaults | saved
    if "train.accelerate" in saved:
        return values, set(values)
    # Releases up to 0.3.0 recorded the settings before a BART or `init` had changed them.
    unknown = {name for name in values if name.startswith("model.bart.")}
    if values["init"]:
        inherited = (name for name in defaults if name.startswith(INHERITED) and name not in kept)
        unknown |= {"bart", *(name for name in inherited if values[name] == defaults[name])}
    return values, values.keys() - unknown


def absolute_paths(settings: Settings) -> Settings:
    """The same run from any working folder."""
    values = settings.flat()
    paths = {name: each(partial(_absolute_path, setting=name), values[name]) for name in PATHS}
    return settings.updated(paths | {name: _absolute(values[name], name) for name in SOURCES})


def _absolute_path(path: str, setting: str) -> str:
    return path if is_reserved(path, setting) else str(expand(path).absolute())


def absolute_source(source: str, setting: str = "") -> str:
    """A name or hub id as it is; a path made absolute, so that it is found from any folder."""
    is_name = not exists(source) or is_reserved(source, setting)
    return source if is_name else os.path.abspath(expand(source))  # noqa: PTH100 (links stay links)


def is_reserved(source: str, setting: str) -> bool:
    """Whether it is a name even where a folder is called so."""
    if setting in PATHS:
        return setting == "data.extra" and source in DATASETS
    names = audio_encoder_names() if setting == "encoder" else ["random", "instructor", *NAMES]
    return source in names


def exists(path: str) -> bool:
    return os.path.exists(expand(path))  # noqa: PTH110 (it also answers for too long a name)


def each(change: Callable[[str], str], value: Any) -> Any:
    """Change a setting's text, or each text in its list."""
    if isinstance(value, list):
        return [each(change, item) for item in value]
    return change(value) if value and isinstance(value, str) else value


def _absolute(sources: Any, setting: str = "") -> Any:
    return each(lambda source: absolute_source(source, setting), sources)


def _settings_of(config: Config) -> dict[str, Any]:
    values = flatten({"model": config.model.flat(), "decoding": config.decoding.flat()})
    columns = zip(*((e.name, e.weights, e.layer) for e in config.audio_encoders), strict=True)
    values["encoder"], values["encoder_weights"], values["encoder_layer"] = (
        list(column) if len(column) > 1 else column[0] for column in columns
    )
    if config.text_encoder:
        values["text_encoder"] = config.text_encoder.name
    decoder, prompt = map((config.decoder or {}).get, ("name", "prompt"))
    return values | {"bart": config.vocabulary["bart"], "decoder": decoder, "prompt": prompt}


def _pretrained_shape(values: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """The `model.bart` of a pretrained BART. Nothing for any other decoder."""
    if not (source := values["decoder"] or values["bart"]):
        return {}
    # The defaults are bart-base's shape, so the paper's settings need no download.
    shape = BartConfig() if _absolute(source) == Settings.bart else bart_shape(source)
    if not shape and not values["decoder"]:
        raise SimtlError(f"{source} is not built like facebook/bart-base: give it as decoder=")
    if shape and values["prompt"]:
        raise SimtlError(BART_HAS_NO_PROMPT)
    fixed = flatten(shape.flat(), "model.bart.") if shape else {}
    if conflicts := _conflicts(fixed, values, given):
        raise SimtlError(
            f"{source} has a shape of its own ({some_of(conflicts, 3)}): "
            "leave out model.bart, or give bart=null for a new BART"
        )
    return fixed


def _conflicts(
    fixed: Mapping[str, Any], values: Mapping[str, Any], given: Collection[str]
) -> list[str]:
    names = (name for name in fixed if name in given and str(values[name]) != str(fixed[name]))
    return [f"{name} was {fixed[name]}, not {values[name]}" for name in names]
