"""Looking into the cache."""

from simtl.files import store


def new_process():
    """Forget what this process knows of the cache."""
    store.close_all()
    store._known.clear()


def entries(folder):
    return sum(index.stat().st_size for index in folder.glob("*.index")) // store.PLACE.size
