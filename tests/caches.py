"""Looking into the cache."""

from simtl.files import store


def new_process():
    """Forget what this process knows of the cache."""
    store.close_all()
    for packs in store._known.values():
        packs.__init__(packs.folder)


def entries(folder):
    return sum(index.stat().st_size for index in folder.glob("*.index")) // store.PLACE.size
