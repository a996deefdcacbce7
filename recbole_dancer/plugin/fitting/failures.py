"""What goes wrong inside RecBole, as one message. A bug of ours or a user's keeps its traceback."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from recbole_dancer.errors import OUT_OF_MEMORY, DancerError, SettingsError
from recbole_dancer.plugin.repairs import checkpoints

_NO_MEMORY = ("can't allocate memory", "out of memory", "bad_alloc")  # torch's are RuntimeErrors


@contextmanager
def explained(model: type) -> Iterator[None]:
    name = model.__name__
    try:
        yield
    except (DancerError, NotImplementedError):  # by the second, a model says that it has no method
        raise
    except FileNotFoundError as error:
        if _last_author(error, model) != "recbole":
            raise
        raise SettingsError(
            f"{name} starts from a pretrained model with these settings, and there is no file "
            f"{error.filename!r}. Name one, or turn its pretraining off."
        ) from error
    except OSError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or any(text in str(error) for text in _NO_MEMORY):
            raise SettingsError(f"{name}: {OUT_OF_MEMORY}") from error
        if isinstance(error, ModuleNotFoundError):
            raise SettingsError(f"{name} needs the package {error.name}; install it.") from error
        if _last_author(error, model) != "recbole":
            raise
        frames = traceback.extract_tb(error.__traceback__)
        line = frames[-1].line  # all that a bare assert says
        if own := [each for each in frames if each.filename == _file_of_users(model)]:
            raise SettingsError(
                f"{name} fails at {own[-1].filename}, line {own[-1].lineno}, where RecBole reports "
                f"{type(error).__name__}: {str(error) or line}"
            ) from error
        raise SettingsError(
            f"RecBole cannot run {name} on this data with these settings. It reports "
            f"{type(error).__name__}: {str(error) or line}"
        ) from error


def _last_author(error: Exception, model: type) -> str | None:
    """The package that made the failing call, passing over libraries such as torch."""
    authors = {"recbole", "recbole_dancer", *(_package(each.__module__) for each in model.__mro__)}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = (frame.f_globals.get("__name__", "") for frame in frames)
    packages = [_package(each) for each in modules if each != checkpoints.__name__]  # torch.load
    return next((each for each in reversed(packages) if each in authors - {"torch"}), None)


def _file_of_users(model: type) -> str | None:
    is_users = _package(model.__module__) not in ("recbole", "recbole_dancer")
    return getattr(sys.modules.get(model.__module__), "__file__", None) if is_users else None


def _package(module: str) -> str:
    return module.partition(".")[0]
