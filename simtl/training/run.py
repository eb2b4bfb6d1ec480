"""A whole run: from settings to a trained and scored model."""

import io
import os
from contextlib import nullcontext, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from simtl.captioning import Captioner
from simtl.checkpoint import load_checkpoint
from simtl.encoders import FeatureCache, TextCache, load_audio_encoder, load_text_encoder
from simtl.errors import SimtlError
from simtl.evaluation.testing import Report, missing_clips, score_clips
from simtl.files import expand
from simtl.hardware import choose_hardware
from simtl.manifest import Clip
from simtl.progress import note
from simtl.training.batches import Batches
from simtl.training.corpus import Corpus, build_corpus, read_sources
from simtl.training.run_folder import RunFolder
from simtl.training.settings import Settings, check
from simtl.training.starting import starting_point


@dataclass(frozen=True)
class Result:
    model: Path
    test: Report | None
    captioner: Captioner
    held_out: list[Clip]

    @property
    def validation(self) -> dict[str, float]:
        return self.captioner.config.scores["val"]


@dataclass(frozen=True)
class Materials:
    corpus: Corpus
    audio: FeatureCache
    text: TextCache | None


def train(settings: Settings) -> Result:
    """Train, or go on with the same settings' run in `settings.out`, and score the test split."""
    check(settings)
    folder = RunFolder(settings)
    folder.check()  # before the hours of downloading and encoding
    leads = _is_first_machine(settings.train.machines)  # the others write nothing
    materials = _gather(settings)
    corpus, encoder = materials.corpus, materials.audio.encoder
    with folder.claimed() if leads else nullcontext():
        if leads:
            caches = (cache for cache in (materials.audio, materials.text) if cache)
            fingerprints = [cache.encoder.fingerprint for cache in caches]
            folder.begin(corpus.sources, fingerprints, encoder.hardware.precision)
        if folder.finished:
            note(f"{folder.path} is already trained")
        elif settings.train.processes == 1:
            _learn(settings, materials)
        else:
            from simtl.training.processes import on_each_device

            on_each_device(_learn_in_worker, settings)
        captioner, report = Captioner(load_checkpoint(folder.model), encoder), None
        if leads:
            folder.finish()
            clips = [clip for clip in corpus.test if clip.captions and settings.score_test]
            if len(missing_clips(encoder, clips)) < len(clips):
                report = score_clips(captioner, clips)
                report.save_predictions(folder.predictions)
                report.save_scores(folder.scores)
    return Result(folder.model, report, captioner, corpus.val + corpus.test)


def _is_first_machine(machines: int) -> bool:
    if machines == 1:
        return True
    rank, host, port = (os.getenv(name, "") for name in ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT"))
    if not (rank in map(str, range(machines)) and host and port.isdecimal()):
        raise SimtlError(
            f"train.machines={machines} needs three environment variables: set NODE_RANK to this "
            f"machine's number (0 to {machines - 1}), MASTER_ADDR and MASTER_PORT to machine 0's"
        )
    return rank == "0"


def _gather(settings: Settings) -> Materials:
    hardware = choose_hardware(settings.device, settings.precision)
    if hardware.device.type == "cuda" and settings.train.devices > torch.cuda.device_count():
        raise SimtlError(f"there are only {torch.cuda.device_count()} GPUs: lower train.devices")
    sources = read_sources(settings.data)
    audio = FeatureCache(load_audio_encoder(settings.encoder, hardware, settings.encoder_weights))
    text = None
    if settings.model.text_branch:
        text = TextCache(load_text_encoder(settings.text_encoder, hardware))
    seen = load_checkpoint(expand(settings.init)).seen_audio if settings.init else {}
    corpus = build_corpus(sources, settings.data, audio, seen)
    if text:
        text.fill(caption for clip in corpus.train for caption in clip.captions)
    return Materials(corpus, audio, text)


def _learn(settings: Settings, materials: Materials) -> None:
    from simtl.training.loop import Loop  # Lightning takes seconds to import; errors come first
    from simtl.training.processes import fit

    corpus, audio, text = materials.corpus, materials.audio, materials.text
    start = starting_point(settings, corpus, audio.encoder, text.encoder if text else None)
    batches = Batches(corpus.train, audio, text, start.vocabulary, settings)
    if not settings.init:
        heard, read = batches.sample()
        start.model.audio_projection.calibrate(heard)
        if start.model.text_projection and read is not None:
            start.model.text_projection.calibrate(read)
    loop = Loop(start, batches, corpus.val, RunFolder(settings))
    if loop.epoch:
        note(f"resuming at epoch {loop.epoch:.2f}")
    if not loop.done:
        fit(loop)


def _learn_in_worker(settings: Settings) -> None:
    with redirect_stderr(io.StringIO()):  # the first process has said it all, and filled the caches
        materials = _gather(replace(settings, data=replace(settings.data, offline=True)))
    _learn(settings, materials)
