"""The processes of a run: one, or one for each device, started by us, torchrun or srun."""

import atexit
import gc
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor
from torch.multiprocessing.spawn import (
    ProcessExitedException,
    ProcessRaisedException,
    start_processes,
)

from simtl.errors import SimtlError
from simtl.hardware import choose_hardware, thread_count
from simtl.progress import note
from simtl.training.settings import Settings, TrainSettings

if TYPE_CHECKING:
    from lightning.fabric import Fabric

T = TypeVar("T")
LOST_CONTACT = re.compile(r"Dist\w+Error: .*|Connection (closed|reset) by peer")
# Where each launcher gives a process's number on its machine.
LOCAL_RANK = {"torchrun": "LOCAL_RANK", "srun": "SLURM_LOCALID", "spawn": "LOCAL_RANK"}


def find_launcher(plan: TrainSettings) -> tuple[str | None, TrainSettings]:
    """What has started this run's other processes, if anything, and the plan that fits it."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        everyone, here = (int(os.environ[name]) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        return "torchrun", replace(plan, devices=here, machines=everyone // here)
    # A batch script and salloc's shell have SLURM_NTASKS too, but only srun sets the step's.
    # Tasks that ask for one device are separate runs.
    tasks = int(os.getenv("SLURM_STEP_NUM_TASKS", 1)) if "SLURM_PROCID" in os.environ else 1
    if tasks == 1 or plan.processes == 1 or (tasks == plan.machines and "NODE_RANK" in os.environ):
        return None, plan
    if tasks != plan.processes:
        raise SimtlError(
            f"srun started {tasks} tasks for {plan.processes} devices: "
            "make --ntasks-per-node equal to train.devices, and --nodes to train.machines"
        )
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(plan.devices))  # Lightning insists on it
    return "srun", plan


class Processes:
    """This process's view of them all."""

    def __init__(self, settings: Settings, launcher: str | None) -> None:
        self.settings, self.count = settings, settings.train.processes
        self.launcher = launcher if self.count > 1 else None
        if self.launcher and settings.device != "cpu" and torch.cuda.is_available():
            place, gpus = int(os.environ[LOCAL_RANK[self.launcher]]), torch.cuda.device_count()
            if place >= gpus and self.launcher != "srun":  # srun may show a task only its own
                raise SimtlError(f"there are only {gpus} GPUs: lower train.devices")
            torch.cuda.set_device(place % gpus)
        self.hardware = choose_hardware(settings.device, settings.precision)

    @cached_property
    def fabric(self) -> "Fabric":
        """Made on first use, as Lightning takes seconds to import and errors should come first."""
        from lightning.fabric import Fabric
        from lightning.fabric.plugins import environments
        from lightning.fabric.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

        logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
        device, plan = self.hardware.device, self.settings.train
        strategy: Strategy = SingleDeviceStrategy(device)
        if self.launcher:
            strategy = DDPStrategy(
                parallel_devices=[device] * plan.devices,
                find_unused_parameters=bool(self.settings.decoder) or self.settings.encoder_learns,
            )
        cluster: Any = {
            "torchrun": environments.TorchElasticEnvironment,
            "srun": environments.SLURMEnvironment,
        }.get(self.launcher or "", environments.LightningEnvironment)
        fabric = Fabric(
            accelerator=device.type, strategy=strategy, num_nodes=plan.machines, plugins=[cluster()]
        )
        fabric.launch()
        if self.launcher:
            atexit.register(_disconnect)
        return fabric

    @property
    def rank(self) -> int:
        return self.fabric.global_rank if self.launcher else 0

    @property
    def is_rank_zero(self) -> bool:
        """Only this process writes."""
        return self.rank == 0

    def first_on_each_machine(self) -> AbstractContextManager[None]:
        """One process fills a machine's caches, and the others wait however long it takes."""
        return self.fabric.rank_zero_first(local=True) if self.launcher else nullcontext()

    def gather(self, value: T) -> list[T]:
        """Every process's value, once all have come here."""
        values = [value] * self.count
        if self.launcher:
            torch.distributed.all_gather_object(values, value)
        return values

    def mean(self, scalars: dict[str, Tensor]) -> dict[str, float]:
        """Over the processes. This is a step's only wait for a GPU."""
        values = torch.stack([scalar.float() for scalar in scalars.values()])
        if self.launcher:
            torch.distributed.all_reduce(values.div_(self.count))
        return dict(zip(scalars, values.tolist(), strict=True))


def _disconnect() -> None:
    """A Gloo thread that still frees tensors while Python shuts down aborts the process."""
    gc.collect()  # DDP holds the group, in a reference cycle
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def running() -> Iterator[None]:
    """For the time of training: TF32, no more threads than cores, and a word on being stopped."""

    def stop(*_: object) -> None:
        note("stopped: the same command resumes the run")
        sys.exit(128 + signal.SIGTERM)

    # A host's own handler stays: submitit ignores SIGTERM, and requeues on the signal after it.
    main_thread = threading.current_thread() is threading.main_thread()
    if handles := main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)
    # Once a program has set `fp32_precision`, `allow_tf32` may be set but not read.
    matmul, threads = torch.backends.cuda.matmul, torch.get_num_threads()
    precision, matmul.allow_tf32 = matmul.fp32_precision, True
    torch.set_num_threads(thread_count())
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise SimtlError(
            "the GPU's memory is full: lower train.batch_size, and raise train.accumulate to match"
        ) from error
    finally:
        matmul.allow_tf32, matmul.fp32_precision = precision == "tf32", precision
        torch.set_num_threads(threads)
        if handles:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def machine_number(machines: int) -> int:
    if machines == 1:
        return 0
    rank, host, port = (os.getenv(name, "") for name in ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT"))
    if not (rank in map(str, range(machines)) and host and port.isdecimal()):
        raise SimtlError(
            f"train.machines={machines} needs torchrun, srun or three environment variables: "
            f"set NODE_RANK to this machine's number (0 to {machines - 1}), "
            "MASTER_ADDR and MASTER_PORT to machine 0's"
        )
    return int(rank)


def spawn(work: Callable[[], object], plan: TrainSettings) -> None:
    """Run `work` once for each device. This process stays off the GPUs, which may admit only one.

    Lightning's own launcher would run the whole command line again, sweep and all.
    """
    from lightning.fabric.plugins.environments.lightning import find_free_network_port

    rendezvous = {}
    if plan.machines == 1:
        port = str(find_free_network_port())
        rendezvous = {"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    threads = max(1, thread_count() // plan.devices)
    try:
        start_processes(_join, (work, rendezvous, threads), plan.devices)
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


def _join(rank: int, work: Callable[[], object], rendezvous: dict[str, str], threads: int) -> None:
    os.environ.update(rendezvous, LOCAL_RANK=str(rank))
    os.environ.pop("GROUP_RANK", None)  # Lightning would prefer it to NODE_RANK
    torch.set_num_threads(threads)
    work()
