"""The `recommend` verb."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show_rows

if TYPE_CHECKING:
    import pandas as pd

    from recbole_dancer.serving.recommender import Recommender

_RULES = {"among", "exclude", "where", "at_most", "boost"}
_EXAMPLES = {
    "where": "key=value, or a range as key=5..9",
    "at_most": "column=count, as in category=2",
    "boost": "column=strength, as in margin=0.3",
}


def _by_column(kind: type) -> Callable[..., dict[str, Any] | None]:
    """Read key=value pairs. In a filter, a key that is given twice allows either value."""

    def parse(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
        found: dict[str, Any] = {}
        for text in texts:
            key, equals, value = text.partition("=")
            try:
                if not equals or key.endswith(("<", ">", "!")):
                    raise ValueError(text)
                found.setdefault(key.strip(), []).append(kind(value))
            except ValueError:
                example = _EXAMPLES[str(option.name)]
                raise click.UsageError(f"{option.opts[0]} {text}: write {example}.") from None
        if kind is not str and len(found) < len(texts):
            raise click.UsageError(f"{option.opts[0]} names a column twice.")
        return (found if kind is str else {key: own for key, (own,) in found.items()}) or None

    return parse


@click.command("recommend", cls=options.WithLists)
@click.argument("model_dir")
@click.option("--user", "users", multiple=True, metavar="ID", help="May be repeated.")
@click.option("--all", "everyone", is_flag=True, help="Every user in the model's log.")
@click.option("--similar-to", multiple=True, metavar="ITEM ...", help="Items like each of these.")
@click.option("--similar-to-all", is_flag=True, help="Items like each of the model's.")
@click.option("--users-for", multiple=True, metavar="ITEM ...", help="Who will likely pick these.")
@click.option(
    "-k", type=click.IntRange(min=1), default=10, show_default=True, help="Rows per list."
)
@click.option("--at", metavar="DATE", help="By default, the end of the log.")
@click.option("--items", metavar="FILE", help="An item file; adds a title column.")
@click.option("--encoding", metavar="NAME", help="Of the item files; UTF-8 by default.")
@click.option("--history", metavar="LIST", help="A new or known user's latest items, oldest first.")
@click.option("--among", metavar="LIST", help="Offer only these items: a,b,c or a file.")
@click.option("--exclude", metavar="LIST", help="Never offer these items: a,b,c or a file.")
@click.option(
    "--where", multiple=True, metavar="KEY=VALUE", callback=_by_column(str),
    help="By the catalogue; 5..9 is a range.",
)  # fmt: skip
@click.option(
    "--at-most", multiple=True, metavar="KEY=COUNT", callback=_by_column(int),
    help="No more items than this share a value of that column.",
)  # fmt: skip
@click.option(
    "--boost", multiple=True, metavar="KEY=STRENGTH", callback=_by_column(float),
    help="Lean the order towards a column of numbers.",
)  # fmt: skip
@click.option("--repeats/--no-repeats", default=None, help="By default, as it was evaluated.")
@click.option("--explore", type=click.IntRange(min=0), help="Places drawn at random.")
@click.option("--seed", type=click.IntRange(min=0), help="Of that draw; a new one by default.")
@click.option("--on-request/--ahead", default=None, help="For the next click, or the coming days.")
@click.option("--explain", is_flag=True, default=None, help="Add the columns because and driver.")
@options.own_class
@options.rows_output
@click.option(
    "--scheduler", metavar="ADDRESS", help="Shard --all over Dask, into the folder --out."
)
def command(
    model_dir: str, own_class: str | None, out: str | None, overwrite: bool, **asked: Any
) -> None:
    """Print the best items for users, items like others, or the likeliest users, as CSV.

    If a user had no training rows, a `known` column says so.
    """
    modes = [asked["users"] or asked["history"] is not None, asked.pop("everyone")]
    modes += [asked["similar_to"], asked["similar_to_all"], asked["users_for"]]
    if sum(map(bool, modes)) != 1:
        raise click.UsageError(
            "Give either --user or --all; or --history, --similar-to, --similar-to-all or "
            "--users-for."
        )
    if (scheduler := asked.pop("scheduler")) and not (modes[1] and out and not overwrite):
        raise click.UsageError("--scheduler goes with --all, and with a new folder as --out.")
    model = api.load(model_dir, own_class)
    targets = [asked.pop(key) for key in ("users", "similar_to", "similar_to_all", "users_for")]
    if scheduler and out:
        api.recommend_all(model, out, scheduler=scheduler, **_keywords(**asked))
    else:
        show_rows(_blocks(model, *targets, **_keywords(**asked)), out, overwrite)


def _keywords(items: str | None, encoding: str | None, **given: Any) -> dict[str, Any]:
    from recbole_dancer.io.readers.features import read_titles
    from recbole_dancer.serving.queries import ItemFile

    idle = () if given["explore"] else ("explore", "seed")
    given = {key: value for key, value in options.given(given).items() if key not in idle}
    given |= {key: ItemFile(given[key], encoding) for key in given.keys() & {"among", "exclude"}}
    return given | ({} if items is None else {"titles": read_titles(items, encoding)})


def _blocks(
    model: "Recommender", users: tuple[str, ...], similar_to: tuple[str, ...], similar_to_all: bool,
    users_for: tuple[str, ...], **given: Any,
) -> "Iterator[pd.DataFrame]":  # fmt: skip
    if users_for:
        _refuse_others(given, {"repeats"}, "--users-for")
        yield model.users_for(users_for, **given)
    elif similar_to or similar_to_all:
        _refuse_others(given, {*_RULES, "titles"}, "--similar-to")
        yield model.similar(similar_to or None, **given)
    else:
        named = users or ([""] if "history" in given else None)
        hidden = ["known"] if model.knows(named) else []
        for block in model.recommend_in_blocks(named, **given):
            yield block.drop(columns=hidden)


def _refuse_others(given: dict[str, Any], allowed: set[str], mode: str) -> None:
    for key in sorted(given.keys() - allowed - {"k", "at"}):
        flag = "items" if key == "titles" else key.replace("_", "-")
        raise click.UsageError(f"--{flag} is for a user's list, not {mode}.")
