"""Python's collector, set for a process that is ours: the command's, or a local worker's."""

import atexit
import gc

_NEW_OBJECTS_PER_COLLECTION = 10_000


def collect_less_often() -> None:
    """Walking the objects of torch's and RecBole's modules costs two seconds a process."""
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
