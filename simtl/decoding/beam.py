"""Batched beam search, with the results of transformers' `generate()`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simtl.decoding.config import DecodingConfig
from simtl.decoding.rules import allowed_scores, token_rules
from simtl.model import Decoder, Vocabulary


class Hypothesis(NamedTuple):
    score: float  # log-probability / length ** length_penalty
    tokens: list[int]  # without the prompt


@torch.inference_mode()
def beam_search(
    decoder: Decoder, memory: Tensor, vocabulary: Vocabulary, config: DecodingConfig
) -> list[list[Hypothesis]]:
    """Each clip's hypotheses, best first."""
    device, beams, start = memory.device, config.beams, len(vocabulary.prompt)
    rules, kv_cache = token_rules(config, vocabulary, device), decoder.start(memory)
    stops_early = config.early_stopping or beams == 1  # one beam is greedy search
    finished: list[list[Hypothesis]] = [[] for _ in range(len(memory))]
    searching = finished  # the clips still in the batch
    # A clip starts as one row; its beams would all be alike.
    tokens = latest = vocabulary.prompts(len(memory), device)
    totals = torch.zeros(len(memory), 1, device=device)

    for length in range(1, config.max_tokens + 1):
        scores = allowed_scores(decoder.step(latest, kv_cache), tokens, rules)
        # Each beam can end only once, so twice `beams` candidates leave enough to go on with.
        totals, parents, token_ids = _best_continuations(scores, totals, 2 * beams)
        # (clips, candidates, length)
        tokens = torch.cat([tokens[parents], token_ids[..., None]], 2)
        ends = (token_ids == vocabulary.end) | (length == config.max_tokens)

        # All that the host needs comes in one copy, the step's only wait for a GPU.
        copy = torch.cat([totals[..., None], ends[..., None], tokens[..., start:]], 2)
        host = copy.numpy(force=True)
        normalised, ended = (
            host[..., 0].astype(float) / length**config.length_penalty,
            host[..., 1] > 0,
        )
        for clip, rank in np.argwhere((ended & np.isfinite(normalised))[:, :beams]):
            hypotheses = searching[clip]
            ids = host[clip, rank, 2:].astype(int).tolist()
            hypotheses.append(Hypothesis(float(normalised[clip, rank]), ids))
            hypotheses.sort(key=lambda hypothesis: -hypothesis.score)
            del hypotheses[beams:]
        best_open = np.where(ended, -np.inf, normalised).max(1)
        alive = [
            clip
            for clip, hypotheses in enumerate(searching)
            if best_open[clip] > (hypotheses[-1].score if len(hypotheses) == beams else -np.inf)
            and not (stops_early and len(hypotheses) == beams)
        ]
        if not alive:
            break

        totals, ranks = totals.masked_fill(ends, -torch.inf).topk(min(beams, totals.shape[1]))
        parents, tokens = parents.gather(1, ranks), tokens.take_along_dim(ranks[..., None], 1)
        clips = None
        if len(alive) < len(searching):
            searching = [searching[clip] for clip in alive]
            clips = torch.tensor(alive).to(device, non_blocking=True)
            totals, parents, tokens = totals[clips], parents[clips], tokens[clips]
        kv_cache.select(parents.flatten(), clips)
        tokens = tokens.flatten(0, 1)
        latest = tokens[:, -1:]
    return finished


def _best_continuations(
    scores: Tensor, totals: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores (clips * beams, vocabulary) and totals (clips, beams) -> each (clips, count):
    the best new totals, the rows that they continue, and their tokens."""
    (clips, beams), per_row = totals.shape, min(count, scores.shape[1])
    best, token_ids = scores.topk(per_row)
    candidates = (best + totals.view(-1, 1)).view(clips, -1)
    totals, picks = candidates.topk(min(count, candidates.shape[1]))
    first_rows = torch.arange(clips, device=scores.device)[:, None] * beams
    return totals, first_rows + picks // per_row, token_ids.view(clips, -1).gather(1, picks)
