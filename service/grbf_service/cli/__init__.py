"""The `grbf` command. Each verb imports what it needs when it runs, so that the client's verbs start at once."""

import atexit
import gc
import io
import sys
from typing import Any

import click

from grbf_client import ClientError
from grbf_service.cli import files, operate, run, watch
from grbf_service.errors import EXPECTED
from grbf_service.terminal import printable, start_logging


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}")) from None
        except (*EXPECTED, ClientError) as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="grbf-stream")
def main() -> None:
    """Learn what a sensor stream normally looks like, name its states, and say when it sees something new.

    Start with `grbf demo`, and then `grbf replay your-log.csv`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    start_logging("plain")
    atexit.register(gc.freeze)  # or the last collection would walk all of numba and pandas


for _command in (
    run.demo,
    files.replay,
    run.serve,
    files.publish,
    *watch.COMMANDS,
    *operate.COMMANDS,
    *run.COMMANDS,
    files.figures,
):
    main.add_command(_command)
