"""Many captions for each clip, drawn from the model's own probabilities."""

import torch

from simtl.checkpoint import DecodingConfig, Vocabulary
from simtl.decoding.beam import Hypothesis
from simtl.decoding.rules import token_rules
from simtl.fast.kernels import top_k
from simtl.model import Runner
from simtl.model.bart import Bart
from simtl.model.cache import DecoderCache

TOP_TOKENS = 20  # the rest is mostly what label smoothing spread over the vocabulary


@torch.inference_mode()
def sample(
    bart: Bart, cache: DecoderCache, vocabulary: Vocabulary, config: DecodingConfig, run: Runner
) -> list[list[Hypothesis]]:
    """`config.samples` hypotheses for each encoded clip. Drawing them uses up `cache`.

    Every clip draws with the same numbers, so its samples do not depend on its batch or on the
    run. Sobol's numbers cover the probabilities more evenly than random ones.
    """
    count, clips, device = config.samples, len(cache.audio[0][0]), cache.audio[0][0].device
    rules, start = token_rules(config, vocabulary), len(vocabulary.prompt)
    sobol = torch.quasirandom.SobolEngine(config.max_tokens, scramble=True, seed=0)
    lots = sobol.draw(count).T  # (steps, count), each in [0, 1)
    drawn: list[list[Hypothesis]] = [[] for _ in range(clips)]
    drawing = drawn  # the clips still in the batch
    tokens = fresh = torch.tensor(vocabulary.prompt, device=device).expand(clips, -1)
    totals = torch.zeros(clips, count, device=device)
    going = torch.ones(clips, count, dtype=torch.bool, device=device)

    for length, lot in enumerate(lots.to(device), 1):
        scores = bart.next_token_scores(fresh, cache, run)
        for rule in rules:
            rule(tokens, scores)
        best, words = top_k(scores, min(TOP_TOKENS, scores.shape[1]))
        if length == 1:  # until now, a clip's samples were one row
            rows = torch.arange(clips, device=device).repeat_interleave(count)
            best, words, tokens = best[rows], words[rows], tokens[rows]
            cache.keep_beams(rows)
        below = best.softmax(1).cumsum(1)
        picks = (below < lot.repeat(len(going))[:, None] * below[:, -1:]).sum(1, keepdim=True)
        totals += best.gather(1, picks).view_as(totals)
        tokens = torch.cat([tokens, words.gather(1, picks)], 1)

        ends = going & ((tokens[:, -1].view_as(going) == vocabulary.end) | (length == len(lots)))
        for clip, number in (ends & totals.isfinite()).nonzero().tolist():
            score = float(totals[clip, number]) / length**config.length_penalty
            drawing[clip].append(Hypothesis(score, tokens[clip * count + number, start:].tolist()))
        going &= ~ends
        alive = going.any(1).nonzero()[:, 0]
        if not len(alive):
            break
        if len(alive) < len(going):
            rows = (alive[:, None] * count + torch.arange(count, device=device)).flatten()
            drawing = [drawing[clip] for clip in alive.tolist()]
            tokens, totals, going = tokens[rows], totals[alive], going[alive]
            cache.keep_clips(alive)
            cache.keep_beams(rows)
        fresh = tokens[:, -1:]
    return drawn
