"""`abi-pin probe`."""

from __future__ import annotations

import shlex
from typing import Any

import click

from abi_pin import api
from abi_pin.cli import output
from abi_pin.cli.options import gpu_options
from abi_pin.commands.probe import Build
from abi_pin.core import frameworks
from abi_pin.core.problems import Severity


@click.command("probe")
@gpu_options
@output.python_option
@output.common_options
def command(as_json: bool, **flags: Any) -> int:
    """Show the ABI of each installed framework, read from its files."""
    result = api.probe(progress=output.note, **flags)
    if as_json:
        output.emit_json(result.to_json())
    elif not result.frameworks:
        output.say(f"No framework is installed in {result.prefix}. Known: {', '.join(frameworks.NAMES)}.")
    else:
        for build in result.frameworks:
            _render(build)
        if result.gpus or result.driver:
            output.say(f"GPU: {', '.join(result.gpus or ['unknown'])}. Driver: {result.driver or 'unknown'}.")
    return int(not result.ok)


def _render(build: Build) -> None:
    output.say(f"{build.name} {build.version}: {build.label}", bold=True)
    flag = {True: "new (1)", False: "old (0)", None: "undetermined" if build.cxx_standard else None}
    needs = {"GLIBC": build.glibc, "GLIBCXX": build.glibcxx, "CXXABI": build.cxxabi}
    rows = {
        "origin": f"{build.distribution}, from {build.origin}, in {build.location}",
        "CXX11 ABI": flag[build.cxx11_abi],
        "accelerator": build.accelerator,
        "GPU code": ", ".join(build.gpu_architectures),
        "driver": build.lowest_driver and f"{build.lowest_driver} or later",
        "compiler": ", ".join(filter(None, (build.compiler, build.cxx_standard))),
        "needs": ", ".join(f"{family}_{version}" for family, version in needs.items() if version),
        **dict(build.extras),
        "libraries": ", ".join(library.path.rpartition("/")[2] for library in build.libraries),
        "exports": f"{build.exported_symbols:,}",
        "compile flags": shlex.join(build.compile_flags),
        "link flags": shlex.join(build.link_flags),
    }
    for name, value in rows.items():
        if value:
            output.say(f"  {name:<14}{value}")
    for reason in build.gpu_fit:
        if reason.severity is not Severity.NOTE:
            output.detail(("Problem: " if reason.is_error else "Warning: ") + reason.detail)
