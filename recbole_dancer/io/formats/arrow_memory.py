"""Input for Arrow's readers that holds no Python object.

The readers work on background threads, which may drop their last reference to the input after the
read has returned. Freeing a Python object needs the interpreter. If that is already shutting down,
the process aborts.
"""

import io
from typing import IO

import pyarrow as pa


def reader_of_bytes(data: bytes) -> pa.NativeFile:
    """Return a reader of a copy of the bytes, in Arrow's own memory."""
    buffer = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(buffer).write(data)
    return pa.BufferReader(buffer)


def reader_of_file(file: IO[bytes]) -> pa.NativeFile:
    """Return a reader of the same bytes as `file`, which is either in memory or on disk."""
    if isinstance(file, io.BytesIO):
        return reader_of_bytes(file.getvalue())
    return pa.OSFile(file.name)
