"""A submission to DCASE's audio captioning task: the captions, and the system's metadata."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from simtl.captioning import Captioner
from simtl.encoders import FeatureCache
from simtl.errors import SimtlError, some_of
from simtl.evaluation.complexity import Complexity
from simtl.evaluation.testing import caption_cached, predictions_csv
from simtl.manifest import Clip
from simtl.progress import track

HEADER = "# Fill in each null, and check the fields against this year's template.\n"
RESULTS = {  # DCASE's names, and ours
    "meteor": "meteor",
    "cider": "cider_d",
    "spice": "spice",
    "spider": "spider",
    "spider_fl": "spider_fl",
    "fense": "fense",
    "vocabulary": "vocab",
}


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


def metadata_yaml(captioner: Captioner, label: str, complexity: Complexity, clip: str) -> str:
    """What a checkpoint cannot know, such as its authors, is left null. MACs are for `clip`."""
    encoder, decoding = captioner.encoder, captioner.generator.decoding
    configs = [checkpoint.config for checkpoint in captioner.checkpoints]
    sources = {source["source"]: source for config in configs for source in config.training_data}
    affiliation = dict.fromkeys(("abbreviation", "institute", "department", "location"))
    author = {"lastname": None, "firstname": None, "email": None, "corresponding": True}
    description = {
        "input_sampling_rate": f"{encoder.sample_rate / 1000:g}kHz",
        "acoustic_features": encoder.name,
        "word_embeddings": "learned",
        "machine_learning_method": "encoder-decoder",
        "learning_scheme": "supervised",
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
    counted = (
        f"# MACs are for {clip!a}, with {decoding.beams} beams and {decoding.samples} samples: "
        f"{complexity.encoder_macs:,} in the encoder and {complexity.decoder_macs:,} after it.\n"
    )
    return HEADER + counted + str(yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True))


def _results(captioner: Captioner, sources: Sequence[str]) -> dict[str, float | None]:
    """A run's test scores, if they are this very system's on Clotho's evaluation split."""
    config = captioner.config
    same = len(captioner.checkpoints) == 1 and captioner.generator.decoding == config.decoding
    scores = config.scores.get("test", {}) if same and sources == ["clotho"] else {}
    return {theirs: scores.get(ours) for theirs, ours in RESULTS.items()}
