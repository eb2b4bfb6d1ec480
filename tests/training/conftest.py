from tests.training.arrays import run, task  # noqa: F401
