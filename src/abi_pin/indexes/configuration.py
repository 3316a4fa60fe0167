"""Whose configuration holds for an environment: pip's, uv's or pixi's."""

from __future__ import annotations

import os
from collections.abc import Sequence

from abi_pin.core.environment import Environment
from abi_pin.core.tools import find_uv, is_for_uv
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.indexes.pip_settings import read_settings
from abi_pin.indexes.policy import Policy
from abi_pin.indexes.settings import Settings, Strategy


def settings_of(environment: Environment, folders: Sequence[str] = ()) -> Settings:
    """`folders` are projects that are to be built. uv takes their requirements from their own sources."""
    if environment.is_conda and (pixi := PixiProject.of(environment)):
        return settings_of_pixi(pixi)
    if is_managed_by_uv(environment):
        from abi_pin.formats.uv_project import UvProject
        from abi_pin.indexes.uv_settings import read_uv_settings

        project = UvProject.of(environment)
        return read_uv_settings(environment, folders, inside=project and project.folder, locks=bool(project))
    return read_settings(environment.prefix)


def settings_of_pixi(project: PixiProject) -> Settings:
    """Its own indexes, searched as uv does. Of pip's settings, only those of a connection count."""
    options, folder = project.pypi_options(), os.path.dirname(project.manifest)
    links = (
        link.get("url") or os.path.join(folder, link.get("path", ""))
        for link in options.get("find-links", ())
    )
    strategies = {strategy.value: strategy for strategy in Strategy}
    return read_settings()._replace(
        index_url=options.get("index-url"),
        extra_index_urls=tuple(options.get("extra-index-urls", ())),
        find_links=tuple(links),
        no_index=False,
        strategy=strategies.get(str(options.get("index-strategy")), Strategy.FIRST_INDEX),
        sole_indexes=options["index"],
        policy=Policy(),
        unsupported=(),
    )


def is_managed_by_uv(environment: Environment) -> bool:
    """uv made it, or it has no pip. Someone with neither the program nor a setting for it uses pip."""
    if not is_for_uv(environment):
        return False
    from abi_pin.indexes.uv_settings import is_configured

    return find_uv(environment) is not None or is_configured()
