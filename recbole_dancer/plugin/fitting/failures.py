"""Turns what goes wrong inside RecBole into a message for the user."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from recbole_dancer.errors import OUT_OF_MEMORY, DancerError, SettingsError
from recbole_dancer.plugin.repairs import checkpoints

# Torch reports a lack of memory as a RuntimeError that has one of these texts.
_OUT_OF_MEMORY_TEXTS = ("can't allocate memory", "out of memory", "bad_alloc")


@contextmanager
def explain_recbole_errors(model: type) -> Iterator[None]:
    """Convert an error that RecBole raises while it runs this model to `SettingsError`.

    An error from our own code or from a user's class is a bug, and keeps its traceback.
    """
    try:
        yield
    except (DancerError, NotImplementedError):
        raise  # With the second, a model says that it lacks an optional method.
    except Exception as error:
        explanation = _explanation(error, model)
        if explanation is None:
            raise
        raise SettingsError(explanation) from error


def _explanation(error: Exception, model: type) -> str | None:
    """Return a message for the user, or None if the error should pass as it is."""
    name = model.__name__
    is_from_recbole = _package_that_failed(error, model) == "recbole"
    if isinstance(error, FileNotFoundError) and is_from_recbole:
        return (
            f"{name} starts from a pretrained model with these settings, and there is no file "
            f"{error.filename!r}. Name one, or turn its pretraining off."
        )
    if isinstance(error, OSError):
        return None
    if isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS):
        return f"{name}: {OUT_OF_MEMORY}"
    if isinstance(error, ModuleNotFoundError):
        return f"{name} needs the package {error.name}; install it."
    return _report_of_recbole_error(error, model) if is_from_recbole else None


def _report_of_recbole_error(error: Exception, model: type) -> str:
    """Return RecBole's error as a sentence, with the line of the user's file that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    detail = str(error) or frames[-1].line  # A bare assert has no message but its source line.
    report = f"{type(error).__name__}: {detail}"
    user_file = _user_source_file(model)
    user_frames = [frame for frame in frames if frame.filename == user_file]
    if user_frames:
        return (
            f"{model.__name__} fails at {user_file}, line {user_frames[-1].lineno}, "
            f"where RecBole reports {report}"
        )
    return (
        f"RecBole cannot run {model.__name__} on this data with these settings. It reports {report}"
    )


def _package_that_failed(error: Exception, model: type) -> str | None:
    """Return which of RecBole, this package and the model's own made the failing call.

    Frames of libraries such as torch are passed over, and so is our stand-in for `torch.load`.
    """
    model_packages = {_top_package(ancestor.__module__) for ancestor in model.__mro__}
    candidates = {"recbole", "recbole_dancer", *model_packages} - {"torch"}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        module = frame.f_globals.get("__name__", "")
        if module != checkpoints.__name__ and _top_package(module) in candidates:
            return _top_package(module)
    return None


def _user_source_file(model: type) -> str | None:
    """Return the file in which a user defined this class, or None for RecBole's and ours."""
    if _top_package(model.__module__) in ("recbole", "recbole_dancer"):
        return None
    return getattr(sys.modules.get(model.__module__), "__file__", None)


def _top_package(module: str) -> str:
    return module.partition(".")[0]
