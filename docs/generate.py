"""Write the pages of the reference that follow from the code: python docs/generate.py"""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import fields
from itertools import pairwise
from pathlib import Path

import click

import recbole_dancer
from recbole_dancer.cli.main import cli
from recbole_dancer.eval_args import EvalArgs
from recbole_dancer.models.contract import MODELS
from recbole_dancer.paper.simulation.world_settings import WorldSettings
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.settings import (
    DataKeys,
    EvaluationKeys,
    RunKeys,
    SplitKeys,
    TrainingKeys,
    UserSettings,
)
from recbole_dancer.workflows.compare.result import CompareResult
from recbole_dancer.workflows.drift.result import DriftResult
from recbole_dancer.workflows.evaluate.result import EvaluateResult
from recbole_dancer.workflows.fit.result import FitResult
from recbole_dancer.workflows.propensities import PropensitiesResult
from recbole_dancer.workflows.reweight import ReweightResult
from recbole_dancer.workflows.run.result import RunResult

RESULTS = [
    CompareResult,
    DriftResult,
    EvaluateResult,
    FitResult,
    PropensitiesResult,
    ReweightResult,
    RunResult,
]
NOTICE = "<!-- docs/generate.py writes this page from the code. -->"
GROUPS = {
    "Which rows count, and their ages": [DataKeys],
    "The test": [SplitKeys, EvaluationKeys],
    "Training": [TrainingKeys],
    "Running": [RunKeys],
}


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def described(kind: type) -> dict[str, str]:
    """Return the docstring under each field of a class and of its bases."""
    found = {}
    for own in reversed(kind.__mro__):
        if own.__module__.startswith("recbole_dancer"):
            for field, text in pairwise(ast.parse(inspect.getsource(own)).body[0].body):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[field.target.id] = " ".join(text.value.value.split())
    return found


def shown(default: object) -> str:
    if default in (None, "", [], {}, EvalArgs()):
        return ""
    return f"`{str(list(default) if isinstance(default, tuple) else default).lower()}`"


def keys_table(kind: type, keys: Iterable[str], varied: Iterable[str] = ()) -> str:
    meanings = described(kind)
    defaults = {key: shown(kind.model_fields[key].default) for key in keys}
    defaults |= {key: "[By model](#each-models-defaults)" for key in varied if key in defaults}
    return table(
        ["Key", "Default", "Meaning"], ([f"`{k}`", v, meanings[k]] for k, v in defaults.items())
    )


def settings_page() -> list[str]:
    takers, meanings, defaults = defaultdict(list), {}, []
    for model in sorted(MODELS, key=lambda model: model.name.lower()):
        meanings |= described(model.description.settings_class)
        for field in fields(model.description.settings_class):
            takers[field.name].append(model.name)
        for task in model.description.tasks:
            own = model.description.defaults_for(task, None).items()
            listed = ", ".join(
                f"`{k}: {v}`"
                for k, v in own
                if isinstance(v, int | float | str) and k != "eval_step"
            )
            defaults.append([model.name, task, listed])
    parts = [
        "# Settings",
        "Settings are ordinary RecBole config keys. Each file of `--config_files` overrides the "
        "defaults and the files before it, and `--key=value` or a Python keyword overrides them "
        "all. An unknown key is an error, and `run` warns of a key that has no effect. The folder "
        "`configs/` has files to copy. RecBole's other keys work too.",
    ]
    for title, groups in GROUPS.items():
        keys = [key for group in groups for key in group.model_fields]
        parts += [f"## {title}", keys_table(UserSettings, keys, takers)]
    own_keys = [key for key in takers if key not in UserSettings.model_fields]
    return [
        *parts,
        "## Keys of single models",
        table(
            ["Key", "Models", "Meaning"],
            ([f"`{k}`", ", ".join(takers[k]), meanings[k]] for k in own_keys),
        ),
        "## Each model's defaults",
        table(["Model", "Task", "Defaults"], defaults),
        "## Synthetic worlds",
        "These are the keys of [`simulate`](../methods/simulation.md). A list is a curve, whose "
        "values are spread evenly from the first age or date to the last. Factors are joined "
        "geometrically.",
        keys_table(WorldSettings, WorldSettings.model_fields),
    ]


def commands_page() -> list[str]:
    def options(command: click.Command) -> dict[str, str]:
        context = click.Context(command)
        return dict(filter(None, (own.get_help_record(context) for own in command.params)))

    def options_table(records: dict[str, str]) -> str:
        return table(
            ["Option", "Meaning"],
            ([f"`{k.strip().replace('|', ',')}`", v] for k, v in records.items()),
        )

    verbs = {name: options(command) for name, command in cli.commands.items()}
    shared = {k: v for k, v in verbs["fit"].items() if verbs["compare"].get(k) == v}
    parts = [
        "# Commands",
        "Run each as `recbole-dancer VERB`. One whose usage ends in `--key=value` also takes any "
        "[setting](settings.md).",
        "## Options for data and output",
        options_table(shared),
    ]
    for name, command in cli.commands.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))])
        parts += [f"## {name}", f"`{usage}`", inspect.cleandoc(command.help)]
        own = verbs[name]
        if shared.items() <= own.items():
            own = {key: text for key, text in own.items() if key not in shared}
            parts.append(
                "It takes the [options for data and output](#options-for-data-and-output)."
            )
        parts += [options_table(own)] * bool(own)
    return parts


def function_parts(name: str, function: Callable) -> list[str]:
    signature = inspect.signature(function)
    bare = [
        own.replace(annotation=own.empty)
        for key, own in signature.parameters.items()
        if key != "self"
    ]
    call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 96, subsequent_indent="    ")
    text, *sections = re.split(r"\n\n(Args|Returns|Raises):\n", inspect.getdoc(function))
    parts = [f"### {name}", f"```\n{call}\n```", text]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Args":
            entries = re.findall(r"^    (\S+): (.*(?:\n        .*)*)", body, re.MULTILINE)
            parts.append(
                table(
                    ["Argument", "Meaning"], ([f"`{k}`", " ".join(v.split())] for k, v in entries)
                )
            )
        else:
            parts.append(f"**{title}** {' '.join(body.split())}")
    return parts


def result_parts(result_class: type) -> list[str]:
    """Return a heading and a table of the attributes that one verb's result adds."""
    field_meanings = described(result_class)
    meanings = {name: field_meanings[name] for name in inspect.get_annotations(result_class)}
    for name, member in vars(result_class).items():
        if isinstance(member, property) and not name.startswith("_"):
            meanings[name] = " ".join(member.__doc__.split())
    rows = ([f"`{name}`", meaning] for name, meaning in meanings.items())
    verb = result_class.output_files.command
    return [f"### The result of {verb}", table(["Attribute", "Meaning"], rows)]


def python_page() -> list[str]:
    parts = [
        "# Python",
        "The public names are those below, `__version__`, `DancerError`, which bad input "
        "raises, and "
        "[`PropensityEstimator`](../guide/extending.md#a-propensity-estimator). Every module is "
        "internal. The functions take their [command's options](commands.md) and any "
        "[setting](settings.md) as keywords, and write files only if they are given `out`. "
        "Progress goes to the logger `recbole_dancer`, at the level `INFO`. A notebook "
        "shows it unless you set that logger's level.",
        "## Functions",
    ]
    for name in recbole_dancer.__all__:
        if inspect.isfunction(function := getattr(recbole_dancer, name)):
            parts += function_parts(name, function)
    parts += [
        "## Results",
        "Every result has a `table`; a `summary`, which holds the contents of "
        "[`result.json`](outputs.md) as plain dicts; and the `folder` that it was written to, if "
        "any. `print(result)` prints what the command does. A result "
        "[displays itself in a notebook](../guide/notebooks.md), and can be pickled.",
    ]
    for result_class in RESULTS:
        parts += result_parts(result_class)
    parts += ["## A model", inspect.getdoc(Recommender)]
    for name, method in vars(Recommender).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            parts += function_parts(f"model.{name}", method)
    return parts


def pages() -> dict[Path, str]:
    made = {"settings": settings_page, "commands": commands_page, "python": python_page}
    return {
        Path(__file__).parent / f"reference/{name}.md": "\n\n".join([NOTICE, *page()]) + "\n"
        for name, page in made.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
