"""Models from the Hugging Face hub or a folder. What is on disk is used without asking the hub."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from simtl.errors import SimtlError, some_of
from simtl.files import expand, protect

if TYPE_CHECKING:
    from transformers import PreTrainedModel

HUB_ID = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)  # its group is the owner
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


def model_file(source: str, *names: str, revision: str | None = None) -> Path:
    """The first of `names` that the folder or hub repository `source` has."""
    folder = expand(source)
    if folder.is_dir():
        protect(f for f in folder.rglob("*") if f.suffix in (".json", ".txt", ".model", *SUFFIXES))
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise SimtlError(f"{folder} has no {' or '.join(names)}: give the model's own folder")
    if folder.exists():
        raise SimtlError(f"{folder} is a file: give the folder that holds it and its config.json")
    if source.startswith(("/", "~", ".")) or source.count("/") > 1 or folder.suffix in SUFFIXES:
        raise SimtlError(f"{source} does not exist: check the path")

    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(source, name, revision=revision), str):
                return Path(cached)
        for name in names:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(source, name, revision=revision))
    except Exception as error:  # the client raises its HTTP library's errors too
        raise _unreachable(source, error) from error
    raise SimtlError(f"{source} has no {' or '.join(names)}: check the model's name")


def weights_file(source: str) -> Path:
    """`source` is a checkpoint file, or the folder or hub repository that holds one."""
    path = expand(source)
    return path if path.is_file() else model_file(source, *WEIGHT_FILES)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise SimtlError(f"{path} is not a model's configuration: get it again") from error


def read_hub_config(source: str, kind: str | None = None) -> dict[str, Any]:
    """A transformers model's config.json, which must be of `kind` if one is given."""
    config = read_json(model_file(source, "config.json"))
    if kind and config.get("model_type") != kind:
        raise SimtlError(
            f"{source} is a {config.get('model_type')} model, not {kind}: "
            "choose the encoder that matches the weights"
        )
    return config


def from_pretrained(kind: Any, source: str, trusted: bool = False, **options: Any) -> Any:
    """Any transformers class's `from_pretrained`, quietly. Only `trusted` code is run."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        place = str(expand(source)) if source.startswith("~") else source
        return kind.from_pretrained(place, trust_remote_code=trusted, **options)
    except Exception as error:  # each file format has errors of its own
        cause = str(error).partition("\n")[0]
        raise SimtlError(f"{source} cannot be loaded ({cause}): check its files") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_model(
    kind: Any, weights: Path, unused: tuple[str, ...], code: str | None = None
) -> "PreTrainedModel":
    """transformers fills a missing tensor at random; here only the `unused` ones may be missing.

    `code` is the hub id or folder of a model whose own code the user trusts.
    """
    model, report = from_pretrained(
        kind, code or str(weights.parent), bool(code), dtype="float32", output_loading_info=True
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise SimtlError(f"{weights} lacks {some_of(missing, 3)}: give the complete model")
    return cast("PreTrainedModel", model.requires_grad_(False).eval())


def _unreachable(source: str, error: Exception) -> SimtlError:
    return SimtlError(
        f"{source} is not a folder and could not be fetched from the Hugging Face hub "
        f"({type(error).__name__}): check the name and the connection, run `hf auth login` if "
        "it is gated, or give the path of a copy"
    )
