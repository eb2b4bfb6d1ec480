"""A whole run: from settings to a trained and scored model."""

import gc
import io
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from simtl.captioning import Captioner
from simtl.checkpoint import (
    Checkpoint,
    load_checkpoint,
    save_checkpoint,
)
from simtl.encoders import (
    AudioEncoder,
)
from simtl.errors import SimtlError
from simtl.evaluation.testing import Report, score_clips
from simtl.extras import require_extra
from simtl.hardware import choose_hardware
from simtl.manifest import Clip
from simtl.metrics import runnable
from simtl.progress import note
from simtl.training.batches import Batches
from simtl.training.inputs import Inputs, prepare
from simtl.training.loop import fit
from simtl.training.objective import Objective
from simtl.training.processes import Processes, find_launcher, machine_number, running, spawn
from simtl.training.resolving import resolve
from simtl.training.run_folder import RunFolder
from simtl.training.settings import Settings
from simtl.training.starting import (
    make_step,
    starting_point,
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
            inputs = prepare(settings, hardware, encoder)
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
        inputs = prepare(settings, processes.hardware, encoder, processes)
        folder = RunFolder(inputs.settings, objective)
        with folder.claimed() if processes.is_rank_zero else nullcontext():
            caches = (cache for cache in (inputs.audio, inputs.text) if cache)
            data = inputs.corpus.sources, [cache.encoder.fingerprint for cache in caches]
            if processes.is_rank_zero:
                init = inputs.parent.checksum if inputs.parent else None
                folder.begin(*data, processes.hardware.precision, init)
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
        encoder = reopen(checkpoint, False) if settings.encoder_learns else None
        step = make_step(checkpoint, encoder, objective, batches, processes.hardware, critical)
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
