"""Which releases uv's configuration allows, what it makes them require, and how it has them built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from abi_pin.core.environment import normalize
from abi_pin.core.files import read_text
from abi_pin.formats import guard_file, guard_marks
from abi_pin.formats.requirements import required_name
from abi_pin.formats.shapes import misfit
from abi_pin.indexes import dates
from abi_pin.indexes.policy import ALL, BuildSettings, Format, Policy, Prereleases, Rewrite, Stated, assign
from abi_pin.indexes.uv_files import Layers, Table, choice, variable_for, words

_SCOPED = {"package": {"name": str, "version?": str}, "dependencies": [str]}
_TABLES: dict[str, Any] = {
    "override-dependencies": _SCOPED,
    "exclude-dependencies": _SCOPED,
    "build-constraint-dependencies": {"requirement": str},
    "dependency-metadata": {"name": str, "version?": str, "requires-dist?": [str]},
}
"""The shape of a table in each list that may hold one."""


def read_policy(layers: Layers, files: Sequence[Table], cutoffs: Mapping[str, str]) -> Policy:
    """The constraints, overrides and exclusions are those of `files`. `cutoffs` are the indexes' own."""
    constraints = list(_stated(files, guard_marks.UV_KEY))
    guarding = {
        line for table in files if constraints for line in guard_marks.uv_lines(read_text(str(table.path)))
    }
    return Policy(
        formats=_formats(layers),
        prereleases=_prereleases(layers),
        cutoffs=_cutoffs(layers, cutoffs),
        constraint_files=guard_file.others(words("UV_CONSTRAINT")),
        override_files=tuple(words("UV_OVERRIDE")),
        exclude_files=tuple(words("UV_EXCLUDE")),
        build_constraint_files=tuple(words("UV_BUILD_CONSTRAINT")),
        build_constraints=tuple(_stated(files, "build-constraint-dependencies")),
        constraints=tuple(stated for stated in constraints if stated.line not in guarding),
        guard=tuple(stated for stated in constraints if stated.line in guarding),
        overrides=tuple(_stated(files, "override-dependencies")),
        excludes=tuple(_stated(files, "exclude-dependencies")),
        rewrites=tuple(_rewrites(layers, files)),
        builds=_builds(layers),
        lowest=None if layers.text("resolution") == "highest" else layers.text("resolution"),
    )


def _entries(files: Sequence[Table], key: str) -> Iterator[tuple[Table, Any]]:
    for table in files:
        for entry in table.items(key, object):
            if not isinstance(entry, str) and misfit(entry, _TABLES.get(key, str)) is not None:
                raise table.invalid(key)
            yield table, entry


def _stated(files: Sequence[Table], key: str) -> Iterator[Stated]:
    for table, entry in _entries(files, key):
        if line := entry if isinstance(entry, str) else entry.get("requirement"):
            yield Stated(f"{key} in {table.path}", line)


def _rewrites(layers: Layers, files: Sequence[Table]) -> Iterator[Rewrite]:
    """Stated metadata comes first, since the overrides apply to that too."""
    for table, entry in _entries(layers.tables, "dependency-metadata"):
        if isinstance(entry, str):
            raise table.invalid("dependency-metadata")
        yield Rewrite(normalize(entry["name"]), entry.get("version"), entry.get("requires-dist", ()), None)
    for key in ("override-dependencies", "exclude-dependencies"):
        for scoped in (entry for _, entry in _entries(files, key) if isinstance(entry, dict)):
            package, lines = scoped["package"], scoped["dependencies"]
            added = lines if key == "override-dependencies" else ()
            yield Rewrite(
                normalize(package["name"]), package.get("version"), added, [*map(required_name, lines)]
            )


def _builds(layers: Layers) -> dict[str, BuildSettings]:
    found: dict[str, BuildSettings] = {}
    for table in reversed(layers.tables):
        configs, variables = table.table("config-settings-package"), table.table("extra-build-variables")
        stated = [(ALL, table.table("config-settings").values, dict[str, Any]())]
        stated += [(normalize(name), configs.table(name).values, {}) for name in configs.values]
        stated += [(normalize(name), {}, variables.table(name).values) for name in variables.values]
        for name, config, own in stated:
            before = found.get(name, BuildSettings())
            texts = {key: str(value) for key, value in own.items()}
            found[name] = BuildSettings({**before.config, **config}, {**before.variables, **texts})
    return found


def _formats(layers: Layers) -> dict[str, Format]:
    """At the top level `no-binary` is true or false, and under `[pip]` it is a list."""
    rules: list[tuple[str, Format]] = []
    for key, kind in (("no-binary", Format.SDIST), ("no-build", Format.WHEEL)):
        names = [
            *words(variable_for(f"{key}-package")),
            *(text for _, text in layers.texts(f"{key}-package")),
        ]
        if layers.is_on(key):
            names.insert(0, ALL)
        for table in layers.tables:
            if not isinstance(table.values.get(kind.value), bool):
                names += table.items(kind.value, str)
        rules += [(name, kind) for name in assign({}, " ".join(sorted(names, key=ALL.__ne__)), kind)]
    return dict(rules)


def _prereleases(layers: Layers) -> dict[str, Prereleases]:
    stated = {**_by_package(layers, "prerelease-package"), ALL: layers.text("prerelease") or "if-necessary"}
    return {
        name: choice(Prereleases, "prerelease", mode.removesuffix("-or-explicit"))
        for name, mode in stated.items()
    }


def _cutoffs(layers: Layers, by_index: Mapping[str, str]) -> dict[str, float | None]:
    stated = {**_by_package(layers, "exclude-newer-package"), **by_index}
    stated[ALL] = layers.text("exclude-newer") or "false"
    found: dict[str, float | None] = dict.fromkeys(stated)
    for key, text in stated.items():
        if text.lower() != "false":
            found[key] = dates.cutoff(text, "uv's setting exclude-newer", includes_day=True)
    return found


def _by_package(layers: Layers, key: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for table in reversed(layers.tables):
        found |= {normalize(name): str(value) for name, value in table.table(key).values.items()}
    return found
