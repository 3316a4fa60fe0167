"""A dependency that is given by its address: a file, a folder or a git repository."""

from __future__ import annotations

import os

from packaging.version import InvalidVersion, Version

from abi_pin.core.errors import AbiPinError
from abi_pin.core.log import without_credentials
from abi_pin.formats.project_table import project_table
from abi_pin.indexes.addresses import local_path
from abi_pin.indexes.git import is_git_url, source_folder
from abi_pin.resolve import source_builds
from abi_pin.resolve.candidate import Candidate
from abi_pin.resolve.context import Context


def locate(name: str, url: str, context: Context) -> Candidate | None:
    """Make `url` the only place for `name`. Sources are built only for an install, and else are returned."""
    source = url if is_git_url(url) else local_path(url)
    if source is None or not (is_git_url(source) or os.path.isdir(source)):
        context.restrict(name, url)
        return None
    context.require_buildable(name)
    if context.options.no_build:
        raise AbiPinError(
            f"{name} must be built from {without_credentials(url)}, and --no-build forbids that"
        )
    with source_folder(source, context.progress) as folder:
        if not context.options.install:
            return _as_stated(name, folder, context)
        context.restrict(name, source_builds.build_folder(folder, context))
    return None


def _as_stated(name: str, folder: str, context: Context) -> Candidate:
    """Only its build would tell the rest. An unknown version is given as 0."""
    about = project_table(folder)
    try:
        version = Version(str(about.get("version")))
    except InvalidVersion:
        version = Version("0")
    requires = tuple(about.get("dependencies", ()))
    return Candidate(name, version, "build", requires, "it is required from its sources", None, context.label)
