"""Write the pages of the reference that follow from the code: python docs/generate.py"""

import ast
import doctest
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, get_origin

import click

import recbole_dancer
from recbole_dancer.cli.help_sections import options_by_heading
from recbole_dancer.cli.main import VERBS_BY_JOB, cli
from recbole_dancer.eval_args import EvalArgs
from recbole_dancer.models.contract import MODELS
from recbole_dancer.paper.simulation.period_world import PeriodWorldSettings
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
from recbole_dancer.workflows.evaluate.served_result import ServedResult
from recbole_dancer.workflows.fit.result import FitResult
from recbole_dancer.workflows.propensities import PropensitiesResult
from recbole_dancer.workflows.result import Result
from recbole_dancer.workflows.reweight import ReweightResult
from recbole_dancer.workflows.rollback import RollbackResult
from recbole_dancer.workflows.run.result import RunResult

# The examples run in this order, so a function comes after those whose files it reads.
PYTHON_SECTIONS = {
    "Train and compare models": [
        recbole_dancer.run,
        RunResult,
        recbole_dancer.compare,
        CompareResult,
        recbole_dancer.fit,
        FitResult,
    ],
    "Use and maintain a saved model": [
        recbole_dancer.load,
        recbole_dancer.recommend_all,
        recbole_dancer.serve,
        recbole_dancer.rollback,
        RollbackResult,
    ],
    "Evaluate other systems, and measure bias": [
        recbole_dancer.evaluate,
        EvaluateResult,
        ServedResult,
        recbole_dancer.propensities,
        PropensitiesResult,
        recbole_dancer.reweight,
        ReweightResult,
        recbole_dancer.drift,
        DriftResult,
    ],
    "Use RecBole's own entry points": [recbole_dancer.register],
}
SAMPLE_FILES = (
    "The examples run from top to bottom, in one folder. `orders.csv` and `products.csv` are the "
    "sample shop, which `python examples/shop.py` writes. `ratings.csv` is any log with the "
    "columns `user,item,rating,timestamp`."
)
NOTICE = "<!-- docs/generate.py writes this page from the code. -->"
GROUPS = {
    "Which rows count, and their ages": [DataKeys],
    "Splits and metrics": [SplitKeys, EvaluationKeys],
    "Training": [TrainingKeys],
    "Running": [RunKeys],
}


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def field_docstrings(cls: type) -> dict[str, str]:
    """Return the docstring under each field of a class and of its bases."""
    docstrings = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("recbole_dancer"):
            statements = ast.parse(inspect.getsource(base)).body[0].body
            for field, text in pairwise(statements):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    docstrings[field.target.id] = " ".join(text.value.value.split())
    return docstrings


def as_yaml(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_default(default: object) -> str:
    if default in (None, "", [], {}, EvalArgs()):
        return ""
    if isinstance(default, tuple):
        default = list(default)
    return f"`{as_yaml(default)}`"


def keys_table(cls: type, keys: Iterable[str], model_keys: Container[str] = ()) -> str:
    """Return a table of these keys of a settings class. `model_keys` have defaults by model."""
    meanings = field_docstrings(cls)
    rows = []
    for key in dict.fromkeys(keys):
        if key in model_keys:
            default = "[By model](#each-models-defaults)"
        else:
            default = format_default(cls.model_fields[key].default)
        rows.append([f"`{key}`", default, meanings[key]])
    return table(["Key", "Default", "Meaning"], rows)


def settings_page() -> list[str]:
    models_by_key = defaultdict(list)
    meanings = {}
    defaults = []
    for model in sorted(MODELS, key=lambda model: model.name.lower()):
        meanings |= field_docstrings(model.description.settings_class)
        for field in fields(model.description.settings_class):
            models_by_key[field.name].append(model.name)
        for task in model.description.tasks:
            listed = ", ".join(
                f"`{key}: {as_yaml(value)}`"
                for key, value in model.description.defaults_for(task, None).items()
                if isinstance(value, int | float | str) and key != "eval_step"
            )
            defaults.append([model.name, task, listed])
    parts = [
        "# Settings",
        "This page lists the settings, which are ordinary RecBole config keys. You can put them in "
        "a YAML file, pass them on the command line as `--key=value`, or pass them to a Python "
        "function as keywords. This example trains with the file's settings, but for 5 epochs:",
        fenced("yaml", "# small.yaml\nmodel: TMF\nembedding_size: 8\nepochs: 20"),
        fenced("sh", "recbole-dancer run --log ratings.csv --config_files small.yaml --epochs=5"),
        "A later file overrides an earlier one, and `--key=value` or a keyword overrides every "
        "file. An unknown key is an error, and `run` warns of a key that has no effect. RecBole's "
        "other keys work too. The folder `configs/` has files to copy.",
        "Where a default is blank, the key is unset, or its meaning says how the default is "
        "chosen. [The glossary](terms.md) defines terms such as *cell* and *propensity*.",
    ]
    for title, groups in GROUPS.items():
        keys = [key for group in groups for key in group.model_fields]
        parts += [f"## {title}", keys_table(UserSettings, keys, {*models_by_key, "debias"})]
    single_model_keys = [key for key in models_by_key if key not in UserSettings.model_fields]
    return [
        *parts,
        "## Keys of single models",
        "Each key is read by the models that are named. Under `debias: dancer`, RecBole's rankers "
        "and your own also read [`half_life` and `nearest_share`](../guide/ranking.md#settings).",
        table(
            ["Key", "Models", "Meaning"],
            ([f"`{k}`", ", ".join(models_by_key[k]), meanings[k]] for k in single_model_keys),
        ),
        "## Each model's defaults",
        table(["Model", "Task", "Defaults"], defaults),
        "## Synthetic worlds",
        "These are the keys of [`simulate`](../methods/simulation.md). A *curve* is a list of "
        "values, which are spread evenly from the first age or date to the last. For example, "
        "`rating_by_age: [0.5, -0.5]` makes ratings fall by one star as an item ages. A curve of "
        "multipliers is interpolated geometrically.",
        keys_table(WorldSettings, WorldSettings.model_fields),
        "The worlds `weekday` and `tenure` have these keys instead.",
        keys_table(PeriodWorldSettings, PeriodWorldSettings.model_fields),
    ]


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text.rstrip()}\n```"


def options_of(verb: click.Command) -> dict[str, list[tuple[str, str]]]:
    """Return a verb's options under their headings, without --help."""
    return options_by_heading(verb, click.Context(verb, help_option_names=[]))


def with_flags_as_code(help_text: str) -> str:
    return re.sub(r"--\w[\w-]*", r"`\g<0>`", help_text)


def options_table(records: list[tuple[str, str]]) -> str:
    rows = []
    for flags, meaning in records:
        rows.append([f"`{flags.strip().replace('|', ',')}`", with_flags_as_code(meaning)])
    return table(["Option", "Meaning"], rows)


def anchor_link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def verb_parts(verb: click.Command, shared: dict[str, list[tuple[str, str]]]) -> list[str]:
    """Return a verb's usage, help, example and options. A shared section becomes a link."""
    usage = " ".join(["recbole-dancer", verb.name, *verb.collect_usage_pieces(click.Context(verb))])
    description = with_flags_as_code(inspect.cleandoc(verb.help))
    parts = [f"### {verb.name}", f"`{usage}`", description, fenced("sh", verb.example)]
    links = []
    own_options = []
    for heading, records in options_of(verb).items():
        if shared.get(heading) == records:
            links.append(anchor_link(heading))
        else:
            own_options += records
    if own_options:
        parts.append(options_table(own_options))
    if links:
        parts.append(f"It takes these shared options: {', '.join(links)}.")
    return parts


def commands_page() -> list[str]:
    compare_options = options_of(cli.commands["compare"])
    shared = {
        heading: records
        for heading, records in options_of(cli.commands["fit"]).items()
        if compare_options[heading] == records
    }
    overview = (
        [anchor_link(verb.name), verb.get_short_help_str()] for verb in cli.commands.values()
    )
    parts = [
        "# Commands",
        "This page lists every verb of the command `recbole-dancer`, with an example and its "
        "options. `recbole-dancer VERB --help` prints the same text. If a verb's usage ends in "
        "`--key=value`, it also takes any [setting](settings.md).",
        table(["Verb", "Use it to"], overview),
        SAMPLE_FILES,
    ]
    for job, verbs in VERBS_BY_JOB.items():
        parts.append(f"## {job}")
        for verb in verbs:
            parts += verb_parts(verb, shared)
    parts += [
        "## Shared options",
        "Several verbs take these options. [Input](input.md) has the rules for reading a log, and "
        "[Outputs](outputs.md) describes what is written.",
    ]
    for heading, records in shared.items():
        parts += [f"### {heading}", options_table(records)]
    return parts


def example_parts(example: str) -> list[str]:
    """Convert a `>>>` session to blocks of code, each of which is followed by its output."""
    parts = []
    code = ""
    for statement in doctest.DocTestParser().get_examples(example):
        is_after_import = re.search(r"^(import|from) .*\n\Z", code, re.MULTILINE)
        code += f"\n{statement.source}" if is_after_import else statement.source
        if statement.want:
            parts += [fenced("python", code), fenced("text", statement.want)]
            code = ""
    return [*parts, fenced("python", code)] if code else parts


def docstring_parts(documented: Callable) -> list[str]:
    """Return a docstring as Markdown paragraphs, with its example before its other sections."""
    text, *pieces = re.split(r"\n\n(Args|Returns|Raises|Example):\n", inspect.getdoc(documented))
    sections = dict(zip(pieces[::2], pieces[1::2], strict=True))
    parts = [text, *example_parts(sections.pop("Example"))]
    if inspect.isfunction(documented):
        parts += ["**Signature**", fenced("plaintext", signature_of(documented))]
    for title, body in sections.items():
        if title == "Args":
            entries = re.findall(r"^    (\S+): (.*(?:\n        .*)*)", body, re.MULTILINE)
            rows = ([f"`{name}`", " ".join(meaning.split())] for name, meaning in entries)
            parts.append(table(["Argument", "Meaning"], rows))
        else:
            parts.append(f"**{title}:** {' '.join(body.split())}")
    return parts


def signature_of(function: Callable) -> str:
    """Return a function's signature without its annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    call = f"{function.__name__}{inspect.Signature(parameters)}"
    return textwrap.fill(call, 88, subsequent_indent="    ")


def attributes_table(cls: type) -> str:
    """Return a table of the public fields and properties that a class adds to its bases."""
    docstrings = field_docstrings(cls)
    meanings = {
        name: docstrings[name]
        for name, annotation in inspect.get_annotations(cls).items()
        if not name.startswith("_") and get_origin(annotation) is not ClassVar
    }
    for name, member in vars(cls).items():
        if isinstance(member, property) and not name.startswith("_"):
            meanings[name] = " ".join(member.__doc__.split())
    return table(["Attribute", "Meaning"], ([f"`{name}`", text] for name, text in meanings.items()))


def python_page() -> list[str]:
    parts = [
        "# Python",
        "This page describes every public function of `recbole_dancer`, the results that they "
        "return, and the methods of [a loaded model](#a-model). Each has an example with its "
        "output, which `help()` shows too. As in a notebook, the output is the value of the "
        "example's last line.",
        SAMPLE_FILES,
        "The functions take their [command's options](commands.md) and any "
        "[setting](settings.md) as keywords. They write files only if you pass `out`. Progress "
        "goes to the logger `recbole_dancer`, at the level `INFO`. A notebook shows it unless you "
        "set that logger's level.",
        "## Results",
        "A function that trains or evaluates returns a result. Every result "
        "[displays itself in a notebook](../guide/notebooks.md), and can be pickled. "
        "`print(result)` prints what the command would print. All results have these attributes. "
        "The other attributes of a result are listed after its function.",
        attributes_table(Result),
    ]
    for heading, members in PYTHON_SECTIONS.items():
        parts.append(f"## {heading}")
        for member in members:
            if inspect.isclass(member):
                parts += [f"#### {member.__name__}", *docstring_parts(member)]
                parts.append(attributes_table(member))
            else:
                parts += [f"### {member.__name__}", *docstring_parts(member)]
    parts += ["## A model", *docstring_parts(Recommender), attributes_table(Recommender)]
    for name, method in vars(Recommender).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            parts += [f"### model.{name}", *docstring_parts(method)]
    other_names = [
        ["`DancerError`", "What bad input raises. It is a `ValueError`, and says what to change."],
        [
            "`PropensityEstimator`",
            "The base class for [your own estimator](../guide/extending.md#a-propensity-estimator)",
        ],
        [
            "`recbole_dancer.plugin`",
            "[The paper's models](own-classes.md#the-papers-classes), as RecBole classes",
        ],
        ["`__version__`", "The version of the package"],
    ]
    return [
        *parts,
        "## Other public names",
        table(["Name", "Meaning"], other_names),
        "Every other module is internal, and may change in any release.",
    ]


def pages() -> dict[Path, str]:
    builders = {"settings": settings_page, "commands": commands_page, "python": python_page}
    return {
        Path(__file__).parent / f"reference/{name}.md": "\n\n".join([NOTICE, *page()]) + "\n"
        for name, page in builders.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
