"""Many captions for each clip, drawn from the model's own probabilities."""

import numpy as np
import torch
from torch import Tensor

from simtl.decoding.beam import Hypothesis
from simtl.decoding.config import DecodingConfig
from simtl.decoding.rules import allowed_scores, token_rules
from simtl.model import Decoder, Vocabulary


@torch.inference_mode()
def sample(
    decoder: Decoder,
    memory: Tensor,
    vocabulary: Vocabulary,
    config: DecodingConfig,
    uniforms: Tensor | None = None,
    prompts: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """`config.samples` hypotheses for each clip, drawn by `uniforms` (clips, samples, max_tokens).

    By default every clip draws with the same numbers, so its samples do not depend on its batch.
    They are Sobol's, which cover the probabilities more evenly than random ones.
    `prompts` (clips, length) give each clip its own style.
    """
    count, device, start = config.samples, memory.device, len(vocabulary.prompt)
    if uniforms is None:
        sobol = torch.quasirandom.SobolEngine(config.max_tokens, scramble=True, seed=config.seed)
        uniforms = sobol.draw(count).expand(len(memory), -1, -1)
    uniforms = uniforms.flatten(0, 1).to(device, non_blocking=True)
    rules, kv_cache = token_rules(config, vocabulary, device), decoder.start(memory)
    samples: list[list[Hypothesis]] = [[] for _ in range(len(memory))]
    active = samples  # the clips still in the batch
    tokens = latest = vocabulary.prompts(len(memory), device) if prompts is None else prompts
    totals = torch.zeros(len(uniforms), device=device)
    unfinished = torch.ones(len(uniforms), dtype=torch.bool, device=device)

    for length in range(1, config.max_tokens + 1):
        scores = allowed_scores(decoder.step(latest, kv_cache), tokens, rules)
        best, token_ids = scores.topk(min(config.top_k, scores.shape[1]))
        if length == 1:  # until now, a clip's samples were one row
            rows = torch.arange(len(uniforms), device=device) // count
            best, token_ids, tokens = best[rows], token_ids[rows], tokens[rows]
            kv_cache.select(rows)
        cdf = (best / config.temperature).softmax(1).cumsum(1)
        picks = (cdf < uniforms[:, length - 1, None] * cdf[:, -1:]).sum(1, keepdim=True)
        totals += best.gather(1, picks)[:, 0]
        tokens = torch.cat([tokens, token_ids.gather(1, picks)], 1)
        ends = unfinished & ((tokens[:, -1] == vocabulary.end) | (length == config.max_tokens))
        unfinished &= ~ends

        copy = torch.cat(
            [torch.stack([totals, ends & totals.isfinite(), unfinished], 1), tokens], 1
        )
        host = copy.numpy(force=True)  # the step's only wait for a GPU
        for row in np.flatnonzero(host[:, 1]):
            score = float(host[row, 0]) / length**config.length_penalty
            ids = host[row, 3 + start :].astype(int).tolist()
            active[row // count].append(Hypothesis(score, ids))
        unended = host[:, 2].reshape(-1, count) > 0
        alive, most = np.flatnonzero(unended.any(1)), int(unended.sum(1).max())
        if not most:
            break
        if len(alive) < len(active) or most < 0.75 * count:  # each clip keeps as many rows
            kept = alive[:, None] * count + np.argsort(~unended[alive], kind="stable")[:, :most]
            active, count = [active[clip] for clip in alive], most
            rows, clips = (torch.from_numpy(a).to(device, non_blocking=True) for a in (kept, alive))
            rows = rows.flatten()
            tokens, totals, unfinished, uniforms = (
                t[rows] for t in (tokens, totals, unfinished, uniforms)
            )
            kv_cache.select(rows, clips)
        latest = tokens[:, -1:]
    return samples
