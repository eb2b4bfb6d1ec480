"""Running a study's jobs, here in turn or on a cluster through submitit."""

import json
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra import compose, initialize
from hydra.errors import HydraException
from omegaconf import OmegaConf

from simtl.cli import describe
from simtl.errors import SimtlError
from simtl.extras import require_extra
from simtl.fast.allocator import keep_freed_memory
from simtl.files import save_text
from simtl.progress import note, track
from simtl.training.ablation.outcome import run_and_measure
from simtl.training.settings import Settings

CLUSTERS = {"submitit_local": "local", "submitit_slurm": "slurm"}
SUBMITTED = "submitted.json"  # each run's folder -> its latest job: [the job's folder, its id]


class Job:
    """One run. A failure comes back as lines of text, so that the other runs go on."""

    def __call__(self, settings: Settings, split: str) -> list[str]:
        note(f"== {settings.out}")
        keep_freed_memory()
        try:
            run_and_measure(settings, split)
        except (SimtlError, OSError) as error:
            return [describe(error)]
        except Exception:
            return ["an unexpected error", *traceback.format_exc().splitlines()]
        return []

    def checkpoint(self, *arguments: object) -> object:
        """submitit calls this to queue a pre-empted job again. The run resumes by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def launch(runs: Sequence[Settings], hydra: Sequence[str], folder: Path, split: str) -> None:
    """Returns when every run has ended. `hydra` holds the overrides that choose a launcher."""
    if any("=submitit_" in override for override in hydra):
        require_extra("slurm", "submitit")
    try:
        with initialize(config_path=None, version_base="1.3"):
            config = compose(overrides=list(hydra), return_hydra_config=True).hydra
    except (HydraException, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SimtlError(
            f"{cause}: give hydra/launcher=submitit_slurm, and its settings"
        ) from error
    launcher: str = config.runtime.choices["hydra/launcher"]
    options = OmegaConf.to_container(config.launcher)
    if launcher == "basic" and len(config.launcher) == 1:  # it has no settings
        for settings in runs:
            _report(settings, Job()(settings, split))
        return
    if launcher not in CLUSTERS or not isinstance(options, dict):
        raise SimtlError(f"a study cannot use the launcher {launcher}: choose submitit_slurm")
    jobs = _submit(runs, split, CLUSTERS[launcher], options, folder / "launches")
    for settings, job in track(zip(runs, jobs, strict=True), "Waiting for jobs", len(runs)):
        try:
            _report(settings, job.result())
        except RuntimeError:  # submitit's, for a job that was killed or could not start
            lost = f"job {job.job_id} ended with no result ({job.state}): see {job.paths.stderr}"
            _report(settings, [lost])


def _submit(
    runs: Sequence[Settings], split: str, cluster: str, options: dict[Any, Any], folder: Path
) -> list[Any]:
    """A job for each run. SLURM's jobs outlive the command, so an earlier one may be taken over."""
    import submitit

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        record = folder / SUBMITTED
        known = json.loads(record.read_bytes()) if record.exists() else {}
        earlier: dict[str, Any] = {
            run.out: submitit.SlurmJob(*known[run.out]) for run in runs if run.out in known
        }
        jobs = {out: job for out, job in earlier.items() if not job.done()}
        if jobs:
            note(f"waiting for {len(jobs)} jobs from an earlier launch, which {record} lists")
        if fresh := [run for run in runs if run.out not in jobs]:
            try:
                executor = _executor(cluster, options, folder)
                submitted = executor.map_array(Job(), fresh, [split] * len(fresh))
            except RuntimeError as error:  # there is no SLURM here, or sbatch refused
                cause = str(error).strip().splitlines()[0]
                raise SimtlError(f"the jobs could not be submitted: {cause}") from error
            jobs |= zip((run.out for run in fresh), submitted, strict=True)
        if cluster == "slurm":
            known |= {out: [str(job.paths.folder), job.job_id] for out, job in jobs.items()}
            save_text(record, json.dumps(known, indent=2))
    return [jobs[run.out] for run in runs]


def _executor(cluster: str, options: dict[str, Any], folder: Path) -> Any:
    """From the settings of Hydra's launcher, which itself gives up at the first lost job."""
    import submitit
    from hydra_plugins.hydra_submitit_launcher import config

    defaults = vars(config.BaseQueueConf())
    # submitit wants the cluster's name before each option that only that cluster has.
    named = {
        key if key in defaults else f"{cluster}_{key}": value for key, value in options.items()
    }
    del named[f"{cluster}__target_"]
    for key, ours in (("name", "simtl"), ("submitit_folder", folder / "%j")):
        if named[key] == defaults[key]:  # Hydra's own refer to a Hydra job
            named[key] = ours
    retries = {key: named.pop(key) for key in ["slurm_max_num_timeout"] if key in named}
    executor = submitit.AutoExecutor(named.pop("submitit_folder"), cluster, **retries)
    executor.update_parameters(**named)
    return executor


def _report(settings: Settings, failure: Sequence[str]) -> None:
    for place, line in enumerate(failure):
        note(line if place else f"error: {settings.out}: {line}")
