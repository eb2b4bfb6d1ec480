import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simtl import SimtlError
from simtl.training import Settings
from simtl.training.arguments import combinations, read_settings, read_sweep

NAMES = ["seed", "+seed", "~seed", "train", "train.lr", "model.bart", "data.extra", "recipe", "out"]
VALUES = [
    *("1", "-1", "1e999", "null", "plus", "a", "???", "${seed}", "${", "{a:1}", "*"),
    *("range(", "glob(", "sort(", "int(", "choice(", "interval(", *",,[]{}())'\"\\ ="),
]
OVERRIDE = st.builds(
    "{}={}".format,
    st.sampled_from(NAMES),
    st.lists(st.sampled_from(VALUES), max_size=5).map("".join),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(OVERRIDE, st.booleans())
def test_any_override_is_read_or_explained_in_one_line(override, sweep):
    try:
        assert (read_sweep if sweep else read_settings)([override])
    except SimtlError as error:
        assert "\n" not in str(error)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text("a é~/\\'\",=()[]{}*:$", max_size=8).map("x{}${{".format))
def test_any_path_comes_through_unchanged(path):
    assert read_settings([f"data.manifest={path}"]).data.manifest == path


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed=range(0,1e999)"], "may have 1,000 runs"),
        (["seed=shuffle(range(0,10000000000))"], "may have 1,000 runs"),
        (["seed=range(0,143)", "train.epochs=1,2,3,4,5,6,7"], "may have 1,000 runs"),
        (["seed=range(1,1)"], "no values"),
        (["seed=range(0,3,0)"], "no values"),
        (["train.lr=interval(0,1)"], "no values"),
        (["experiment=glob(*)"], "no values"),
        (["recipe=null"], "choose among plus"),
    ],
)
def test_an_endless_or_empty_sweep_is_refused_before_it_is_listed(overrides, message):
    with pytest.raises(SimtlError, match=message):
        read_sweep(overrides)


def test_the_largest_sweep_is_listed():
    assert len(combinations(["seed=range(0,500)", "train.epochs=1,2"], sweep=True)) == 1000


def test_the_last_value_counts_and_a_deleted_one_is_the_default():
    arguments = ["experiment=small", "train.lr=1e-2", "train={lr:0.1}", "train.lr=0.5", "~model"]
    settings = read_settings(arguments)
    assert (settings.train.lr, settings.model) == (0.5, Settings().model)


def test_a_list_of_paths_is_no_sweep():
    runs = read_sweep(["data.extra=[~/a.csv, ä.csv]", "seed=1,2"])
    assert [run.data.extra for run in runs] == [["~/a.csv", "ä.csv"]] * 2
