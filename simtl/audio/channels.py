"""Mixing channels down to one, without losing a sound that their mean would lose."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

BLOCK = 1 << 16  # samples that share one mix
FADE = 256  # samples from one mix to the next
# The share of the loudest channel's power that is left in the mean. It is 1 for equal channels,
# 1/2 for two unrelated ones, 1/4 if one of two is empty, and 0 if one is inverted.
LOST, KEPT = 0.27, 0.35


def mix_down(blocks: Iterable[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
    """(channels, samples) -> (samples,): the mean, unless that is far below the loudest channel."""
    before = None
    for block in blocks:
        if len(block) == 1:
            yield block[0]
            continue
        mean = block.sum(0) / np.float32(len(block))
        weights = _weights(block, mean)
        mono = _mix(block, mean, weights)
        if before is not None and not np.array_equal(before, weights):
            old = _mix(block[:, :FADE], mean[:FADE], before)
            mono[:FADE] = old + (mono[:FADE] - old) * np.arange(len(old)) / FADE
        before = weights
        yield mono


def _weights(block: NDArray[np.float32], mean: NDArray[np.float32]) -> NDArray[np.float32]:
    """What to add to the mean of each channel: zeros for ordinary recordings."""
    centred = block - block.mean(1, keepdims=True)
    powers = np.einsum("cs,cs->c", centred, centred) / block.shape[1]
    loudest = powers.max()
    if mean.var() >= KEPT * loudest:
        return np.zeros(len(block), np.float32)
    # Turn round the channels that oppose a loud one, and bring the sum to the loudest's level.
    reference = centred[np.argmax(powers >= loudest / 2)]  # the first, so that a tie cannot flip
    signs = np.where(np.einsum("cs,s->c", centred, reference) < 0, -1, 1).astype(np.float32)
    restored = signs * np.sqrt(loudest / np.einsum("c,cs->s", signs, centred).var())
    share = np.interp(mean.var() / loudest, (LOST, KEPT), (1, 0))  # no jump in level at a limit
    return np.asarray(share * (restored - 1 / len(block)), np.float32)


def _mix(
    block: NDArray[np.float32], mean: NDArray[np.float32], weights: NDArray[np.float32]
) -> NDArray[np.float32]:
    return mean + np.einsum("c,cs->s", weights, block) if weights.any() else mean
