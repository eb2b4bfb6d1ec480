import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simtl import SimtlError
from simtl.cli.output import check_output, open_output


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text(), max_size=4), st.integers(0, 30), st.binary(min_size=1, max_size=3))
def test_output_cut_at_any_byte_is_replaced_but_not_once_edited(tmp_path_factory, parts, end, edit):
    path = tmp_path_factory.mktemp("output") / "out.srt"
    with open_output(path) as stream:
        stream.writelines(parts)
    whole = path.read_bytes()
    assert whole == "".join(parts).encode()
    path.write_bytes(whole[:end])
    assert check_output(path) == path
    if not whole[end:].startswith(edit):
        path.write_bytes(whole[:end] + edit)
        with pytest.raises(SimtlError, match="edited since"):
            check_output(path)
