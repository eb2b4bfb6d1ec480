"""pyproject.toml makes a deprecated call of ours fail its test."""

import warnings

import pytest


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning, UserWarning])
def test_a_deprecation_is_an_error_only_if_the_call_is_ours(category):
    def warn(module):
        warnings.warn_explicit("f is deprecated", category, "file.py", 1, module)

    with pytest.raises(category):
        warn("simtl.model.bart")
    with warnings.catch_warnings(record=True) as shown:
        warn("lightning.fabric")
    assert len(shown) == 1
