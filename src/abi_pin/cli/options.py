"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from abi_pin.indexes.transfers import MAX_DOWNLOAD, MAX_DOWNLOAD_TO_PLAN

_F = TypeVar("_F", bound=Callable[..., Any])
skip_index_option = click.option(
    "--skip-index", multiple=True, metavar="URL", help="Leave out a configured index. Repeatable."
)
_PLACES = (
    click.option(
        "--find-links", "-f", multiple=True, metavar="PLACE", help="A folder or page of wheels. Repeatable."
    ),
    click.option(
        "--index-url", "-i", metavar="URL", help="The package index. Default: the one that pip uses."
    ),
    click.option("--extra-index-url", multiple=True, metavar="URL", help="One more index. Repeatable."),
    click.option("--no-index", is_flag=True, help="Look only at --find-links."),
    skip_index_option,
    click.option(
        "--max-download",
        metavar="SIZE",
        help=f"The most to download. Default: {MAX_DOWNLOAD}; {MAX_DOWNLOAD_TO_PLAN} if resolve only plans.",
    ),
)
_CHOOSING = (
    click.option("--no-build", is_flag=True, help="Only pick; never build."),
    click.option(
        "--allow-unproven",
        is_flag=True,
        help="Also pick what links, with no sign that it was built for this.",
    ),
    *_PLACES,
    click.option(
        "--import-timeout",
        type=click.FloatRange(0, min_open=True),
        default=120,
        metavar="SECONDS",
        help="For each import that tests a package. Default: 120.",
    ),
)
channel_option = click.option(
    "--channel", "-c", multiple=True, metavar="CHANNEL", help="A conda channel. Repeatable."
)
no_import_option = click.option(
    "--no-import", is_flag=True, help="After installing, do not import the packages to test them."
)
_GPU = (
    click.option(
        "--gpu",
        multiple=True,
        metavar="GPU",
        help="Such as H100, 'RTX 4090', sm_89 or none. Repeatable. Default: this machine's, if it has one.",
    ),
    click.option("--driver", metavar="VERSION", help="NVIDIA's driver, such as 550.54. Default: likewise."),
)
_ELSEWHERE = (
    click.option("--python-version", metavar="X.Y", help="Answer for this Python, with nothing installed."),
    click.option("--platform", metavar="TAG", help="Likewise for a platform, such as win_amd64."),
)


wrappers_option = click.option(
    "--no-wrappers", is_flag=True, help="Overrule nothing in the compiler commands of a project's own build."
)


def choosing_options(command: _F) -> _F:
    """Of the commands that choose releases and install them."""
    return _with(_CHOOSING, command)


def place_options(command: _F) -> _F:
    return _with(_PLACES, command)


def gpu_options(command: _F) -> _F:
    return _with(_GPU, command)


def machine_options(command: _F) -> _F:
    """Those that describe another machine."""
    return _with((*_GPU, *_ELSEWHERE), command)


def _with(options: Sequence[Callable[[_F], _F]], command: _F) -> _F:
    for option in reversed(options):
        command = option(command)
    return command
