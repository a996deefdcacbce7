"""Reading a database writes nothing, gives the stored values, and shows no secret of its URL."""

import sqlite3
import tempfile
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest
import sqlalchemy

from recbole_dancer import DancerError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log
from tests.postgres import PASSWORD

ORDERS = (
    "create table orders (user_id int, item_id int)",
    "insert into orders values (1, 10), (2, 30), (3, 20)",
)
MORNING = datetime(2023, 3, 14, 6, 30, tzinfo=UTC).timestamp()


def execute(url, *statements):
    """Run statements as the database's owner would, and return the rows of the last."""
    if url.startswith("duckdb"):
        with duckdb.connect(url.removeprefix("duckdb:///")) as connection:
            return [connection.execute(statement).fetchall() for statement in statements][-1]
    engine = sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def read(url, query=None, **options):
    return read_log(url, ReadOptions(query=query, **options))


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def new_database(request):
    def create(dbms, *statements):
        if dbms in ("sqlite", "duckdb"):
            url = f"{dbms}:///shop.{dbms}"
        else:
            url = request.getfixturevalue(dbms).new_database()
        execute(url, *statements)
        return url

    return create


@pytest.fixture
def open_folder():
    """A folder in which a server could write, whichever user runs it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield folder


WRITES_ANYWHERE = [
    "drop table orders",
    "delete from orders returning *",
    "create table copied as select * from orders",
    "alter table orders add column extra int",
    "select * from orders; drop table orders",
    "select * from orders; commit; delete from orders; commit",
    "commit",
]
WRITES = {
    "mariadb": [
        "truncate orders",
        "rename table orders to copied",
        "set statement tx_read_only = 0 for drop table orders",
        "execute immediate 'set statement tx_read_only = 0 for drop table orders'",
        "begin not atomic set session transaction read write; commit; drop table orders; end",
        "call clear_orders()",
        "select user_id, add_order() as item_id from orders",
        "select user_id, nextval(order_number) as item_id from orders",
        "select * from orders into outfile '{folder}/orders.txt'",
        "select * into outfile '{folder}/orders.txt' from orders",
        "select * from orders limit 1 /*! into dumpfile '{folder}/orders.bin' */",
    ],
    "postgres": [
        "with gone as (delete from orders returning *) select * from gone",
        "select * into copied from orders",
        "select user_id, add_order() as item_id from orders",
        "select user_id, nextval('order_number') as item_id from orders",
        "select set_config('transaction_read_only', 'off', true) user_id, add_order() item_id",
        "select 1; commit; begin read write; drop table orders; commit",
        "copy orders to '{folder}/orders.txt'",
    ],
    "sqlite": [
        "vacuum into '{folder}/copy.db'",
        "attach '{folder}/other.db' as other",
        "pragma journal_mode = wal",
        "pragma user_version = 7",
    ],
    "duckdb": [
        "copy orders to '{folder}/orders.csv'",
        "export database '{folder}/export'",
        "attach '{folder}/other.duckdb' as other (read_write)",
        "select user_id, nextval('order_number') as item_id from orders",
        "select * from enable_logging(storage = 'file', storage_path = '{folder}/log')",
    ],
}
ROUTINES = {
    "mariadb": [
        "alter table orders engine = MyISAM",  # No rollback undoes a write to such a table.
        "create sequence order_number",
        "create function add_order() returns int "
        "begin insert into orders values (4, 40); return 1; end",
        "create procedure clear_orders() "
        "begin set session transaction read write; commit; truncate orders; end",
    ],
    "postgres": [
        "create sequence order_number",
        "create function add_order() returns int language sql "
        "as 'insert into orders values (4, 40) returning 1'",
    ],
    "sqlite": [],
    "duckdb": ["create sequence order_number"],
}


@pytest.mark.parametrize("dbms", WRITES)
def test_a_query_that_writes_is_refused_and_changes_nothing(dbms, new_database, open_folder):
    url = new_database(dbms, *ORDERS, *ROUTINES[dbms])
    files_before = files_in(".")
    for query in WRITES_ANYWHERE + WRITES[dbms]:
        with pytest.raises(DancerError, match="cannot be read"):
            read(url, query.format(folder=open_folder))
        assert not list(Path(open_folder).iterdir()), query
        assert files_in(".") == files_before, query
    assert execute(url, "select * from orders") == [(1, 10), (2, 30), (3, 20)]
    assert len(read(url)) == 3, "With a second table, the reader would ask which to read."


@pytest.mark.parametrize(
    ("dbms", "driver", "options"),
    [("mariadb", "mysql", "?client_flag=65536"), ("postgres", "postgresql+psycopg2", "")],
)
def test_a_url_cannot_allow_several_statements(dbms, driver, options, new_database):
    url = new_database(dbms, *ORDERS)
    other_url = f"{driver}://{url.partition('://')[2]}{options}"
    with pytest.raises(DancerError, match="cannot be read"):
        read(other_url, "select * from orders; commit; drop table orders; commit")
    assert len(read(other_url)) == 3


@pytest.mark.parametrize("dbms", WRITES)
def test_ordinary_queries_keep_their_rows_and_order(dbms, new_database):
    url = new_database(dbms, *ORDERS)
    for query in (
        "select * from orders order by item_id desc;",
        "-- Don't drop these.\nselect * from orders order by item_id desc; -- That's all.\n",
        "with kept as (select * from orders) select * from kept order by item_id desc -- newest",
        "select *, 'insert; into' as note from orders where 'a' like '%' order by 2 desc",
        "select *, 1 as same, 2 as same from orders order by item_id desc limit 3",
    ):
        log = read(url, query)
        assert log.item_ids[log.item].tolist() == ["30", "20", "10"], query


@pytest.mark.parametrize("url", ["duckdb:///shpo.duckdb", "sqlite:///shpo.db", "shpo.sqlite"])
def test_a_mistyped_path_creates_no_file(url):
    with pytest.raises(DancerError, match="does not exist"):
        read(url)
    assert not files_in(".")


def test_a_mysql_url_needs_no_database_if_the_query_names_one(new_database):
    server, _, name = new_database("mariadb", *ORDERS).rpartition("/")
    assert len(read(server, f"{name}.orders")) == 3


def test_duckdb_still_reads_other_files():
    Path("orders.csv").write_text("user_id,item_id\n1,10\n2,30\n")
    assert len(read("duckdb:///:memory:", "select * from 'orders.csv'")) == 2


def test_sqlite_files_in_write_ahead_mode_are_left_as_they_were():
    name = "shop #1?.db"
    with closing(sqlite3.connect(name, isolation_level=None)) as writer:
        for statement in ("pragma journal_mode = wal", *ORDERS):
            writer.execute(statement)
        # This is what a crash leaves: the rows are only in the write-ahead log.
        for ending in ("", "-wal"):
            Path(f"crashed.db{ending}").write_bytes(Path(name + ending).read_bytes())
    files_before = files_in(".")
    assert len(read(name)) == len(read("crashed.db")) == 3
    files_after = files_in(".")
    del files_after[Path("crashed.db-shm")]  # Every reader of a write-ahead log needs its index.
    assert files_after == files_before


def test_a_database_that_cannot_be_kept_read_only_is_refused():
    with pytest.raises(DancerError, match="so that no query writes"):
        read("mssql+pyodbc://127.0.0.1:1/shop")


def test_mysql_timestamps_are_instants_and_datetimes_stay_as_written(new_database):
    url = new_database(
        "mariadb",
        "create table orders (user_id int, item_id int, paid timestamp(3), noted datetime)",
        "insert into orders values (1, 10, '2023-03-14 15:30:00.25', '2023-03-14 06:30:00')",
    )
    assert read(url, time_column="paid").time.tolist() == [MORNING + 0.25]
    assert read(url, time_column="noted").time.tolist() == [MORNING]


@pytest.mark.parametrize("dbms", ["postgres", "duckdb"])
def test_instants_are_kept_when_the_clocks_go_back(dbms, new_database):
    url = new_database(
        dbms,
        "create table orders (user_id int, item_id int, created_at timestamptz, ends timestamptz)",
        "insert into orders values (1, 10, '2023-11-05 01:30:00-04', 'infinity'), "
        "(2, 20, '2023-11-05 01:30:00-05', '-infinity')",
    )
    if dbms == "postgres":
        url += "?options=-c timezone=America/New_York"
    first = datetime(2023, 11, 5, 5, 30, tzinfo=UTC).timestamp()
    assert read(url).time.tolist() == [first, first + 3600]


@pytest.mark.parametrize(
    ("dbms", "column_type", "clock"),
    [
        ("postgres", "timetz", "08:30:00+02"),
        ("postgres", "time", "06:30:00"),
        ("postgres", "interval", "6 hours 30 minutes"),
        ("mariadb", "time", "06:30:00"),
        ("duckdb", "timetz", "08:30:00+02"),
        ("duckdb", "interval", "6 hours 30 minutes"),
    ],
)
def test_a_date_is_joined_with_its_time_of_day(dbms, column_type, clock, new_database):
    url = new_database(
        dbms,
        f"create table t (user_id int, item_id int, order_date date, order_time {column_type})",
        f"insert into t values (1, 10, '2023-03-14', '{clock}')",
    )
    assert read(url).time.tolist() == [MORNING]


@pytest.mark.parametrize(
    ("dbms", "column_type"), [("postgres", "interval"), ("postgres", "timetz"), ("mariadb", "time")]
)
def test_a_time_of_day_alone_is_refused(dbms, column_type, new_database):
    url = new_database(
        dbms,
        f"create table t (user_id int, item_id int, time {column_type})",
        "insert into t values (1, 10, '06:30:00'), (2, 20, '17:45:10')",
    )
    with pytest.raises(DancerError, match="date"):
        read(url)


@pytest.mark.parametrize(
    ("dbms", "instant", "wall_clock"),
    [
        ("postgres", "timestamptz", "timestamp"),
        ("mariadb", "timestamp", "datetime"),
        ("duckdb", "timestamptz", "timestamp"),
    ],
)
def test_timezone_applies_only_to_wall_clock_columns(dbms, instant, wall_clock, new_database):
    in_tokyo = "2023-03-14 15:30:00" if dbms == "mariadb" else "2023-03-14 15:30:00+09"
    url = new_database(
        dbms,
        f"create table t (user_id int, item_id int, paid {instant}, noted {wall_clock})",
        f"insert into t values (1, 10, '{in_tokyo}', '2023-03-14 07:30:00')",
    )
    for column in ("paid", "noted"):
        assert read(url, time_column=column, timezone="Europe/Paris").time.tolist() == [MORNING]


@pytest.mark.parametrize(
    ("dbms", "column_type"),
    [("postgres", "uuid"), ("duckdb", "uuid"), ("mariadb", "binary(16)"), ("sqlite", "blob")],
)
def test_uuids_are_read_as_text(dbms, column_type, new_database):
    users = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in ("ann", "bo")]
    cells = [f"'{user}'" if column_type == "uuid" else f"x'{user.hex}'" for user in users]
    url = new_database(
        dbms,
        f"create table orders (user_id {column_type}, item_id int)",
        f"insert into orders values (null, 5), ({cells[0]}, 10), ({cells[1]}, 20)",
    )
    log = read(url)
    assert log.user_ids[log.user].tolist() == [str(user) for user in users]


@pytest.mark.parametrize("clicked", ["clicked", "coalesce(clicked, clicked)"])
def test_a_mysql_bit_is_a_yes_or_a_no(clicked, new_database):
    url = new_database(
        "mariadb",
        "create table shown (user_id int, item_id int, clicked bit(1))",
        "insert into shown values (1, 10, 1), (1, 20, 0), (2, 10, 0), (2, 20, 1)",
    )
    log = read(url, f"select user_id, item_id, {clicked} as clicked from shown")
    assert log.rating.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_postgresql_is_read_whatever_its_encoding_and_styles(encoding, postgres):
    url = postgres.new_database(f"encoding '{encoding}' locale 'C' template template0")
    name = url.rpartition("/")[2]
    execute(
        url + "?client_encoding=utf8",
        "create table t (user_id int, item_id text, created_at timestamptz, waited interval)",
        "insert into t values (1, 'café', '2023-03-14 06:30:00+00', '3 days')",
        f"alter database {name} set datestyle = 'German'",
        f"alter database {name} set intervalstyle = 'iso_8601'",
    )
    log = read(url)
    assert log.item_ids.tolist() == ["café"]
    assert log.time.tolist() == [MORNING]


SECRET_QUERIES = [
    "?password=abc&zebra",
    "?password=abc&zebra=quagga",
    "?password=abc zebra",
    "?password=abc@zebra",
    "?password=abc&connect_timeout=zebra",
    "?sslmode=zebra",
    "?options=zebra",
    "?key=zebra#quagga",
]


@pytest.mark.parametrize("dbms", ["postgres", "mariadb"])
def test_no_error_shows_any_of_a_urls_query(dbms, new_database, dancer):
    url = new_database(dbms, *ORDERS).replace(f":{PASSWORD}", "")
    for query in SECRET_QUERIES:
        message = dancer("fit", "--log", url + query, status=2).output
        assert "zebra" not in message
        assert "quagga" not in message


def test_no_result_shows_any_of_a_urls_query(new_database, dancer, shop):
    url = new_database("postgres", "select 1")
    shop.to_sql("clicks", sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), index=False)
    misplaced_url = url + "?application_name=zebra"
    url += "?application_name=plains zebra"
    messages = [
        dancer("compare", "--log", url, "--models", "RecentPop", "--out", "out").output,
        dancer("fit", "--log", url, url, status=2).output,
        dancer("fit", misplaced_url, status=2).output,
        dancer("fit", "--dataset", misplaced_url, status=2).output,
        dancer("fit", "--log", url, "--like", misplaced_url, status=2).output,
        dancer("recommend", misplaced_url, status=2).output,
        dancer("recommend", "out", "--users", misplaced_url, status=2).output,
    ]
    assert "zebra" not in "".join(messages)
    assert not [path for path, content in files_in(".").items() if b"zebra" in content]
