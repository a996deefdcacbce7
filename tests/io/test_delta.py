"""Delta tables: the latest rating stands, and none is chosen if the order is lost."""

import json
import struct
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.io.readers.log import read_log

DELETION_VECTORS = {"delta.enableDeletionVectors": "true"}
COLUMN_MAPPING = {"delta.columnMapping.mode": "name"}


def append(ratings, configuration=None, partition_by=None, **extra_columns):
    """Have six users give the items `a b:c` and `d` these two ratings."""
    columns = {
        "user": [user for user in range(6) for _ in ratings],
        "item": ["a b:c", "d"] * 6,
        "rating": list(ratings) * 6,
    }
    columns |= {name: [value] * 12 for name, value in extra_columns.items()}
    write_deltalake(
        "lake",
        pa.table(columns),
        mode="append",
        schema_mode="merge" if extra_columns else None,
        configuration=configuration,
        partition_by=partition_by,
    )


@pytest.mark.parametrize("partition_by", [None, ["item"], ["rating"]])
@pytest.mark.parametrize("configuration", [None, DELETION_VECTORS], ids=["plain", "vectors"])
def test_the_latest_rating_stands(configuration, partition_by):
    for ratings in ((5, 1), (1, 5), (2, 3)):
        append(ratings, configuration, partition_by)
        DeltaTable("lake").create_checkpoint()
    model = recbole_dancer.fit("Avg", log="lake").model
    pairs = pa.table({"user": [0, 0], "item": ["a b:c", "d"]}).to_pandas()
    assert model.predict(pairs).prediction.tolist() == pytest.approx([2, 3], abs=1e-3)


def test_ratings_whose_order_a_compaction_lost_are_refused():
    append((5, 1))
    append((2, 3))
    DeltaTable("lake").optimize.compact()
    with pytest.raises(LogError, match="does not record which is the latest"):
        read_log("lake")
    append((4, 4))  # Now the latest is known again.
    assert read_log("lake").rating[-12:].tolist() == [4] * 12


def test_order_does_not_matter_where_rows_have_times():
    append((5, 1), timestamp=1_700_000_000)
    append((2, 3), timestamp=1_700_000_060)
    DeltaTable("lake").optimize.compact()
    assert len(read_log("lake")) == 24


def test_a_table_with_renamed_columns_is_read_unless_its_order_matters():
    append((5, 1), COLUMN_MAPPING)
    append((5, 1))
    assert sorted(read_log("lake").rating) == [1] * 12 + [5] * 12
    append((2, 1))
    with pytest.raises(LogError, match=r"item 'a b:c' different ratings.*a column of times"):
        read_log("lake")


def test_a_column_that_was_added_later_is_empty_in_older_rows():
    append((5, 1))
    append((2, 3), quantity=7)
    assert read_log("lake").quantity.tolist() == [1] * 12 + [7] * 12


def mark_as_deleted(row):
    """Commit a deletion vector for one row of the first file, as Spark does and deltalake not."""
    first_commit = Path("lake/_delta_log", f"{0:020}.json").read_text().splitlines()
    file = next(action["add"] for action in map(json.loads, first_commit) if "add" in action)
    # The protocol's magic number, then a 64-bit Roaring bitmap with one value, in Z85.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, row)
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(">9I", bitmap + bytes(2))
    text = "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 34, "cardinality": 1}
    actions = [
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": vector}},
    ]
    version = DeltaTable("lake").version() + 1
    Path("lake/_delta_log", f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_deletion_vector_removes_its_row_and_leaves_the_order():
    append((5, 1), DELETION_VECTORS)
    append((2, 3))
    mark_as_deleted(row=1)
    assert read_log("lake").rating.tolist() == [5] + [5, 1] * 5 + [2, 3] * 6
