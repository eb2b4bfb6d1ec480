"""A whole run: from settings to a trained and scored model."""

import copy
import gc
import io
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from simtl.captioning import Captioner
from simtl.checkpoint import (
    Checkpoint,
    EncoderRecord,
    load_checkpoint,
    open_checkpoint,
    save_checkpoint,
)
from simtl.checkpoint.encoders import open_encoder, with_learned
from simtl.data.seen import Seen
from simtl.encoders import (
    AudioEncoder,
    FeatureCache,
    TextCache,
    load_audio_encoder,
    load_text_encoder,
    ready_encoder,
)
from simtl.errors import SimtlError, some_of
from simtl.evaluation.testing import Report, score_clips
from simtl.extras import require_extra
from simtl.fast import accelerate
from simtl.fast.graphs import Compiled
from simtl.hardware import Hardware, choose_hardware
from simtl.manifest import Clip
from simtl.metrics import runnable
from simtl.model.decoder import checkpoint_gradients
from simtl.model.vocabulary import require_style
from simtl.progress import note
from simtl.training.batches import Batches
from simtl.training.corpus import Corpus, build_corpus, read_sources, styles_of
from simtl.training.loop import fit
from simtl.training.objective import Objective, Step
from simtl.training.processes import Processes, find_launcher, machine_number, running, spawn
from simtl.training.resolving import resolve
from simtl.training.run_folder import RunFolder
from simtl.training.self_critical import SelfCritical
from simtl.training.settings import Settings
from simtl.training.sharing import share_out
from simtl.training.starting import (
    encoder_records,
    require_same_encoders,
    starting_point,
    unfreeze,
    with_lora,
)
from simtl.training.state import State
from simtl.training.validation import Validation


@dataclass(frozen=True)
class Result:
    model: Path
    test: Report | None
    captioner: Captioner
    held_out: list[Clip]

    @property
    def validation(self) -> dict[str, float]:
        return self.captioner.config.scores["val"]


class Inputs(NamedTuple):
    settings: Settings  # with what they take from the captions
    parent: Checkpoint | None
    corpus: Corpus
    audio: FeatureCache
    text: TextCache | None
    records: list[EncoderRecord]
    reopen: Callable[[Checkpoint, bool], AudioEncoder]  # with its learned weights; accelerated?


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
    if encoder is not None:
        name = getattr(encoder, "name", type(encoder).__name__)
        settings = settings.updated({"encoder": name})
    settings = resolve(settings)
    launcher, plan = find_launcher(settings.train)
    settings = replace(settings, train=plan)
    _require_packages(settings)
    folder = RunFolder(settings, objective)
    folder.check()  # before the hours of downloading and encoding
    was_finished = folder.finished
    if launcher is None and plan.processes > 1:
        is_rank_zero = machine_number(plan.machines) == 0
        spawn(partial(_train_process, settings, "spawn", encoder, objective), plan)
        with _quiet():
            hardware = choose_hardware(settings.device, settings.precision)
            inputs = _inputs(settings, hardware, encoder)
    else:
        inputs, is_rank_zero = _train_process(settings, launcher, encoder, objective)

    gc.collect()  # the trained model leaves the GPU before its saved copy comes
    checkpoint = load_checkpoint(folder.model)
    corpus, decoding = inputs.corpus, inputs.settings.decoding
    learned = bool(checkpoint.encoder_weights)
    encoder = inputs.reopen(checkpoint, plan.accelerate) if learned else inputs.audio.encoder
    captioner = Captioner(checkpoint, encoder, decoding, accelerate=plan.accelerate)
    clips, report = [clip for clip in corpus.test if clip.captions and settings.score_test], None
    if is_rank_zero and len(captioner.encoder.missing(clips)) < len(clips):
        report = score_clips(captioner, clips)
        with folder.explaining_a_full_disk():
            folder.save_results(report, checkpoint.checksum, overwrite)
            whole = len(report.clips) == report.listed and not report.scores.warnings
            if whole and decoding == checkpoint.config.decoding and not was_finished:
                # The run's last save. Nothing changes the model's folder afterwards.
                checkpoint.config.scores["test"] = report.scores.corpus
                save_checkpoint(checkpoint, folder.model)
        report = replace(report, notes=[*report.notes, *folder.code_notes()])
    return Result(folder.model, report, captioner, corpus.val + corpus.test)


def _require_packages(settings: Settings) -> None:
    if settings.logger == "wandb":
        require_extra("wandb", "wandb")
    if settings.lora.rank or settings.lora.encoder_rank:
        require_extra("lora", "peft")
    if settings.train.metric != "loss":
        runnable([settings.train.metric])


def _quiet(quiet: bool = True) -> AbstractContextManager[object]:
    return redirect_stderr(io.StringIO()) if quiet else nullcontext()


def _train_process(
    settings: Settings,
    launcher: str | None,
    encoder: AudioEncoder | None,
    objective: type[Objective],
) -> tuple[Inputs, bool]:
    """What each process does. Returns whether this one has rank zero."""
    processes = Processes(settings, launcher)
    with _quiet(not processes.is_rank_zero), running():
        inputs = _inputs(settings, processes.hardware, encoder, processes)
        folder = RunFolder(inputs.settings, objective)
        with folder.claimed() if processes.is_rank_zero else nullcontext():
            caches = (cache for cache in (inputs.audio, inputs.text) if cache)
            data = inputs.corpus.sources, [cache.encoder.fingerprint for cache in caches]
            if processes.is_rank_zero:
                folder.begin(*data, processes.hardware.precision)
            processes.gather(None)  # by now the folder is begun
            view = data, folder.learning_settings(), folder.finished, folder.begun
            if any(other != view for other in processes.gather(view)):
                raise SimtlError(
                    "the machines differ in their settings, data or saved state: give each the "
                    f"same command, and put {folder.path} on a disk that they share"
                )
            if folder.finished:
                note(f"{folder.path} is already trained")
            else:
                _train_stages(inputs, folder, processes, objective)
                if processes.is_rank_zero:
                    folder.finish()
            processes.gather(None)  # by now the model is saved
    return inputs, processes.is_rank_zero


def _inputs(
    settings: Settings,
    hardware: Hardware,
    encoder: AudioEncoder | None,
    processes: Processes | None = None,
) -> Inputs:
    data = replace(settings.data, views=0) if settings.encoder_learns else settings.data
    data = replace(data, styles=False) if RunFolder(settings).pools_styles else data
    with processes.first_on_each_machine() if processes else nullcontext():  # it downloads
        parent = open_checkpoint(settings.init) if settings.init else None
        sources, fast = read_sources(data), settings.train.accelerate
        audio, records = _frozen_encoder(settings, hardware, encoder, parent)
        text = None
        if settings.model.text_branch:
            text = TextCache(load_text_encoder(settings.text_encoder, hardware, fast))
    if parent:  # before any audio is encoded
        require_same_encoders(parent.config, records, text.encoder if text else None, settings)
        if parent.encoder_weights:
            audio = with_learned(audio, parent.encoder_weights, fast)

    def reopen(checkpoint: Checkpoint, accelerate: bool) -> AudioEncoder:
        weights, instance = checkpoint.encoder_weights, copy.deepcopy(encoder)
        return open_encoder(records, weights, hardware, accelerate, instance=instance)

    count = settings.train.processes
    note(f"device: {hardware}" + (f", the first of {count} processes" if count > 1 else ""))
    cache, seen = FeatureCache(audio), parent.seen if parent else Seen()
    known_styles = parent.vocabulary.styles if parent else {}
    if settings.decoding.style:
        require_style(settings.decoding.style, styles_of(sources.values(), known_styles))
    corpus = build_corpus(sources, data, cache, seen, processes, known_styles)
    if corpus.styles:
        note(f"styles: {some_of(corpus.styles, 20)}")
    captions = [caption for clip in corpus.train for caption in clip.captions]
    note(
        f"clips: {len(corpus.train):,} to train on, with {len(captions):,} captions; "
        f"{len(corpus.val):,} to validate; {len(corpus.test):,} to test"
    )
    if text:
        share_out(processes, text.fill, captions)
        text.fill(captions)
    if quantile := settings.train.min_tokens_quantile:
        words = sorted(len(caption.split()) for caption in captions)[int(quantile * len(captions))]
        least = min(max(words, settings.decoding.min_tokens), settings.decoding.max_tokens)
        settings = settings.updated({"decoding.min_tokens": least})
    return Inputs(settings, parent, corpus, cache, text, records, reopen)


def _frozen_encoder(
    settings: Settings, hardware: Hardware, instance: AudioEncoder | None, parent: Checkpoint | None
) -> tuple[AudioEncoder, list[EncoderRecord]]:
    """With its published weights. It fills the cache, and an encoder that learns is another."""
    inherits = bool(parent and parent.encoder_weights)
    fast = settings.train.accelerate and not inherits
    if instance is None:
        weights, layer = settings.audio_weights, settings.encoder_layer
        encoder = load_audio_encoder(settings.encoder, hardware, weights, fast, layer)
    elif settings.audio_weights or settings.encoder_layer is not None:
        raise SimtlError("an encoder's instance is complete: leave out its weights and layer")
    else:
        changes = inherits or settings.encoder_learns
        encoder = ready_encoder(copy.deepcopy(instance) if changes else instance, hardware, fast)
    if not (settings.encoder_learns or inherits):
        encoder.check_frozen()
    return encoder, encoder_records(settings, encoder)


def _train_stages(
    inputs: Inputs, folder: RunFolder, processes: Processes, objective: type[Objective]
) -> None:
    """Cross-entropy, and then self-critical training if it is asked for."""
    settings, parent, corpus, audio, text, records, reopen = inputs
    dtype, text_encoder = processes.hardware.dtype, text.encoder if text else None
    start = starting_point(settings, corpus, records, text_encoder, parent, dtype)
    sizes = [source["training_captions"] for source in corpus.sources]
    batches = Batches(corpus.train, audio, text, start.vocabulary, settings, processes.rank, sizes)
    validation = Validation(corpus.val, audio, processes)
    if not parent:
        start.model.calibrate(*batches.sample())

    def stage(checkpoint: Checkpoint, saved: State | None) -> None:
        critical = saved is not None and saved["progress"].get("scst_from") is not None
        step = _step(
            with_lora(checkpoint, settings, dtype), objective, batches, processes.hardware, critical
        )
        if settings.encoder_learns:
            step.encoder = checkpoint.learning_encoder = unfreeze(
                reopen(checkpoint, False), settings
            )
            if not any(parameter.requires_grad for parameter in step.encoder.parameters()):
                raise SimtlError(f"the encoder '{step.encoder.name}' has no weights that can learn")
        fit(checkpoint, step, batches, validation, folder, processes, saved)

    stage(start, folder.load_state())
    processes.gather(None)  # by now the stage is saved
    saved = folder.load_state() if settings.scst.epochs else None
    if saved and saved["progress"].get("scst_from") is None:
        del start
        gc.collect()  # CUDA graphs lie in reference cycles
        # It goes on from the best model, with the objective's own parameters as they were last.
        saved["progress"]["scst_from"] = saved["progress"]["batches"]
        saved["moments"], saved["frozen"] = {}, {}
        saved["weights"] = {n: w for n, w in saved["weights"].items() if n.startswith("objective.")}
        stage(load_checkpoint(folder.model), saved)


def _step(
    checkpoint: Checkpoint,
    objective: type[Objective],
    batches: Batches,
    hardware: Hardware,
    self_critical: bool,
) -> Step:
    """All that learns, on its device."""
    model, settings, plan = checkpoint.model, batches.settings, batches.settings.train
    parameters = list(model.parameters())
    learning = sum(p.numel() for p in parameters if p.requires_grad)
    note(f"parameters: {learning:,} to train, of {sum(p.numel() for p in parameters):,}")
    network: nn.Module = model.to(hardware.device).train()
    if plan.momentum:
        model.add_twin()
    if plan.accelerate:
        accelerate(model)
    if plan.gradient_checkpointing:
        checkpoint_gradients(model.decoder)
    if plan.compile and not self_critical:
        first = next(batches.load(0, 1, hardware.device))
        longest = max(len(batches.tokens(row)) for row in range(len(batches.rows)))
        rows = math.ceil(len(first.related) / plan.processes)
        length = len(batches.vocabulary.prompt) - 1 + longest
        network = Compiled(model, hardware, (first.audio, first.tokens, first.text), rows, length)

    names = set(model.state_dict())
    torch.manual_seed(settings.seed)  # for the objective's own parameters
    losses = objective(network, plan, hardware)
    if added := sorted(set(model.state_dict()) - names):
        raise SimtlError(
            f"{objective.__name__} adds {some_of(added, 3)} to the model, which could then not be "
            "opened: keep them on the objective itself, or add them in SimTLNet.__init__"
        )
    step = SelfCritical(model, losses, batches) if self_critical else Step(model, losses)
    return step.to(hardware.device)
