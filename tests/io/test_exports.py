"""Awkward exports: each is read as it was meant, or refused with a remedy."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import DancerError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log
from tests.planted import DAY, START

ROWS = np.arange(200)
LOG = pd.DataFrame(
    {"user": ROWS % 20, "item": ROWS * 7 % 31, "timestamp": START + DAY * (ROWS // 2)}
)
DATES = pd.to_datetime(LOG.timestamp, unit="s")


def write_table(frame, name="log.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith("parquet"):
        frame.to_parquet(name, index=False)
    else:
        frame.to_csv(name, index=False)
    return name


def read_rows(source, **options):
    log = read_log(source, ReadOptions(**options))
    return sorted(zip(log.user_ids[log.user], log.item_ids[log.item], log.time, strict=True))


def data_summary(log, model="Pop", **options):
    return recbole_dancer.fit(model, log=log, **options).summary["data"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "folders",
    ["date=%Y-%m-%d", "p_day=%Y%m%d", "year=%Y/month=%-m/day=%-d", "ts=%Y-%m-%d 00%%3A00%%3A00"],
)
def test_dates_in_the_names_of_folders(folders):
    for day, rows in LOG.groupby(DATES):
        write_table(rows[["user", "item"]], f"export/{day.strftime(folders)}/part-0.parquet")
    assert (
        read_rows("export")
        == read_rows(sorted(Path("export").rglob("*.parquet")))
        == read_rows(LOG)
    )


def test_any_partition_key_is_a_column_and_a_files_column_comes_first():
    log = LOG.assign(event=np.where(ROWS % 4, "impression", "purchase"), date="2000-01-01")
    log.to_parquet("export", partition_cols=["event", "item", "date"])
    assert read_rows("export", events="purchase") == read_rows(LOG[ROWS % 4 == 0])
    with pytest.raises(DancerError, match="'impression' does not show"):
        read_log("export")


@pytest.mark.parametrize("record", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/a"])
def test_a_table_that_keeps_its_removed_rows_is_refused(record):
    for name in (
        "lake/table/a=1/old.parquet",
        "lake/table/a=1/new.parquet",
        f"lake/table/{record}",
    ):
        write_table(LOG, name)
    for source in ("lake", "lake/table", "lake/table/a=1", "lake/table/a=1/old.parquet"):
        is_read = "delta" in record and source == "lake/table"  # and its record is broken
        with pytest.raises(DancerError, match="as a Delta table" if is_read else "since removed"):
            read_log(source)


@pytest.mark.parametrize("base", [0, 10**15])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("number_type", [float, lambda n: Decimal(n).quantize(Decimal("1e-10"))])
def test_a_whole_number_is_one_id_however_it_is_stored(base, ending, number_type):
    first_id = base + 1 if ending == "csv" else base
    log = LOG.assign(user=LOG.user + first_id)
    other = log[100:].assign(user=log.user[100:].map(number_type))
    assert read_rows(
        [write_table(log[:100], f"a.{ending}"), write_table(other, f"b.{ending}")]
    ) == read_rows(log)


def test_a_point_stays_where_it_is_part_of_the_ids():
    versions = pd.DataFrame({"user": ["1e+05", "100000", "7"], "item": ["1.0", "1", "1.1"]})
    log = read_log(versions)
    assert (list(log.user_ids), list(log.item_ids)) == (["100000", "7"], ["1.0", "1", "1.1"])


@pytest.mark.parametrize(
    "ids",
    [
        LOG.user + 1.2e18,
        (LOG.user + 2**25).astype(np.float32),
        "9.78E+12",
        "9,78E+12",
        "1.2e+18",
        (LOG.user + 123456789012300) * 1000,
    ],
    ids=["double", "single", "spreadsheet", "with a comma", "pandas", "fifteen digits"],
)
def test_ids_that_have_lost_digits_are_refused(ids):
    with pytest.raises(DancerError, match=r"row \d: the user .* has been rounded"):
        read_log(write_table(LOG.assign(user=ids), "log.parquet"))


@pytest.mark.parametrize(
    ("header", "no", "yes"),
    [
        ("action", 0, 1),
        ("clicked", 0, 1),
        ("is_click", False, True),
        ("event", "No", "Yes"),
        ("click", None, 1),
        ("label", -1, 1),
        ("action", -1, 1),
        ("rating", -1, 1),
    ],
)
def test_no_zero_is_a_click(header, no, yes):
    log = write_table(LOG.assign(**{header: [yes if n % 5 == 0 else no for n in ROWS]}))
    top = recbole_dancer.fit("RecentPop", log=log, repeatable=True).model.recommend("zz", 31)
    of_clicks = recbole_dancer.fit("RecentPop", log=LOG[::5], repeatable=True).model
    pd.testing.assert_frame_equal(top, of_clicks.with_text_ids().recommend("zz", 31))


def test_beside_ratings_a_row_with_no_click_and_no_rating_is_left_out():
    log = LOG.assign(clicked=ROWS % 2, rating=np.where(ROWS % 4 == 1, ROWS % 5 + 1, np.nan))
    assert data_summary(log)["left_out"] == {"not_clicked": 100}
    assert data_summary(log, rating_column="none")["left_out"] == {"not_clicked": 100}


@pytest.mark.parametrize(
    "event_type",
    [
        "refund",
        "Dislike",
        "remove_from_cart",
        "RemoveFromCart",
        "order cancelled",
        "thumbs-down",
        "unfollow",
        "SKIP",
        "not_interested",
        "ad_impression",
    ],
)
def test_event_types_that_are_not_positive_need_the_events_option(event_type):
    log = LOG.assign(event=np.where(ROWS % 2, "purchase", event_type))
    with pytest.raises(DancerError, match=f"(?i)'{event_type}'.*events=\"purchase\""):
        read_log(log)
    assert len(read_log(log, ReadOptions(events="purchase"))) == 100


def test_event_types_that_are_all_positive_count_alike():
    event_types = ["view", "AddToCart", "notification_click", "like", "returning_visit"]
    assert len(read_log(LOG.assign(event=event_types * 40))) == 200


@pytest.mark.parametrize(
    ("scale", "code", "share"),
    [
        (range(1, 11), -1, 4),
        (range(1, 11), 0, 2),
        (range(5, 11), 0, 4),
        (range(1, 6), 999, 200),
        (range(1, 6), -99, 50),
        (np.linspace(-10, 10, 41), 99, 3),
    ],
)
def test_a_value_apart_from_the_scale_is_kept_or_dropped_as_the_user_says(
    scale, code, share, atomic
):
    rating = np.where(ROWS % share, np.random.default_rng(0).choice(scale, 200), code)
    log = LOG.assign(rating=rating)
    for data in ({"log": log}, atomic(log)):
        with pytest.raises(DancerError, match=f'missing_rating={code}.*missing_rating="none"'):
            recbole_dancer.fit("Avg", **data)
        for setting, rows in ((code, log[rating != code]), ("none", log)):
            model = recbole_dancer.fit("Avg", **data, missing_rating=setting).model
            means = rows.groupby("item").rating.transform("mean")
            assert model.predict(rows).prediction.tolist() == pytest.approx(means, abs=1e-3)


@pytest.mark.parametrize(
    "scale",
    [
        range(11),
        range(-2, 3),
        (-1, 1),
        (1, 9),
        (0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3),
        (0, 50, 100),
        (1, 7, 8, 9, 10),
        np.arange(0, 5.5, 0.5),
    ],
    ids=str,
)
def test_a_true_scale_is_read_as_it_is(scale):
    assert data_summary(LOG.assign(rating=np.resize(scale, 200)), "Avg")["rows"] == 200


@pytest.mark.parametrize(("column", "role"), [("timestamp", "time"), ("propensity", "propensity")])
def test_a_column_that_is_mostly_empty_is_refused_with_remedies_that_work(column, role):
    log = LOG.assign(propensity=0.5)
    log[column] = log[column].where(ROWS % 10 == 0)
    with pytest.raises(
        DancerError, match=f'90% of the rows.*{role}_column="none".*drop_incomplete=True'
    ):
        read_log(log)
    assert len(read_log(log, ReadOptions(**{f"{role}_column": "none"}))) == 200
    assert data_summary(log, drop_incomplete=True)["left_out"] == {f"empty_{role}": 180}


def test_users_that_are_mostly_empty_are_refused(atomic):
    log = LOG.assign(user=LOG.user.astype(str).where(ROWS % 4 == 0))
    for data in ({"log": log}, atomic(log)):
        with pytest.raises(DancerError, match="the user is empty, as in 75%"):
            recbole_dancer.fit("Pop", **data)


def test_a_spreadsheets_counts_of_days_are_dates():
    assert read_rows(write_table(LOG.assign(timestamp=45_658 + ROWS // 2))) == read_rows(LOG)
    assert read_log(LOG[:1].assign(timestamp=45_658.75)).time == [START + 18 * 3600]


@pytest.mark.parametrize(
    ("times", "message", "options"),
    [
        (DATES.dt.strftime("%y/%m/%d"), 'date_order="ymd"', {"date_order": "ymd"}),
        (DATES.dt.strftime("%y-%m-%d %H:%M"), 'date_order="ymd"', {"date_order": "ymd"}),
        (DATES.dt.strftime("%y%m%d"), 'date_order="ymd"', {"date_order": "ymd"}),
        (DATES.dt.strftime("%d%m%y"), 'date_order="ymd", dmy', {"date_order": "dmy"}),
        (DATES.dt.strftime("%m%d%Y"), 'date_order="ymd", dmy', {"date_order": "mdy"}),
        (LOG.timestamp // DAY, 'time_unit="d"', {"time_unit": "d"}),
        (LOG.timestamp // 3600, 'time_unit="d"', {"time_unit": "h"}),
    ],
    ids=["slashes", "dashes", "digits", "day first", "eight digits", "days", "hours"],
)
def test_times_that_could_be_read_two_ways_name_the_option(times, message, options):
    log = write_table(pd.concat([LOG.assign(timestamp=times)] * 3))
    with pytest.raises(DancerError, match=message):
        read_log(log)
    assert read_rows(log, **options) == read_rows(pd.concat([LOG] * 3))


def test_times_that_have_lost_digits_or_their_header_are_refused():
    with pytest.raises(DancerError, match=r"line 2: the time '1.61E\+09' has been rounded"):
        read_log(write_table(LOG.assign(timestamp="1.61E+09")))
    log = LOG.drop(columns="timestamp").assign(watch_time=ROWS, played_at=DATES)
    with pytest.raises(DancerError, match='time_column="played_at"'):
        read_log(log)
    assert read_log(log.drop(columns="played_at")).time is None


@pytest.mark.parametrize(("role", "name"), [("user", "null"), ("user", "0"), ("item", "(not set)")])
def test_a_placeholder_that_dominates_is_left_out_and_counted(role, name, atomic):
    log = LOG.assign(**{role: np.where(ROWS % 3, (LOG[role] + 1).astype(str), name)})
    for data in ({"log": write_table(log)}, atomic(log)):
        result = recbole_dancer.fit("Pop", **data)
        assert result.summary["data"]["left_out"] == {f"placeholder_{role}": 67}
        assert name not in result.model.recommend(repeats=True)[role].tolist()


def test_an_ordinary_user_may_be_called_null():
    assert len(read_log(LOG.assign(user=LOG.user.astype(str).replace("3", "null")))) == 200


def test_a_quantity_that_is_no_number_is_refused_with_its_line():
    log = write_table(LOG.assign(quantity=[1, -1, "2 pcs", 1] * 50))
    with pytest.raises(DancerError, match=r"line 4: the quantity '2 pcs'.*quantity_column=.none"):
        read_log(log)


def test_the_value_of_a_rating_event_is_a_rating():
    event_types = np.where(ROWS % 2, "RATING", "WATCH")
    log = read_log(
        LOG.assign(EVENT_TYPE=event_types, EVENT_VALUE=np.where(ROWS % 2, ROWS % 5, 0.8))
    )
    assert log.rating.tolist() == (ROWS % 5)[1::2].tolist()


def test_counts_of_plays_are_quantities(caplog):
    assert read_log(LOG.assign(play_count=ROWS + 1)).quantity.tolist() == (ROWS + 1).tolist()
    read_log(LOG.assign(spins=ROWS + 1))
    assert "quantity_column= for counts" in caplog.text


@pytest.mark.parametrize("headers", [("personId", "contentId"), ("household_id", "product_id")])
def test_more_names_for_users(headers):
    assert read_rows(LOG.set_axis([*headers, "timestamp"], axis=1)) == read_rows(LOG)


def test_a_served_score_is_never_read_as_a_rating(dancer):
    shown = recbole_dancer.fit("RecentPop", log=LOG).model.recommend(explore=3, seed=0)
    clicked = (shown["item"].astype(int) % 2).astype(float)
    for columns in (shown, shown[["user", "item", "score"]]):
        assert (
            read_log(write_table(columns.assign(clicked=clicked))).rating.tolist()
            == clicked.tolist()
        )
    assert "what users did" in dancer("fit", "--log", write_table(shown), status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("deskdrop/events.csv.gz", 72_312),
        ("complete-journey/purchases.csv.gz", 370_182),
        ("kuairand/impressions.csv.gz", 228_329),
        ("yoochoose/clicks.csv.gz", 83_846),
        ("ifdb/played.csv.gz", 69_385),
        ("online-retail/purchases.csv.gz", 397_924),
        ("movietweetings/ratings.dat", 50_000),
        ("ml-latest-small/ratings.csv", 100_836),
    ],
)
def test_real_logs_are_read_whole_with_no_option(data_dir, name, rows, dancer):
    model = "Avg" if "ratings" in name or "impressions" in name else "Pop"
    dancer("fit", "--model", model, "--log", data_dir / name, "--out=o")
    data = json.loads(Path("o/result.json").read_bytes())["data"]
    merged = "repeated_in_period", "copied_impression"
    assert data["rows"] + sum(data["left_out"].get(reason, 0) for reason in merged) == rows


def test_the_date_of_an_export_is_no_rows_time_and_no_items_release():
    folder = "year=2025/month=06/day=30"
    films = pd.DataFrame({"item": range(31), "title": [f"Film ({1960 + n})" for n in range(31)]})
    files = {
        "log": write_table(LOG, f"{folder}/log.csv"),
        "catalogue": write_table(films, f"{folder}/films.csv"),
    }
    model = recbole_dancer.fit("Pop", **files).model
    assert len(model.recommend("zz", where={"year": "..1964"})) == 5
    with pytest.raises(DancerError, match='time_column="bought_on"'):
        read_log(write_table(LOG[["user", "item"]].assign(bought_on=DATES), f"{folder}/log.csv"))


def test_refunds_under_a_vague_header_need_it_named():
    log = LOG.assign(status=np.where(ROWS % 2, "paid", "refunded"))
    with pytest.raises(DancerError, match='event_column="status", events="paid"'):
        read_log(log)
    assert len(read_log(log, ReadOptions(event_column="status", events="paid"))) == 100
    assert len(read_log(log, ReadOptions(event_column="none"))) == 200


def test_a_label_that_is_no_yes_or_no_is_not_read():
    for label in ("EMI", ROWS % 5 + 1, None):
        log = read_log(LOG.assign(label=label))
        assert len(log) == 200
        assert log.rating is None


def test_naming_one_missing_rating_hides_no_other():
    log = LOG.assign(rating=np.resize([1, 2, 3, 4, 5, -1, 99], 200))
    with pytest.raises(DancerError, match='missing_rating="99,-1"'):
        data_summary(log, "Avg", missing_rating=99)
    assert data_summary(log, "Avg", missing_rating="99,-1")["left_out"] == {"empty_rating": 56}


def test_an_impossible_date_in_digits_is_named():
    dates = DATES.dt.strftime("%Y%m%d").mask(ROWS == 5, "20250231")
    with pytest.raises(DancerError, match="line 7: the time '20250231' is not a date"):
        read_log(write_table(LOG.assign(timestamp=dates)))
