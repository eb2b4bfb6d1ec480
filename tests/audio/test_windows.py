import pytest

from simtl.audio import half_overlap_spans


@pytest.mark.parametrize(
    ("length", "window", "spans"),
    [
        (3.0, None, [[0, 3]]),
        (3.0, 4.0, [[0, 3]]),
        (2.0, 1, [[0, 1], [0.5, 1.5], [1, 2]]),
        (4.5, 3.0, [[0, 3], [1.5, 4.5]]),
        (10, 5, [[0, 5], [2, 7], [4, 9], [5, 10]]),
    ],
)
def test_spans_overlap_by_half_and_end_with_the_recording(length, window, spans):
    found = half_overlap_spans(length, window)
    assert found.tolist() == spans
    assert found.dtype.kind == ("i" if isinstance(length, int) else "f")
