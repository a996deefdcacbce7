"""Arrow's threads must hold no Python object, or a process can abort as it exits."""

import io
import sys

import pyarrow as pa

from recbole_dancer.io.formats.arrow_memory import reader_of_bytes, reader_of_file


def test_a_reader_of_bytes_keeps_no_reference_to_them():
    data = bytes(range(200)) * 3
    references = sys.getrefcount(data)
    reader = reader_of_bytes(data)
    assert sys.getrefcount(data) == references
    assert reader.read() == data


def test_a_file_on_disk_or_in_memory_is_read_without_python(tmp_path):
    path = tmp_path / "log é.bin"
    path.write_bytes(b"contents")
    with path.open("rb") as on_disk:
        for file in (on_disk, io.BytesIO(b"contents")):
            reader = reader_of_file(file)
            assert not isinstance(reader, pa.PythonFile)
            assert reader.read() == b"contents"
