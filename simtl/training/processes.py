"""Lightning's trainer, in this process or in one for each device."""

import logging
import os
import re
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
from simtl.hardware import keep_freed_memory
from simtl.progress import note
from simtl.training.loop import Loop
from simtl.training.settings import Settings

LOST_CONTACT = re.compile(r"Dist\w+Error: .*|Connection (closed|reset) by peer")


def fit(loop: Loop) -> None:
    keep_freed_memory(everything=True)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), closing(loop.bar), _explained():
        warnings.filterwarnings("ignore", module="lightning")  # advice on data loaders and folders
        Trainer(
            accelerator=loop.hardware.device.type,
            devices=loop.plan.devices,
            num_nodes=loop.plan.machines,
            strategy="ddp" if loop.plan.processes > 1 else "auto",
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
    devices, meeting = settings.train.devices, {}
    if settings.train.machines == 1:
        port = str(LightningEnvironment().main_port)
        meeting = {"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    threads = max(1, torch.get_num_threads() // devices)
    try:
        start_processes(_join, (work, settings, meeting, threads), devices)
    except ProcessExitedException as error:
        raise SimtlError(f"{error}: the same command resumes the run") from error
    except ProcessRaisedException as error:
        _, ours, message = str(error).rpartition("SimtlError: ")
        if ours:
            raise SimtlError(message.strip()) from error
        if lost := LOST_CONTACT.search(str(error)):
            raise SimtlError(
                f"lost contact with another process ({lost[0]}): "
                "the same command on each machine resumes the run"
            ) from error
        raise


def _join(
    rank: int,
    work: Callable[[Settings], None],
    settings: Settings,
    meeting: dict[str, str],
    threads: int,
) -> None:
    os.environ.update(meeting, LOCAL_RANK=str(rank))
    os.environ.pop("GROUP_RANK", None)  # Lightning would prefer it to NODE_RANK
    torch.set_num_threads(threads)
    if settings.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(rank)
    work(settings)
