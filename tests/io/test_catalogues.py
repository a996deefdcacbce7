"""Catalogues as shops export them, judged by what the model then does with them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import DancerError

RNG = np.random.default_rng(0)
USER = RNG.integers(120, size=1500)
# A user likes one of four categories, and item n is in n % 4. Items from 40 on have no row.
LOG = pd.DataFrame(
    {"user": [f"u{n}" for n in USER], "item": USER % 4 + 4 * RNG.integers(10, size=1500)}
)
ITEMS = pd.DataFrame({"item": range(48), "title": [f"Café {n}" for n in range(48)]})
WORDS = {  # four categories, and three colours
    "English": ("toy car,garden spade,kitchen knife,sports shoes", "red,blue,green", " "),
    "Chinese": ("玩具汽车,园艺铲子,厨房菜刀,运动鞋子", "红色,蓝色,绿色", ""),
    "Japanese": ("おもちゃのくるま,ガーデンスコップ,台所の包丁,スニーカー", "赤い,青い,緑の", ""),
    "Thai": ("รถของเล่น,พลั่วทำสวน,มีดครัว,รองเท้ากีฬา", "แดง,ฟ้า,เขียว", ""),
    "Hindi": ("खिलौना गाड़ी,बाग़ कुदाल,रोटी चाकू,खेल जूते", "लाल,नीला,हरा", " "),
}


def titles_where(model, **where):
    top = model.recommend("nobody", k=99, where=where)
    return dict(zip(top["item"], top.title, strict=True))


def test_the_log_and_the_catalogue_have_separate_encodings(dancer):
    LOG.assign(user="Zoë" + LOG.user).to_csv("log.csv", index=False, encoding="cp1252")
    ITEMS.to_csv("utf8.csv", index=False)
    ITEMS.to_csv("cp1252.csv", index=False, encoding="cp1252")
    fit = ("fit", "--model=Pop", "--log=log.csv", "--encoding=cp1252", "--out=o", "--overwrite")
    for options in (
        ["--catalogue=utf8.csv"],
        ["--catalogue=cp1252.csv", "--catalogue-encoding=cp1252"],
    ):
        dancer(*fit, *options)
        assert ",Café " in dancer("recommend", "o", "--user=Zoëu1").stdout
    assert "--catalogue-encoding cp1252" in dancer(*fit, "--catalogue=cp1252.csv", status=2).stderr


def test_the_logs_encoding_does_not_apply_to_another_systems_lists():
    log = LOG.assign(user="Zoë" + LOG.user)
    log.to_csv("log.csv", index=False, encoding="cp1252")
    result = recbole_dancer.run("Pop", log=log)
    result.model.recommend(repeats=True).to_csv("lists.csv", index=False)
    judged = recbole_dancer.evaluate(log="log.csv", encoding="cp1252", lists="lists.csv")
    assert judged.summary["models"][0]["test"]["ndcg@10"] > 0


@pytest.mark.parametrize("language", WORDS)
def test_titles_in_any_script_match_a_new_item_to_its_users(language):
    categories, colours, space = WORDS[language]
    titles = [colours.split(",")[n % 3] + space + categories.split(",")[n % 4] for n in range(48)]
    model = recbole_dancer.fit(log=LOG, catalogue=ITEMS.assign(title=titles)).model
    first = model.recommend(k=1, among=range(40, 48))
    assert np.mean(first["item"].astype(int) % 4 == first.user.str[1:].astype(int) % 4) > 0.95
    alike = model.similar(41, 3)
    assert (alike["item"].astype(int) % 4 == 1).all()
    assert (alike.score > 0).all()


def test_an_item_that_is_like_no_other_gets_no_list():
    model = recbole_dancer.fit(
        log=LOG, catalogue=ITEMS.assign(title=[*ITEMS.title[:47], "X"])
    ).model
    with pytest.raises(DancerError, match="nothing that it shares"):
        model.similar(47)


@pytest.mark.parametrize("header", ["ID", "post_id"])
def test_the_column_of_ids_is_the_one_that_the_log_uses(header):
    columns = {"SKU": "sku-" + ITEMS["item"].astype(str), "stock": ITEMS["item"] % 5}
    catalogue = pd.DataFrame({**columns, header: ITEMS["item"], "Name": ITEMS.title})
    model = recbole_dancer.fit("Pop", log=LOG, catalogue=catalogue).model
    assert titles_where(model, SKU="sku-7") == {7: "Café 7"}


def test_nested_columns_are_categories_and_the_log_uses_the_catalogues_ids():
    meta = [
        {
            "title": f"Café {n}",
            "images": [{"thumb": "a.jpg"}],
            "parent_asin": str(n),
            "details": {"Colour": "blue" if n == 7 else "red"},
        }
        for n in range(48)
    ]
    Path("meta.jsonl").write_text("\n".join(map(json.dumps, meta)))
    log = pd.DataFrame({"user": LOG.user, "asin": LOG.index, "parent_asin": LOG["item"]})
    model = recbole_dancer.fit("Pop", log=log, catalogue="meta.jsonl").model
    assert titles_where(model, details="Colour: blue") == {7: "Café 7"}


def test_the_rows_of_a_products_variants_are_merged():
    variants = pd.DataFrame({"item": [7, 7], "title": [None, "Other"], "size": ["M", "L"]})
    catalogue = pd.concat([ITEMS.assign(size="S"), variants])
    model = recbole_dancer.fit("Pop", log=LOG, catalogue=catalogue).model
    assert titles_where(model, size="M") == titles_where(model, size="L") == {7: "Café 7"}
    assert len(titles_where(model, size="S")) == 40


def test_a_cell_of_categories_with_commas_matches_in_parts_and_whole():
    catalogue = ITEMS.assign(tags=["toys, sale" if n % 3 else "toys" for n in range(48)])
    model = recbole_dancer.fit("Pop", log=LOG, catalogue=catalogue).model
    sizes = [len(titles_where(model, tags=tags)) for tags in ("toys", "sale", "toys, sale")]
    assert sizes == [40, 26, 26]


def test_a_catalogue_that_matches_the_users_of_a_log_without_a_header_is_refused():
    swapped = pd.DataFrame({"item": LOG["item"], "user": USER})
    swapped.to_csv("log.csv", index=False, header=False)
    with pytest.raises(DancerError, match='columns="item,user'):
        recbole_dancer.fit("Pop", log="log.csv", catalogue=ITEMS)
    result = recbole_dancer.fit("Pop", log="log.csv", catalogue=ITEMS, columns="item,user")
    assert result.summary["data"]["users"] == 120


@pytest.mark.parametrize(("header", "is_named"), [("listed_on", True), ("release_date", False)])
def test_a_column_of_dates_that_gives_no_releases_is_named(header, is_named, ratings, caplog):
    catalogue = pd.DataFrame({"item": ratings["item"].unique(), header: "2001-05-17"})
    with caplog.at_level("INFO", "recbole_dancer"):
        recbole_dancer.fit("Avg", log=ratings, catalogue=catalogue)
    assert (f"'{header}' holds dates" in caplog.text) == is_named
