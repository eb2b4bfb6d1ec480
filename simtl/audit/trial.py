"""The part of an audit that needs a model."""

from collections.abc import Collection, Mapping, Sequence

from simtl.audit.domains import Score, find_prior, scores_by
from simtl.audit.effects import measure_effects
from simtl.audit.passport import UNKNOWN
from simtl.audit.results import LEAKED, UNLEAKED, Trial
from simtl.audit.subjects import ProbeSubject, Subject
from simtl.errors import SimtlError
from simtl.manifest import Clip

FEWEST_CLIPS = 2  # for CIDEr-D, and for a clip to have another's audio


def held_out(subject: Subject, source: str, clips: Sequence[Clip]) -> tuple[str, list[Clip]]:
    """The test split, else val, else the clips that are new to the model, else all."""
    usable = [clip for clip in clips if subject.reference(clip)]
    if len(usable) < FEWEST_CLIPS:
        needed = (
            "a label that the probe knows" if isinstance(subject, ProbeSubject) else "a caption"
        )
        raise SimtlError(
            f"{source} has {len(usable)} readable clips with {needed}: "
            f"give {FEWEST_CLIPS} or more, or leave out --model"
        )
    for split in ("test", "val"):
        if len(chosen := [clip for clip in usable if clip.split == split]) >= FEWEST_CLIPS:
            return f"the {split} split", chosen
    used = list(zip(usable, subject.uses(usable), strict=True))
    for allowed in ([None], [None, "val"]):  # clips that chose the model flatter it
        if FEWEST_CLIPS <= len(new := [clip for clip, use in used if use in allowed]) < len(usable):
            return "the clips that it was not trained on", new
    return "the whole manifest", usable


def audit_model(
    subject: Subject,
    name: str,
    datasets: Mapping[str, Sequence[Clip]],
    domains: Mapping[str, str],
    leaked: Collection[str],
    unlabelled: tuple[str, Sequence[Clip]] | None,
    most_clips: int,
    notes: list[str],
) -> Trial:
    """The first of `datasets` is the one under audit."""
    chosen = {source: held_out(subject, source, clips) for source, clips in datasets.items()}
    outputs = {source: subject.predict_files(clips) for source, (_, clips) in chosen.items()}
    scores: dict[str, Score] = {}
    for source, (_, clips) in chosen.items():
        scores |= scores_by([source] * len(clips), subject, clips, outputs[source])
        if unscored := sum(not subject.reference(clip) for clip in datasets[source]):
            notes.append(
                f"{unscored:,} clips of {source} have no answer that the model could give."
            )

    first = next(iter(datasets))
    (tested_on, clips), predicted = chosen[first], outputs[first]
    uses = subject.uses(clips)
    met = [clip.name for clip, use in zip(clips, uses, strict=True) if use == "train"]
    copied = zip(clips, uses, subject.seen.copies(clips), strict=True)
    copies = [clip.name for clip, use, copy in copied if copy == "train" != use]
    trial = Trial(name, subject.metric, tested_on, scores[first], met, copies)
    if chose := uses.count("val"):
        notes.append(f"{chose:,} of the tested clips chose the model, so its score is too high.")
    elif all(clip.split == "val" for clip in clips):
        notes.append("There is no test split. If val chose the model, its score here is too high.")
    if len(scores) > 1:
        trial.datasets = scores
    if any(clip.name in leaked for clip in clips):
        names = [LEAKED if clip.name in leaked else UNLEAKED for clip in clips]
        trial.by_leak = scores_by(names, subject, clips, predicted)
    if domains:
        names = [domains.get(clip.key, UNKNOWN) for clip in clips]
        trial.domains = scores_by(names, subject, clips, predicted)
    if isinstance(subject, ProbeSubject):
        source, audio = unlabelled or (tested_on, clips)
        posteriors = subject.predict_files(audio) if unlabelled else predicted
        trial.prior = find_prior(subject, source, audio, posteriors)
    if most_clips:
        try:
            trial.interventions = measure_effects(subject, clips, predicted, most_clips)
            trial.intervened_on = min(len(clips), most_clips)
        except SimtlError as error:  # as from an encoder that only reads precomputed features
            notes.append(f"No interventions were made: {error}")
    return trial
