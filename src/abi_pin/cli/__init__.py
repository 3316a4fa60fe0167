"""The command line: arguments and rendering. Each command is a module, imported only when it runs."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from importlib import import_module

import click

from abi_pin import __version__
from abi_pin.cli import output
from abi_pin.commands import environments
from abi_pin.core.commands import command_line
from abi_pin.core.errors import AbiPinError, ExternalError, InputError, as_failure
from abi_pin.core.inert import lines
from abi_pin.core.platform import prepare_process, this_platform
from abi_pin.indexes.places import UnreadablePlace

_EXAMPLES = {
    "guard": "--python .venv",
    "doctor": "--fix",
    "upgrade": '"torch<2.8"',
    "resolve": "torchvision --install",
    "check": "-r requirements.txt --gpu H100 --driver 550",
    "explain": "error.log",
    "probe": "--python .venv",
    "restore": "--python .venv",
    "db": "list",
    "db list": "torch==2.7",
    "db add": "torch==2.7.0",
    "db remove": "ID",
    "db which": "at::zeros",
    "db diff": "torch==2.6 torch==2.7",
    "db matrix": "torchvision --out table.html",
    "db table": "torchvision xformers",
    "db verify": "--python .venv",
    "db export": "team.abidb",
    "db merge": "team.abidb",
    "db history": "--json",
    "cache": "size",
    "cache size": "--json",
    "cache prune": "--builds",
    "init": "./my-extension --dry-run",
    "build": ". --matrix --out dist",
    "recipes": ". --out recipes",
    "publish": "dist --to ./index",
    "yank": "my_ops-1.0.tar.gz --from ./index",
}
"""The arguments of one for each command, in the order of the help."""
_COMMANDS = [name for name in _EXAMPLES if " " not in name]
_FOR_LINUX = ("init", "build", "recipes", "publish", "yank", "restore")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        prepare_process()  # First, since a command's module may not even import on another system.
        if cmd_name not in _COMMANDS:
            return None
        if cmd_name in _FOR_LINUX and this_platform().is_windows:
            return click.Command(
                cmd_name,
                {"ignore_unknown_options": True, "allow_extra_args": True},
                _refuse,
                help="Only on Linux.",
            )
        return _with_help(import_module(f"{__name__}.{cmd_name}").command, cmd_name)


def _refuse() -> None:
    raise InputError(
        f"`abi-pin {sys.argv[1]}` runs only on Linux", command_line(["wsl", "abi-pin", *sys.argv[1:]])
    )


def _with_help(command: click.Command, name: str) -> click.Command:
    """click would cut a summary at the terminal's edge."""
    command.short_help = " ".join((command.help or "").split()).partition(". ")[0].rstrip(".") + "."
    command.epilog = f"\b\nExample: abi-pin {name} {_EXAMPLES[name]}"
    for inner, subcommand in getattr(command, "commands", {}).items():
        _with_help(subcommand, f"{name} {inner}")
    return command


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="abi-pin")
@output.debug_option
def _abi_pin() -> None:
    """Check, pick or build native extensions to fit the installed framework.

    Exit codes: 0 yes, 1 no, 2 bad usage or bad input, 3 something outside failed.

    \b
    For completion in bash (or with zsh_source, in zsh):
      eval "$(_ABI_PIN_COMPLETE=bash_source abi-pin)"
    """


def main(*, is_own_first: bool = False) -> None:
    environments.is_own_first = is_own_first
    # Most of what a command makes is kept, and looking for garbage in it took up to a sixth of the time.
    gc.set_threshold(2_000_000)
    status = output.exit_status(_run())
    # Taking the interpreter apart is a tenth of a quick command's time. And rattler's threads, or an
    # abandoned transfer's, may still be at work, and crash one that ends.
    atexit._run_exitfuncs()
    os._exit(status)


def _run() -> int:
    """Run a command. Every error becomes a message and an exit code here, and nowhere else."""
    try:
        if sys.stdout is None:
            raise ExternalError("cannot write the output: standard output is closed")
        sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
        return int(_abi_pin.main(prog_name="abi-pin", standalone_mode=False) or 0)
    except click.Abort:
        return 130
    except SystemExit as leaving:
        if leaving.code == 1:  # How click ends on a broken pipe, and only then. Here 1 means no.
            return output.BROKEN_PIPE
        raise
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        failure = _as_failure(error)
        output.error(failure, as_json="--json" in sys.argv)
        return failure.exit_code


def _as_failure(error: Exception) -> AbiPinError:
    if isinstance(error, click.UsageError) and error.ctx:
        if error.ctx.command is _abi_pin and len(sys.argv) == 1:
            output.note(lines(*error.ctx.get_help().splitlines()))
            return InputError("name a command")
        return InputError(f"{error.format_message()} See '{error.ctx.command_path} --help'.")
    if isinstance(error, click.ClickException):
        return InputError(error.format_message())
    if isinstance(error, UnreadablePlace):
        error.fix = command_line(["abi-pin", *sys.argv[1:], *error.option])
    return as_failure(error)
