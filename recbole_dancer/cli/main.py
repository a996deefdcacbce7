"""`recbole-dancer VERB`: results on stdout, progress on stderr, status 2 for bad input."""

import errno
import logging
import os
import signal
import sys
import warnings
from typing import Any

import click

from recbole_dancer.cli import (
    compare,
    drift,
    evaluate,
    fetch,
    fit,
    import_log,
    predict,
    propensities,
    recommend,
    reproduce,
    reweight,
    run,
    serve,
    simulate,
    update,
)
from recbole_dancer.cli.printing import with_reserved_stdout
from recbole_dancer.errors import OUT_OF_MEMORY, DancerError, without_passwords
from recbole_dancer.experiments.garbage import collect_less_often


class _BadInput(click.ClickException):
    exit_code = 2


class _Verbs(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DancerError as error:
            raise _BadInput(str(error)) from error
        except click.UsageError as error:
            if (message := without_passwords(error.message)) == error.message:
                raise
            raise click.UsageError(message, error.ctx) from None
        except OSError as error:
            if error.errno == errno.EPIPE:  # the reader has had enough, and Click ends quietly
                raise
            is_full = error.errno == errno.ENOSPC
            cause = "The disk is full, so the output is incomplete." if is_full else str(error)
            raise _BadInput(without_passwords(cause)) from error
        except MemoryError as error:
            raise _BadInput(OUT_OF_MEMORY) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class _Progress(logging.Handler):
    """Writes each message once, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        text = ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if text not in self._shown:
            self._shown.add(text)
            tqdm.write(text, file=sys.stderr)
            sys.stderr.flush()


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="recbole-dancer")
@click.option("-q", "--quiet", is_flag=True, help="Show warnings, but no progress.")
@click.pass_context
def cli(ctx: click.Context, quiet: bool) -> None:
    """Find and correct selection bias that changes with item age, inside RecBole."""
    logger, handler = logging.getLogger("recbole_dancer"), _Progress()
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.propagate = False
    # joblib replaces a worker that has grown, and no task is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")

    @ctx.call_on_close
    def restore() -> None:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True


for verb in (
    compare,
    run,
    fit,
    update,
    evaluate,
    propensities,
    reweight,
    drift,
    recommend,
    predict,
    serve,
    import_log,
    reproduce,
    simulate,
    fetch,
):
    cli.add_command(with_reserved_stdout(verb.command))


def main(arguments: list[str] | None = None) -> None:
    # Spinning while they wait, torch's threads slow a run fifty times on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Arrow's own allocator reserves a gigabyte of address space, which `ulimit -v` counts.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, and so tidy up
    collect_less_often()
    cli(arguments, prog_name="recbole-dancer")
