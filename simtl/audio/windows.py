"""Fixed windows over a recording."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def half_overlap_spans(length: float, window: float | None) -> NDArray[Any]:
    """(windows, 2): starts and ends that overlap by half. The last ends with the recording.

    Give seconds as floats, or samples as integers. A recording within one window is one span.
    """
    if window is None or length <= window:
        return np.array([[0, length]])
    last, in_samples = length - window, isinstance(length + window, int | np.integer)
    hops = np.arange(0, last, window // 2) if in_samples else np.arange(0, last - 1e-6, window / 2)
    starts = np.append(hops, last)
    return np.column_stack([starts, starts + window])
