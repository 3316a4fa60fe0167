"""What every command shares: its common options, and how it writes to the terminal."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

import click

from abi_pin.core import log
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.inert import Lines, inert, one_line
from abi_pin.core.processes import Bar
from abi_pin.formats.report import SCHEMA

BROKEN_PIPE = 141
"""128 + SIGPIPE: the status that a shell reports for any other program whose reader has gone."""

_BAR_WIDTH = 20
_BARS_PER_LINE = 5

_losses: list[OSError] = []
_drawn: list[str] = []
_bars = itertools.count()
_F = TypeVar("_F", bound=Callable[..., Any])


def _start_log(_context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(f"debug: {record.getMessage()}")

    # Not the root logger: urllib3's would print queries, which may hold tokens.
    logger = logging.getLogger(log.LOGGER)
    logger.handlers = [Handler()]
    logger.setLevel(logging.DEBUG)


debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_start_log,
    help="Log each request, command and decision, and show a traceback on an error.",
)
python_option = click.option(
    "--python",
    metavar="PATH",
    help="An interpreter or a prefix. Default: the active environment, else the project's .venv.",
)


def common_options(command: _F) -> _F:
    """`--json`, which reaches the command as `as_json`, and `--debug`."""
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")(
        debug_option(command)
    )


def emit_json(report: Mapping[str, Any]) -> None:
    _write(json.dumps({"schema": SCHEMA, **report}, indent=2))


def say(text: str = "", **style: Any) -> None:
    """One line of a result, on stdout. `style` is passed to `click.style`."""
    _write(click.style(showable(text), **style))


def detail(text: str, indent: str = "  ") -> None:
    """A `Finding`'s words, which may be several lines, or another line that begins with a package's text."""
    for line in text.split("\n"):
        say(indent + inert(line))


def note(text: str) -> None:
    """One line of progress or a remark, on stderr."""
    if isinstance(text, Bar):
        _draw(text)
        return
    _write(showable(inert(text)), err=True)


def _draw(bar: Bar) -> None:
    """In place on a terminal. A log gets a line now and then."""
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        if bar.is_last or next(_bars) % _BARS_PER_LINE == 0:
            _write(bar, err=True)
        return
    _erase_bar()
    if not bar.is_last:
        filled = round(bar.fraction * _BAR_WIDTH)
        _drawn.append(f"[{'#' * filled:<{_BAR_WIDTH}}] {bar}")
        _write(_drawn[0], err=True, newline=False)


def _erase_bar() -> None:
    if _drawn:
        _write(f"\r{' ' * len(_drawn.pop())}\r", err=True, newline=False)


def exit_status(status: int) -> int:
    """`status`, unless output was lost: then neither a yes nor a no has been given."""
    if sys.stdout is None:
        return ExternalError.exit_code
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with _watching(stream):
            stream.flush()
    if not _losses or status not in (0, 1):
        return status
    if isinstance(_losses[0], BrokenPipeError):
        return BROKEN_PIPE
    note(f"abi-pin: error: cannot write the output: {_losses[0].strerror}")
    return ExternalError.exit_code


def _write(text: str, *, err: bool = False, newline: bool = True) -> None:
    if newline:
        _erase_bar()
    with _watching(sys.stderr if err else sys.stdout):
        click.echo(text, err=err, nl=newline)


@contextmanager
def _watching(stream: TextIO) -> Iterator[None]:
    """A line that cannot be written does not stop the work, which may be half of an install."""
    try:
        yield
    except OSError as error:
        _losses.append(error)
        # Python flushes the stream again at its exit, and would print what that raises.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    cells = [[showable(inert(cell.replace("\n", " "))) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        say("  ".join(map(str.ljust, row, widths)).rstrip(), bold=number == 0 or None)


def error(failure: AbiPinError, *, as_json: bool) -> None:
    from abi_pin.core.log import without_credentials

    message = without_credentials(str(failure))
    if not any(isinstance(text, Lines) for text in failure.args):
        message = message.replace("\n", " ")
    fix = without_credentials(failure.fix) if failure.fix else None
    first, *rest = message.split("\n")
    for line in (f"abi-pin: error: {first}" + (f". Fix: {fix}" if fix else ""), *rest):
        note(line)
    if as_json:
        emit_json({"error": {"message": message, "fix": fix, "exit_code": failure.exit_code}})


def showable(text: str) -> str:
    """`text` as one line that the terminal can show, since names come from other people's packages."""
    if not isinstance(text, Lines):
        text = one_line(text)
    if text.isascii():
        return text
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
