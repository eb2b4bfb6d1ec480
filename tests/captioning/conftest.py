import pytest

import simtl


@pytest.fixture(scope="session")
def captioner(toy_model):
    return simtl.load(toy_model, precision="fp32")
