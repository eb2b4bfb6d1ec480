"""A submission to DCASE's audio captioning task: the captions, and the system's metadata."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np
import yaml
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from simtl.captioning import Captioner
from simtl.checkpoint.config import Config
from simtl.encoders import FeatureCache
from simtl.errors import SimtlError, some_of
from simtl.evaluation.systems import read_origin, read_record
from simtl.evaluation.testing import caption_cached, predictions_csv
from simtl.manifest import Clip
from simtl.progress import printable, track

Result = TypeVar("Result")

EDITION = "This is the format of 2024. DCASE has had no captioning task since 2024"
MACS_CLIP, MACS_SECONDS = "Santa Motor.wav", 933_376 / 44_100  # the baseline's, from Clotho
RESULTS = {  # DCASE's names, and ours
    "meteor": "meteor",
    "cider": "cider_d",
    "spice": "spice",
    "spider": "spider",
    "spider_fl": "spider_fl",
    "fense": "fense",
    "vocabulary": "vocab",
}


@dataclass(frozen=True)
class Complexity:
    learned_parameters: int
    frozen_parameters: int  # the audio encoder's
    inference_parameters: int  # both, less the text branch's
    encoder_macs: int
    decoder_macs: int  # all that follows the encoder, with the whole search for a caption
    audio: str  # that the MACs are for


def submitted_clips(clips: Sequence[Clip], manifest: Path) -> dict[str, Clip]:
    """The test split, or every clip where there are no splits, by the bare names of their files."""
    if any(clip.split for clip in clips):
        clips = [clip for clip in clips if clip.split == "test"]
    if not clips:
        raise SimtlError(f"{manifest} has no test clips: give the manifest of DCASE's test set")
    names = [PurePosixPath(clip.name.replace("\\", "/")).name for clip in clips]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SimtlError(
            f"{manifest} has several clips called {some_of(repeated)}, "
            "and DCASE knows a clip by its file's name alone: keep one of each"
        )
    return dict(zip(names, clips, strict=True))


def output_csv(captioner: Captioner, clips: dict[str, Clip]) -> str:
    """DCASE scores no submission that lacks a clip, so any clip without a caption is an error."""

    def refuse(lacking: Sequence[object], cause: str) -> None:
        if lacking:
            raise SimtlError(
                f"a submission needs all {len(clips):,} clips, and {len(lacking):,} would lack "
                f"a caption: {cause.format(some_of(lacking, 3))}"
            )

    missing = captioner.encoder.missing(list(clips.values()))
    refuse([clip.path for clip in missing], "restore the audio of {}")
    cache = FeatureCache(captioner.encoder)
    refuse(list(cache.fill(list(clips.values())).values()), "{}")
    captions = caption_cached(captioner.generator, cache, track(clips.values(), "Captioning"))
    predictions = list(zip(clips, captions, strict=True))
    empty = [name for name, caption in predictions if not caption.strip()]
    refuse(empty, "the model gives no words for {}, so raise decoding.min_tokens")
    return predictions_csv(predictions)


def measure(captioner: Captioner, clips: Sequence[Clip]) -> Complexity:
    """On the baseline's clip if it is among `clips`, and otherwise on the first at that length.

    `captioner` must be loaded with `accelerate=False`: torch cannot count the faster layers.
    """
    encoder, models = captioner.encoder, [one.model for one in captioner.checkpoints]
    named = [clip for clip in clips if clip.file.name == MACS_CLIP and not encoder.missing([clip])]
    clip = (named or clips)[0]
    samples, audio = encoder.read(clip), clip.file.name
    if encoder.reads_audio and not named:
        samples = np.resize(samples, round(MACS_SECONDS * encoder.sample_rate))  # looped or cut
        audio += f" at the length of {MACS_CLIP}, {MACS_SECONDS:.1f} s"
    frames, encoder_macs = count_macs(lambda: encoder.encode(samples))
    _, decoder_macs = count_macs(lambda: captioner.generator.generate([frames]))
    parts = zip(encoder.parts, captioner.config.audio_encoders, strict=True)
    tuned = sum(_size(part) for part, record in parts if record.learned)
    learned, frozen = sum(map(_size, models)) + tuned, _size(encoder) - tuned
    text_branch = sum(_size(model.text_projection) for model in models if model.text_projection)
    inference = learned + frozen - text_branch
    if captioner.generator.decoding.rerank:  # which runs the first model's text branch
        assert models[0].text_projection
        inference += _size(models[0].text_projection) + _size(captioner.text_encoder.model)
        frozen += _size(captioner.text_encoder.model)
    return Complexity(learned, frozen, inference, encoder_macs, decoder_macs, audio)


def count_macs(work: Callable[[], Result]) -> tuple[Result, int]:
    """The multiply-accumulates of matrix products, convolutions and attention."""
    # The counter does not know the CPU's fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = work()
    return result, counter.get_total_flops() // 2


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def metadata_yaml(
    captioner: Captioner, label: str, complexity: Complexity, folders: Sequence[Path]
) -> str:
    """What neither the models in `folders` nor their runs record, such as authors, is left null."""
    runs = list(map(_run_of, folders))
    encoder, decoding = captioner.encoder, captioner.generator.decoding
    configs = [checkpoint.config for checkpoint in captioner.checkpoints]
    sources = {source["source"]: source for config in configs for source in config.training_data}
    affiliation = dict.fromkeys(("abbreviation", "institute", "department", "location"))
    author = {"lastname": None, "firstname": None, "email": None, "corresponding": True}
    description = {
        "input_sampling_rate": f"{encoder.sample_rate / 1000:g}kHz",
        "acoustic_features": encoder.name,
        "word_embeddings": ", ".join(dict.fromkeys(map(_word_embeddings, configs))),
        "machine_learning_method": "encoder-decoder",
        "learning_scheme": _learning_scheme(runs),
        "ensemble_num_systems": len(configs),
        "word_modelling": "transformer",
        "optimizer": "AdamW",
        **dict.fromkeys(("data_augmentation", "loss_function", "learning_rate", "weight_decay")),
    }
    counts: dict[str, int | None] = {
        "learnable_parameters": complexity.learned_parameters,
        "frozen_parameters": complexity.frozen_parameters,
        "inference_parameters": complexity.inference_parameters,
        "inference_macs": complexity.encoder_macs + complexity.decoder_macs,
        **dict.fromkeys(("duration", "gpu_count", "gpu_model")),
    }
    if not encoder.reads_audio:  # features that were computed elsewhere had a cost that is unknown
        counts |= dict.fromkeys(("frozen_parameters", "inference_parameters", "inference_macs"))
    metadata: dict[str, Any] = {
        "submission": {
            "label": label,
            "name": None,
            "abbreviation": None,
            "authors": [author | {"affiliation": affiliation}],
        },
        "system": {
            "description": description,
            "complexity": counts,
            "train_datasets": [
                {"name": name, "url": None, "nb_instances": source["clips"].get("train", 0)}
                for name, source in sources.items()
            ],
            "source_code": None,
        },
        "results": {"development_testing": _results(captioner, list(sources))},
    }
    comments = [
        f"{EDITION}. Fill in each null.",
        f"MACs are for {complexity.audio}, with {decoding.beams} beams and {decoding.samples} "
        f"samples: {complexity.encoder_macs:,} in the encoder and {complexity.decoder_macs:,} "
        "after it.",
    ]
    if runs[0] and any(metadata["results"]["development_testing"].values()):
        warnings = read_origin(runs[0] / "predictions.csv").warnings
        comments += [f"Of the results: {warning}" for warning in warnings]
    header = "".join(f"# {printable(comment)}\n" for comment in comments)
    return header + str(yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True))


def _word_embeddings(config: Config) -> str:
    """DCASE asks for the name of any pretrained ones."""
    if config.decoder:
        return Path(config.decoder["name"]).name
    return "BART" if config.vocabulary["bart"] else "learned"


def _run_of(model: Path) -> Path | None:
    """The run whose `model` or `best/step-N` this folder is."""
    run = model.parent.parent if model.parent.name == "best" else model.parent
    inside = model.name == "model" or model.parent.name == "best"
    return run if inside and model.is_dir() and (run / "run.json").exists() else None


def _learning_scheme(runs: Sequence[Path | None]) -> str | None:
    """Self-critical training is reinforcement learning. Only a run's record tells of it."""
    settings = [read_record(run / "run.json").get("settings", {}) for run in runs if run]
    if any(each.get("scst", {}).get("epochs") for each in settings):
        return "reinforcement learning"
    return "supervised" if all(runs) else None


def _results(captioner: Captioner, sources: Sequence[str]) -> dict[str, float | None]:
    """A run's test scores, if they are this very system's on Clotho's evaluation split."""
    config = captioner.config
    same = len(captioner.checkpoints) == 1 and captioner.generator.decoding == config.decoding
    scores = config.scores.get("test", {}) if same and sources == ["clotho"] else {}
    return {theirs: scores.get(ours) for theirs, ours in RESULTS.items()}
