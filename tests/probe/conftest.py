import json

import pytest

from tests.probe import tones


@pytest.fixture(scope="session")
def pitches(tmp_path_factory):
    return tones.write_pitches(tmp_path_factory.mktemp("pitches"))


@pytest.fixture
def probe(cli):
    def run(*arguments):
        result = cli("probe", *arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run
