"""A project whose `pixi.lock` decides what an environment holds: `pixi install` undoes any other change.

https://pixi.sh/latest/reference/pixi_manifest/
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_bytes, read_text
from abi_pin.core.frameworks.abi import numbers
from abi_pin.formats import shapes

LOCK, MANIFEST, DEFAULT = "pixi.lock", "pixi.toml", "default"
_TESTED_WITH_CONSTRAINTS = (0, 69)
_LISTS = {"dependencies?": dict, "pypi-dependencies?": dict, "constraints?": dict}
_OPTIONS = {"pypi-options?": {"index-url?": str, "extra-index-urls?": [str], "find-links?": [{str: str}]}}
_FEATURE = {**_LISTS, **_OPTIONS, "target?": {str: _LISTS}}
_WORKSPACE = {"platforms?": list, **_OPTIONS}
_SHAPE = {**_FEATURE, "feature?": {str: _FEATURE}, "environments?": dict, "workspace?": _WORKSPACE}
Step = tuple[tuple[str, ...], str]
"""A command of pixi's with its options, and one argument."""


class Statement(NamedTuple):
    """One requirement in a manifest."""

    name: str
    versions: str
    """In conda's words or in Python's. Empty for any."""
    table: str
    """`dependencies` and `constraints` are conda's. `project` stands for Python's own lists."""
    feature: str
    target: str = ""
    build: str = ""
    channel: str = ""
    is_plain: bool = True
    """False for one with a marker, a path or an address, which a lock need not list by its name."""

    def moved_to(self, pin: Pin) -> str:
        """Return conda's spec for another release, from its channel and of its flavour if that can be."""
        build = f"={self.build}" if self.build and fnmatchcase(pin.build, self.build) else ""
        return f"{self.channel}{'::' * bool(self.channel)}{pin.conda}=={pin.version}{build}"

    @property
    def is_condas(self) -> bool:
        return self.table in ("dependencies", "constraints")

    @property
    def spec(self) -> str:
        return f"{self.name} {self.versions or '*'} {self.build}".strip()


class Pin(NamedTuple):
    """A change to a manifest."""

    name: str
    """On PyPI."""
    version: str | None
    """None for a package that goes."""
    conda: str = ""
    """Its name in the channels, if it is to come from those."""
    requirement: str = ""
    """For PyPI's, what to ask for in place of that version."""
    build: str = ""


class PixiProject(NamedTuple):
    manifest: str
    environment: str = DEFAULT

    @classmethod
    def of(cls, environment: Environment) -> PixiProject | None:
        """Where it lies counts first: in a copy of a project, it still names the original's manifest."""
        prefix = Path(environment.prefix)
        if not (text := read_text(f"{prefix}/conda-meta/pixi")):
            return None
        if prefix.parent.parent.name == ".pixi" and (project := cls.at(str(prefix.parents[2]))):
            return project._replace(environment=prefix.name)
        with suppress(ValueError, KeyError, TypeError):
            stated = json.loads(text)
            if os.path.isfile(stated["manifest_path"]):
                return cls(stated["manifest_path"], str(stated["environment_name"]))
        return None

    @classmethod
    def at(cls, folder: str) -> PixiProject | None:
        own, python = (os.path.normpath(os.path.join(folder, name)) for name in (MANIFEST, "pyproject.toml"))
        if os.path.isfile(own):
            return cls(own)
        return cls(python) if "[tool.pixi" in read_text(python) else None

    @property
    def files(self) -> list[str]:
        return [self.manifest, os.path.join(os.path.dirname(self.manifest), LOCK)]

    def statements(self, subdir: str) -> list[Statement]:
        """Return those in force for its environment. One for a target hides that of its feature."""
        document, pixi = self._read()
        found: dict[tuple[str, str, str], Statement] = {}
        for feature in self._features(pixi):
            tables = pixi if feature == DEFAULT else pixi.get("feature", {}).get(feature, {})
            stated = [*_of_python(document, feature), *_of_tables(tables, feature, "")]
            for target in ("unix", "linux", subdir):
                stated += _of_tables(tables.get("target", {}).get(target, {}), feature, target)
            for statement in stated:
                found[feature, statement.table if statement.is_condas else "", normalize(statement.name)] = (
                    statement
                )
        return list(found.values())

    def steps(self, pins: Sequence[Pin], subdir: str) -> list[Step]:
        """Return pixi's words for these. Other platforms keep what they have, which may be all they can."""
        (document, pixi), statements = self._read(), self.statements(subdir)
        is_shared = len(pixi.get("workspace", pixi.get("project", {})).get("platforms", ())) > 1
        extras = document.get("project", {}).get("optional-dependencies", {})
        steps = []

        def command(verb: str, place: Statement, text: str, *options: str) -> None:
            # pixi would write a dependency group of an extra's name, which hides all the rest of that extra.
            is_for_target = verb == "add" and (is_shared or ("--pypi" in options and place.feature in extras))
            options += ("--feature", place.feature) if place.feature != DEFAULT else ()
            options += ("--platform", subdir) if place.target or is_for_target else ()
            steps.append(((verb, *options), text))

        for pin in pins:
            wheels = [
                statement
                for statement in statements
                if not statement.is_condas and normalize(statement.name) == pin.name
            ]
            own = [
                statement
                for statement in statements
                if statement.table == "dependencies" and statement.name == pin.conda
            ]
            unstated = [Statement(pin.name, "", "", next(iter(self._features(pixi)), DEFAULT))]
            if pin.conda and pin.version:
                for place in own or wheels or unstated:
                    command("add", place, place.moved_to(pin))
            if pin.version is None:
                for place in own:
                    command("remove", place, pin.conda)
            for place in wheels if pin.conda or pin.version is None else wheels or unstated:
                is_own = place.table != "project" and place.target in (subdir, *[""] * (not is_shared))
                if (pin.version is None and not pin.conda) or (pin.version and pin.conda and is_own):
                    command("remove", place, place.name, "--pypi")
                elif pin.version and (place.versions or not pin.conda):  # conda's package may meet it.
                    command("add", place, pin.requirement or f"{pin.name}=={pin.version}", "--pypi")
        return steps

    def pypi_options(self) -> dict[str, Any]:
        """Return its environment's, with the `index` of each package that has its own."""
        pixi, options, indexes = self._read()[1], dict[str, Any](), {}
        features = [
            pixi if name == DEFAULT else pixi.get("feature", {}).get(name, {})
            for name in self._features(pixi)
        ]
        for tables in (pixi.get("workspace", {}), *reversed(features)):
            for key, value in tables.get("pypi-options", {}).items():
                options[key] = (
                    [*value, *options.get(key, ())] if key in ("extra-index-urls", "find-links") else value
                )
            for table in (tables, *tables.get("target", {}).values()):
                for name, value in table.get("pypi-dependencies", {}).items():
                    if isinstance(value, dict) and "index" in value:
                        indexes[normalize(name)] = str(value["index"])
        return {**options, "index": indexes}

    def table(self, feature: str, name: str) -> str:
        """Return the header of one of a feature's tables."""
        tool = "" if os.path.basename(self.manifest) == MANIFEST else "tool.pixi."
        return tool + (name if feature == DEFAULT else f"feature.{feature}.{name}")

    @staticmethod
    def takes_constraints(environment: Environment) -> bool:
        """An older pixi refuses a manifest with a table that it does not know."""
        stated = re.search(r'"pixi_version": *"([\d.]+)', read_text(f"{environment.prefix}/conda-meta/pixi"))
        return stated is not None and numbers(stated[1]) >= _TESTED_WITH_CONSTRAINTS

    def sole_feature(self) -> str | None:
        """Return a feature of its environment that no other environment has."""
        pixi = self._read()[1]
        others = {DEFAULT, *pixi.get("environments", ())} - {self.environment}
        shared = {feature for name in others for feature in self._replace(environment=name)._features(pixi)}
        return next((feature for feature in self._features(pixi) if feature not in shared), None)

    def _features(self, pixi: dict[str, Any]) -> list[str]:
        stated = pixi.get("environments", {}).get(self.environment, [])
        table = stated if isinstance(stated, dict) else {"features": stated}
        if shapes.misfit(table, {"features?": [str]}):
            raise InputError(f"{self.manifest} has no valid features for the environment {self.environment}")
        return [*table.get("features", ()), *([] if table.get("no-default-feature") else [DEFAULT])]

    def _read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return Python's own tables, if it has any, and pixi's."""
        from abi_pin.core.variants.pyproject import parse_pyproject

        document = parse_pyproject(read_bytes(self.manifest), self.manifest)
        is_own = os.path.basename(self.manifest) == MANIFEST
        pixi = document if is_own else document.get("tool", {}).get("pixi", {})
        if (flaw := shapes.misfit(pixi, _SHAPE)) is not None:
            raise InputError(
                f"{self.manifest} is not a pixi manifest: {flaw.lstrip('.')} is of the wrong type"
            )
        return {} if is_own else document, pixi


def as_commands(steps: Iterable[Step]) -> list[list[str]]:
    """Removals come last: pixi refuses a manifest once one has left a feature empty."""
    grouped: dict[tuple[str, ...], list[str]] = {}
    for words, argument in sorted(dict.fromkeys(steps), key=lambda step: step[0][0] == "remove"):
        grouped.setdefault(words, []).append(argument)
    return [[*words, *arguments] for words, arguments in grouped.items()]


def _of_tables(tables: dict[str, Any], feature: str, target: str) -> Iterator[Statement]:
    for table in (key.removesuffix("?") for key in _LISTS):
        for name, value in tables.get(table, {}).items():
            fields = value if isinstance(value, dict) else {"version": value}
            versions = str(fields.get("version", "")).replace(" ", "")
            build, channel = (str(fields.get(key, "")) for key in ("build", "channel"))
            is_plain = fields.keys().isdisjoint(("path", "git", "url", "env-markers"))
            versions = "" if versions == "*" else versions
            yield Statement(name.lower(), versions, table, feature, target, build, channel, is_plain)


def _of_python(document: dict[str, Any], feature: str) -> Iterator[Statement]:
    from packaging.requirements import InvalidRequirement, Requirement

    project = document.get("project", {})
    named = {**project.get("optional-dependencies", {}), **document.get("dependency-groups", {})}
    for line in project.get("dependencies", ()) if feature == DEFAULT else named.get(feature, ()):
        with suppress(InvalidRequirement):
            requirement = Requirement(str(line))
            is_own = normalize(requirement.name) == normalize(str(project.get("name")))
            stated = Statement(requirement.name, str(requirement.specifier), "project", feature)
            yield stated._replace(is_plain=not (requirement.marker or requirement.url or is_own))
