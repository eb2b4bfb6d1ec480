"""A whole run: from settings to a trained and scored model."""

import gc
import io
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from simtl.captioning import Captioner
from simtl.checkpoint import Checkpoint, load_checkpoint, open_checkpoint
from simtl.data.seen import Seen
from simtl.encoders import (
    AudioEncoder,
    FeatureCache,
    TextCache,
    load_audio_encoder,
    load_text_encoder,
)
from simtl.errors import SimtlError
from simtl.evaluation.testing import Report, score_clips
from simtl.extras import require_extra
from simtl.hardware import Hardware, choose_hardware
from simtl.manifest import Clip
from simtl.metrics import runnable
from simtl.progress import note
from simtl.training.batches import Batches
from simtl.training.corpus import Corpus, build_corpus, read_sources
from simtl.training.loop import Trainer
from simtl.training.objective import Objective
from simtl.training.processes import Processes, find_launcher, machine_number, running, spawn
from simtl.training.run_folder import RunFolder
from simtl.training.settings import Settings
from simtl.training.starting import inherited, require_same_encoders, starting_point, with_lora


@dataclass(frozen=True)
class Result:
    model: Path
    test: Report | None
    captioner: Captioner
    held_out: list[Clip]

    @property
    def validation(self) -> dict[str, float]:
        return self.captioner.config.scores["val"]


class RunInputs(NamedTuple):
    settings: Settings  # with what they take from the `init` model and the captions
    parent: Checkpoint | None
    corpus: Corpus
    audio: FeatureCache
    text: TextCache | None


def train(
    settings: Settings,
    encoder: AudioEncoder | None = None,
    objective: type[Objective] = Objective,
    overwrite: bool = False,
) -> Result:
    """Train, or go on with the run in `settings.out`, and score the test split.

    `encoder` takes the place of `settings.encoder`, and `objective` that of the paper's loss.
    With `overwrite`, a finished run's predictions and scores are replaced by the present ones.
    """
    _check(settings)
    launcher, plan = find_launcher(settings.train)
    settings = replace(settings, train=plan)
    folder = RunFolder(settings)
    folder.check()  # before the hours of downloading and encoding
    if launcher is None and plan.processes > 1:
        is_rank_zero = machine_number(plan.machines) == 0
        spawn(partial(_fit, settings, "spawn", encoder, objective), plan)
        with _quiet():
            hardware = choose_hardware(settings.device, settings.precision)
            prepared = _prepare(settings, hardware, encoder)
    else:
        prepared, is_rank_zero = _fit(settings, launcher, encoder, objective)

    corpus, audio = prepared.corpus, prepared.audio.encoder
    captioner = Captioner(load_checkpoint(folder.model), audio, prepared.settings.decoding)
    clips, report = [clip for clip in corpus.test if clip.captions and settings.score_test], None
    if is_rank_zero and len(audio.missing(clips)) < len(clips):
        report = score_clips(captioner, clips)
        folder.save_results(report, captioner, overwrite)
        report = replace(report, notes=[*report.notes, *folder.code_notes()])
    return Result(folder.model, report, captioner, corpus.val + corpus.test)


def _check(settings: Settings) -> None:
    settings.check()
    if settings.logger == "wandb":
        require_extra("wandb", "wandb")
    if settings.lora.rank:
        require_extra("lora", "peft")
    if settings.train.metric != "loss":
        runnable([settings.train.metric])


def _quiet(quiet: bool = True) -> AbstractContextManager[object]:
    return redirect_stderr(io.StringIO()) if quiet else nullcontext()


def _fit(
    settings: Settings,
    launcher: str | None,
    encoder: AudioEncoder | None,
    objective: type[Objective],
) -> tuple[RunInputs, bool]:
    """What each process does. Returns whether this one has rank zero."""
    processes, folder = Processes(settings, launcher), RunFolder(settings)
    with _quiet(not processes.is_rank_zero), running():
        with processes.first_on_each_machine():
            prepared = _prepare(settings, processes.hardware, encoder)
        with folder.claimed() if processes.is_rank_zero else nullcontext():
            caches = (cache for cache in (prepared.audio, prepared.text) if cache)
            inputs = prepared.corpus.sources, [cache.encoder.fingerprint for cache in caches]
            if processes.is_rank_zero:
                folder.begin(*inputs, processes.hardware.precision)
            processes.gather(None)  # by now the folder is begun
            own = inputs, folder.learning_settings(), folder.begun and folder.finished, folder.begun
            if any(other != own for other in processes.gather(own)):
                raise SimtlError(
                    "the machines differ in their settings, data or saved state: give each the "
                    f"same command, and put {folder.path} on a disk that they share"
                )
            if folder.finished:
                note(f"{folder.path} is already trained")
            else:
                _train_stages(prepared, folder, processes, objective)
                if processes.is_rank_zero:
                    folder.finish()
            processes.gather(None)  # by now the model is saved
    return prepared, processes.is_rank_zero


def _prepare(settings: Settings, hardware: Hardware, encoder: AudioEncoder | None) -> RunInputs:
    parent = open_checkpoint(settings.init) if settings.init else None
    settings = inherited(settings, parent) if parent else settings
    sources, weights = read_sources(settings.data), settings.audio_weights
    audio = FeatureCache(encoder or load_audio_encoder(settings.encoder, hardware, weights))
    text = None
    if settings.model.text_branch:
        text = TextCache(load_text_encoder(settings.text_encoder, hardware))
    if parent:  # before any audio is encoded
        require_same_encoders(parent, audio.encoder, text.encoder if text else None, settings)
    count = settings.train.processes
    note(f"device: {hardware}" + (f", the first of {count} processes" if count > 1 else ""))
    corpus = build_corpus(sources, settings.data, audio, parent.seen if parent else Seen())
    captions = [caption for clip in corpus.train for caption in clip.captions]
    note(
        f"clips: {len(corpus.train):,} to train on, with {len(captions):,} captions; "
        f"{len(corpus.val):,} to validate; {len(corpus.test):,} to test"
    )
    if text:
        text.fill(captions)
    if quantile := settings.train.min_tokens_quantile:
        words = sorted(len(caption.split()) for caption in captions)[int(quantile * len(captions))]
        least = min(max(words, settings.decoding.min_tokens), settings.decoding.max_tokens)
        settings = settings.updated({"decoding.min_tokens": least})
    return RunInputs(settings, parent, corpus, audio, text)


def _train_stages(
    prepared: RunInputs, folder: RunFolder, processes: Processes, objective: type[Objective]
) -> None:
    settings, parent, corpus, audio, text = prepared
    start = starting_point(settings, corpus, audio.encoder, text.encoder if text else None, parent)
    batches = Batches(corpus.train, audio, text, start.vocabulary, settings, processes.rank)
    if not parent:
        audio_sample, text_sample = batches.sample()
        start.model.audio_projection.calibrate(audio_sample)
        if start.model.text_projection and text_sample is not None:
            start.model.text_projection.calibrate(text_sample)
    parameters = list(with_lora(start, settings).model.parameters())
    learning = sum(p.numel() for p in parameters if p.requires_grad)
    note(f"parameters: {learning:,} to train, of {sum(p.numel() for p in parameters):,}")

    trainer = Trainer(start, batches, (corpus.val, audio), folder, processes)
    trainer.fit(objective)
    progress = trainer.progress
    if settings.scst.epochs and progress.scst_from is None:  # it goes on from the best so far
        del trainer, start, parameters
        gc.collect()  # CUDA graphs lie in reference cycles
        processes.gather(None)
        best = with_lora(load_checkpoint(folder.model), settings)
        progress.scst_from = progress.batches
        Trainer(best, batches, (corpus.val, audio), folder, processes, progress).fit(objective)
