"""Python's garbage collector, tuned for a process that is ours: the command's, or a worker's."""

import atexit
import gc

_NEW_OBJECTS_PER_COLLECTION = 10_000


def collect_less_often() -> None:
    """Collect garbage less often, and not at exit.

    Walking the objects of torch's and RecBole's modules otherwise costs seconds in each process.
    """
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
