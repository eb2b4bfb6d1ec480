"""METEOR 1.5 (Denkowski and Lavie 2014). Its own jar aligns the words; the formula is here."""

import gzip
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from simtl.errors import SimtlError
from simtl.metrics.java import bundled, find_java, run_java
from simtl.metrics.measure import Floats, Measure, ratio
from simtl.metrics.paraphrases import needed_paraphrases

JAR, PARAPHRASES = "meteor/meteor-1.5.jar", "meteor/data/paraphrase-en.gz"
SHORT_RUN = ("-Xmx2G", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
SECONDS_PER_CAPTION = 0.05  # a time limit, about 100 times what is needed
ALREADY_NORMAL = re.compile("[a-z0-9 ]*")

# The published parameters for English.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# The jar's 23 counts for a clip. Each pair is (candidate, reference).
LENGTHS, FUNCTION_WORDS, STAGES = slice(0, 2), slice(2, 4), slice(4, 20)
CHUNKS, MATCHED, COUNTS = 20, slice(21, 23), 23


def require_meteor() -> None:
    find_java()
    bundled(JAR)
    bundled(PARAPHRASES)


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Measure:
    normal = _normalised([*candidates, *chain(*references)])
    clips = [
        [normal[caption] for caption in (*captions, candidate)]
        for candidate, captions in zip(candidates, references, strict=True)
    ]
    paraphrases = needed_paraphrases(
        bundled(PARAPHRASES),
        [clip[-1] for clip in clips],
        [caption for clip in clips for caption in clip[:-1]],
    )
    with TemporaryDirectory(prefix="simtl-") as folder:
        table = Path(folder, "paraphrases.gz")
        table.write_bytes(gzip.compress(paraphrases, 0))
        options = ["-", "-", "-stdio", "-l", "en", "-lower", "-a", table]
        output = run_java(
            [*SHORT_RUN, "-jar", bundled(JAR), *options],
            # Tokenising left no line break and no run of pipes. The space keeps an empty candidate.
            (" ||| ".join(["SCORE", *clip]) + " " for clip in clips),
            SECONDS_PER_CAPTION * sum(map(len, clips)),
        )
    rows = [line.split() for line in output.splitlines() if re.fullmatch(r"[\d. ]+", line)]
    if [len(row) for row in rows] != [COUNTS] * len(clips):
        raise _lost_lines(len(rows), len(clips))
    counts = np.array(rows, dtype=np.float64)
    # A caption that matches in one piece is not fragmented, and adds no chunk to the corpus.
    whole = (counts[:, MATCHED] == counts[:, LENGTHS]).all(axis=1) & (counts[:, CHUNKS] == 1)
    counts[whole, CHUNKS] = 0
    return Measure(counts, _formula)


def _normalised(captions: list[str]) -> dict[str, str]:
    """What `-norm` would do, done first, so that we know the phrases that the jar will look up."""
    normal = {caption: caption for caption in captions}
    if odd := [caption for caption in normal if not ALREADY_NORMAL.fullmatch(caption)]:
        program = ["-cp", bundled(JAR), "edu.cmu.meteor.util.Normalizer", "en", "true"]
        output = run_java([*SHORT_RUN, *program], odd, SECONDS_PER_CAPTION * len(odd))
        lines = output.split("\n")[:-1]
        if len(lines) != len(odd):
            raise _lost_lines(len(lines), len(odd))
        normal.update(zip(odd, lines, strict=True))
    return normal


def _lost_lines(got: int, expected: int) -> SimtlError:
    return SimtlError(
        f"{find_java()} answered {got} lines for {expected}: name another Java in SIMTL_JAVA"
    )


def _formula(counts: Floats) -> Floats:
    word_weights = np.array([DELTA, 1 - DELTA])  # content words, function words
    stages = counts[:, STAGES].reshape(-1, 4, 2, 2)  # stage, kind of word, side
    matched = np.einsum("nskd,s,k->nd", stages, STAGE_WEIGHTS, word_weights)
    function = counts[:, FUNCTION_WORDS]
    lengths = DELTA * (counts[:, LENGTHS] - function) + (1 - DELTA) * function
    precision, recall = ratio(matched, lengths).T
    mean = ratio(precision * recall, ALPHA * precision + (1 - ALPHA) * recall)
    fragmentation = ratio(counts[:, CHUNKS], counts[:, MATCHED].mean(axis=1))
    return mean * (1 - GAMMA * fragmentation**BETA)
