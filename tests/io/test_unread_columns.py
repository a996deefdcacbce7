"""A column that no header claims must not leave the model wrong in silence.

Where a refusal gives advice, these tests follow it, and check the rows that then count.
"""

import ast
import re

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log

N_ROWS = 600
RNG = np.random.default_rng(0)
USERS = np.char.add("u", RNG.integers(60, size=N_ROWS).astype(str))
ITEMS = np.char.add("p", RNG.integers(40, size=N_ROWS).astype(str))
LOG = pd.DataFrame({"user": USERS, "item": ITEMS, "timestamp": 1.7e9 + 600 * np.arange(N_ROWS)})
ROW = np.arange(N_ROWS)


def refusal(frame, **options):
    with pytest.raises(LogError) as caught:
        read_log(frame, ReadOptions(**options))
    return str(caught.value)


def first_advice(message):
    """Return the first run of options that a message gives, as reading options."""
    keyword = r'(\w+)=("[^"]*"|True)'
    advice = re.search(rf"{keyword}(?:, {keyword})*", message)[0]
    options = {name: ast.literal_eval(value) for name, value in re.findall(keyword, advice)}
    return ReadOptions(**options)


def positives(log):
    return log.frame()[log.is_positive][["user", "item"]].to_numpy().tolist()


def pairs_in(rows):
    return LOG[rows][["user", "item"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "user_id",
    ["NULL", None, "(not set)", 0, np.where(ROW % 10, "anonymous", USERS)],
    ids=["null", "empty", "not set", "zero", "mostly anonymous"],
)
@pytest.mark.parametrize("header", ["domain_userid", "anonymousId", "user_pseudo_id", "session_id"])
def test_a_column_without_users_is_refused_for_the_one_that_has_them(user_id, header):
    frame = LOG.rename(columns={"user": header}).assign(user_id=user_id)
    advice = first_advice(refusal(frame))
    assert advice.user_column == header
    assert positives(read_log(frame, advice)) == pairs_in(ROW >= 0)


@pytest.mark.parametrize("role", ["user", "item"])
def test_a_column_of_placeholders_is_refused_even_without_another(role):
    assert f"the {role} is a placeholder" in refusal(LOG.assign(**{role: "NULL"}))


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Item #", ROW % 3 + 1),
        ("Item", (ROW % 15 + 1) * 10),
        ("item_id", ROW),
        ("Product", np.where(np.char.str_len(ITEMS) > 2, "toys", "books")),
    ],
    ids=["line numbers", "in tens", "a row's number", "categories"],
)
@pytest.mark.parametrize("true_header", ["SKU", "Part Number"])
def test_a_column_that_only_sounds_like_items_is_refused(header, values, true_header):
    frame = LOG.rename(columns={"item": true_header}).assign(**{header: values})
    assert positives(read_log(frame, first_advice(refusal(frame)))) == pairs_in(ROW >= 0)
    assert read_log(frame, ReadOptions(item_column=header)).n_items == len(set(values))


@pytest.mark.parametrize(
    "columns",
    [
        {"sku": np.char.add(ITEMS, (ROW % 3).astype(str)), "order_item_id": ROW},
        {"session_id": ROW // 3, "device_id": np.char.add(USERS, (ROW % 4).astype(str))},
        {"is_mobile": ROW % 2, "product_type": np.where(ROW % 2, "Blocks", "Display stands")},
        {"status": np.where(ROW % 2, "delivered", "shipped"), "state": "Ohio", "refunded": 0},
        {"purchased": 1, "target": ROW / 7, "email": None},
        {"order_date": "2023-11-14", "return_date": "2023-12-01", "cancelled_at": None},
    ],
    ids=["variants", "sessions", "attributes", "nothing failed", "no flags", "other dates"],
)
def test_ordinary_further_columns_change_nothing(columns):
    assert positives(read_log(LOG.assign(**columns))) == pairs_in(ROW >= 0)


@pytest.mark.parametrize(
    ("header", "yes", "no"),
    [
        ("purchased", 1, 0),
        ("is_converted", True, False),
        ("Liked", "Y", "N"),
        ("bought", "yes", None),
        ("refunded", 0, 1),
        ("isCancelled", False, True),
        ("Order Status", "Completed", "Failed"),
        ("financial_status", "paid", "voided"),
        ("ecommerce_action_type", "add_to_cart", "remove_from_cart"),
        ("user action", "view", "refund"),
        ("order_item_status", "processing", "cancelled"),
        ("displayFinancialStatus", "PAID", "REFUNDED"),
        ("_fivetran_deleted", False, True),
        ("payment_success", 1, 0),
    ],
)
def test_the_advice_on_a_column_of_outcomes_counts_only_the_positives(header, yes, no):
    is_positive = ROW % 3 > 0
    frame = LOG.assign(**{header: pd.Series([yes if flag else no for flag in is_positive])})
    message = refusal(frame)
    assert repr(header) in message
    assert positives(read_log(frame, first_advice(message))) == pairs_in(is_positive)


def test_the_advice_names_no_type_that_may_be_a_failure():
    status = np.array(["Completed", "Refunded", "Failed", "On hold", None])[ROW % 5]
    frame = LOG.assign(status=status)
    assert positives(read_log(frame, first_advice(refusal(frame)))) == pairs_in(ROW % 5 == 0)


def test_an_item_that_nobody_bought_is_not_recommended():
    frame = LOG.assign(item=np.where(ROW % 2, "ignored", ITEMS), purchased=(ROW + 1) % 2)
    advice = first_advice(refusal(frame))
    model = recbole_dancer.fit("RecentPop", log=frame, click_column=advice.click_column).model
    assert "ignored" not in model.recommend("nobody")["item"].tolist()


def test_the_column_that_holds_the_named_events_is_named():
    frame = LOG.assign(event="track", type=np.where(ROW % 4, "click", "purchase"))
    assert 'event_column="type"' in refusal(frame, events="click=1,purchase=5")


@pytest.mark.parametrize(
    "column",
    [
        {"status": np.where(ROW % 4, "paid", "failed")},
        {"refunded": np.where(ROW % 4, 0, 1)},
        {"cancelled_at": np.where(ROW % 4, None, "2024-01-05")},
    ],
)
def test_a_second_column_is_judged_on_the_rows_that_count(column):
    options = {"event_column": "type", "events": "purchase"}
    frame = LOG.assign(type=np.where(ROW % 8, "purchase", "view"), **column)
    assert "Remove such rows (75)" in refusal(frame, **options)
    frame = LOG.assign(type=np.where(ROW % 4, "purchase", "view"), **column)
    assert positives(read_log(frame, ReadOptions(**options))) == pairs_in(ROW % 4 > 0)


def test_a_flag_with_empty_cells_gets_no_advice_that_would_drop_them():
    message = refusal(LOG.assign(is_returned=np.array(["1", "0", ""])[ROW % 3]))
    assert "Remove such rows (200)" in message
    assert "events=" not in message


def test_a_handful_of_users_is_refused_beside_customers_but_not_beside_sessions():
    tills = LOG.rename(columns={"user": "Customer No"}).assign(user_id=ROW % 3)
    assert first_advice(refusal(tills)).user_column == "Customer No"
    assert read_log(tills.rename(columns={"Customer No": "session_id"})).n_users == 3


@pytest.mark.parametrize(
    "stamp", [1.7e9, 1.6e9 + pd.factorize(USERS)[0]], ids=["export", "sign-up"]
)
def test_a_time_that_is_not_the_events_is_refused_beside_one_that_is(stamp):
    dates = pd.to_datetime(LOG.timestamp, unit="s").astype(str)
    frame = LOG.assign(order_date=dates, timestamp=stamp)
    assert read_log(frame, first_advice(refusal(frame))).time.tolist() == LOG.timestamp.tolist()


def test_an_unread_column_may_be_missing_from_a_part():
    parts = [LOG[:300].assign(status="paid", session_id=ROW[:300]), LOG[300:]]
    assert positives(read_log(parts)) == pairs_in(ROW >= 0)
