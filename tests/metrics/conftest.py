import shutil

import pytest

from simtl.manifest import join, read_references, read_table


@pytest.fixture(autouse=True)
def scoring_files(tmp_path, monkeypatch):
    """An empty folder for the large files, whatever this machine has."""
    folder = tmp_path / "scoring"
    folder.mkdir()
    monkeypatch.setenv("SIMTL_SCORING_FILES", str(folder))
    return folder


@pytest.fixture
def java():
    if not shutil.which("java"):
        pytest.skip("needs Java")


@pytest.fixture(scope="session")
def clotho(shared):
    """CoNeTTE's captions and Clotho's evaluation references."""
    joined = join(
        [shared / "data/scores/conette-clotho-predictions.csv"],
        shared / "data/CLOTHO_v2.1/clotho_csv_files/clotho_captions_evaluation.csv",
    )
    return joined.predictions[0], joined.references


@pytest.fixture(scope="session")
def audiocaps(shared):
    """Each test clip's first caption, and its other four."""
    clips = read_references(shared / "data/AUDIOCAPS/csv_files_v1/test.csv")
    return {c.name: c.captions[0] for c in clips}, {c.name: c.captions[1:] for c in clips}


@pytest.fixture(scope="session")
def published(shared, clotho):
    """CoNeTTE's published per-clip scores, by column, in the references' order."""
    table = read_table(shared / "data/scores/conette-clotho-published.csv", ["file_name"])
    rows = {row.cells["file_name"]: row.cells for row in table.rows}
    return {c: [float(rows[name][c]) for name in clotho[1]] for c in table.columns[1:]}
