"""Lightning's trainer, in this process or in one for each device."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.multiprocessing.spawn import (
    ProcessExitedException,
    ProcessRaisedException,
    start_processes,
)

from simtl.errors import SimtlError
from simtl.progress import note
from simtl.training.loop import Loop
from simtl.training.memory import keep_freed_memory
from simtl.training.settings import Settings


def fit(loop: Loop) -> None:
    keep_freed_memory()
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), closing(loop.bar), _explained():
        warnings.filterwarnings("ignore", module="lightning")  # advice on data loaders and folders
        Trainer(
            accelerator=loop.hardware.device.type,
            devices=loop.plan.devices,
            strategy="ddp" if loop.plan.devices > 1 else "auto",
            plugins=[LightningEnvironment()],  # a SLURM job is not thereby a distributed one
            max_epochs=-1,
            reload_dataloaders_every_n_epochs=1,
            accumulate_grad_batches=loop.plan.accumulate,
            logger=loop.make_loggers(),
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        ).fit(loop)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except SIGTERMException:  # Lightning would exit as if all had gone well
        note("stopped: the same command resumes the run")
        sys.exit(128 + signal.SIGTERM)
    except torch.OutOfMemoryError as error:
        raise SimtlError("the GPU's memory is full: lower train.batch_size") from error


def on_each_device(work: Callable[[Settings], None], settings: Settings) -> None:
    """Lightning's own launcher would run the whole command line again, sweep and all."""
    port, devices = LightningEnvironment().main_port, settings.train.devices
    threads = max(1, torch.get_num_threads() // devices)
    try:
        start_processes(_join, (work, settings, port, threads), devices)
    except ProcessExitedException as error:
        raise SimtlError(f"{error}: the same command resumes the run") from error
    except ProcessRaisedException as error:
        _, ours, message = str(error).rpartition("SimtlError: ")
        if ours:
            raise SimtlError(message.strip()) from error
        raise


def _join(
    rank: int, work: Callable[[Settings], None], settings: Settings, port: int, threads: int
) -> None:
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(threads)
    if settings.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(rank)
    work(settings)
