"""Handing runs to Hydra's launcher, which works here or on a cluster."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig

from simtl.cli.overrides import as_settings, composed
from simtl.errors import SimtlError
from simtl.progress import note
from simtl.training.ablation.outcome import run_and_measure


def launch(jobs: Sequence[Sequence[str]], hydra: Sequence[str], folder: Path, split: str) -> None:
    """Run each list of overrides. One that fails is reported, and the others go on."""
    quiet = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null"]
    with composed([*quiet, *hydra], with_hydra=True) as config:
        (folder / "launches").mkdir(parents=True, exist_ok=True)
        config.hydra.sweep.dir = tempfile.mkdtemp(dir=folder / "launches", prefix="")
        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
        launcher = Plugins.instance().instantiate_launcher(context, partial(_job, split), config)
        try:
            returns = launcher.launch(jobs, initial_job_idx=0)
        except RuntimeError as error:  # how submitit reports a lost job or a missing cluster
            note(f"error: the launcher stopped: {str(error).strip().splitlines()[0]}")
            return
    for job, returned in zip(jobs, returns, strict=True):
        if returned.status is JobStatus.FAILED:
            note(f"error: {job[-1]}: {returned._return_value}")


def _job(split: str, config: DictConfig) -> None:
    settings = as_settings(config)
    note(f"== {settings.out}")
    try:
        run_and_measure(settings, split)
    except Exception as error:
        # Hydra keeps what was raised, and a traceback would keep this run's model in memory.
        kind = "" if isinstance(error, SimtlError) else f"{type(error).__name__}: "
        failure = SimtlError(f"{kind}{error}")
    else:
        return
    raise failure
