"""Batched beam search, with the results of transformers' `generate()`."""

from typing import NamedTuple

import torch
from torch import Tensor

from simtl.checkpoint import DecodingConfig, Vocabulary
from simtl.decoding.rules import token_rules
from simtl.fast.kernels import top_k
from simtl.model import Runner
from simtl.model.bart import Bart
from simtl.model.cache import DecoderCache


class Hypothesis(NamedTuple):
    score: float  # log-probability / length ** length_penalty
    tokens: list[int]  # without the prompt


@torch.inference_mode()
def beam_search(
    bart: Bart, cache: DecoderCache, vocabulary: Vocabulary, config: DecodingConfig, run: Runner
) -> list[list[Hypothesis]]:
    """Each encoded clip's hypotheses, best first. The search uses up `cache`."""
    audio = cache.audio[0][0]  # a row for each clip
    rules, beams, start = token_rules(config, vocabulary), config.beams, len(vocabulary.prompt)
    finished: list[list[Hypothesis]] = [[] for _ in audio]
    stops_early = config.early_stopping or beams == 1  # one beam is greedy search
    searching = finished  # the clips still in the batch
    # A clip starts as one row; its beams would all be alike.
    tokens = fresh = torch.tensor(vocabulary.prompt, device=audio.device).expand(len(audio), -1)
    totals = audio.new_zeros(len(audio), 1)

    for length in range(1, config.max_tokens + 1):
        scores = bart.next_token_scores(fresh, cache, run)
        for rule in rules:
            rule(tokens, scores)
        # Each beam can end only once, so twice `beams` candidates leave enough to go on with.
        totals, parents, words = _best_continuations(scores, totals, 2 * beams)
        ends = (words == vocabulary.end) | (length == config.max_tokens)
        normaliser = length**config.length_penalty
        for clip, rank in (ends & totals.isfinite())[:, :beams].nonzero().tolist():
            said = [*tokens[parents[clip, rank], start:].tolist(), int(words[clip, rank])]
            searching[clip].append(Hypothesis(float(totals[clip, rank]) / normaliser, said))
            searching[clip].sort(key=lambda hypothesis: -hypothesis.score)
            del searching[clip][beams:]

        totals, ranks = totals.masked_fill(ends, -torch.inf).topk(min(beams, totals.shape[1]))
        parents, words = parents.gather(1, ranks), words.gather(1, ranks)
        hopes = (totals[:, 0] / normaliser).tolist()
        alive = [
            clip
            for clip, found in enumerate(searching)
            if hopes[clip] > (found[-1].score if len(found) == beams else -torch.inf)
            and not (stops_early and len(found) == beams)
        ]
        if not alive:
            break
        if len(alive) < len(searching):
            searching = [searching[clip] for clip in alive]
            totals, parents, words = totals[alive], parents[alive], words[alive]
            cache.keep_clips(torch.tensor(alive, device=audio.device))
        cache.keep_beams(parents.flatten())
        fresh = words.view(-1, 1)
        tokens = torch.cat([tokens[parents.flatten()], fresh], 1)
    return finished


def _best_continuations(
    scores: Tensor, totals: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores (clips * beams, vocabulary) and totals (clips, beams) -> each (clips, count):
    the best new totals, the rows that they continue, and their tokens."""
    (clips, beams), per_row = totals.shape, min(count, scores.shape[1])
    best, words = top_k(scores, per_row)
    candidates = (best + totals.view(-1, 1)).view(clips, -1)
    totals, picks = candidates.topk(min(count, candidates.shape[1]))
    first_rows = torch.arange(clips, device=scores.device)[:, None] * beams
    return totals, first_rows + picks // per_row, words.view(clips, -1).gather(1, picks)
