"""A project's components, as `[tool.abi-pin]` declares them and as its wheel carries them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError, require_format
from ..files import read_bytes
from ..frameworks.abi import ABI, make_label
from .manifest import is_inside, parse_json

FORMAT = 1
SHIPPED = "_abi_pin/project.json"
"""Inside the installed package. The native sources lie beside it, in `SHIPPED_SOURCES`."""
SHIPPED_SOURCES = "_abi_pin/sources"
PEP517 = "pep517"
C_SUFFIXES = (".c",)
CXX_SUFFIXES = (".cc", ".cpp", ".cxx")
AUTO = "auto"
_OF_THE_SOURCES = (
    *("sources", "stable_sources", "include_dirs", "files"),
    *("defines", "compile_args", "link_args", "variables"),
)


class Component(NamedTuple):
    """One native library. Paths are relative to the project's root, and globs are expanded."""

    name: str
    sources_sha256: str
    """Covers its files, its options, and those of the components that it links."""
    framework: str | None = None
    extra: str | None = None
    sources: Sequence[str] = ()
    include_dirs: Sequence[str] = ()
    files: Sequence[str] = ()
    """All that a build may read: sources and headers."""
    links: Sequence[str] = ()
    defines: Sequence[str] = ()
    compile_args: Sequence[str] = ()
    link_args: Sequence[str] = ()
    accelerator: str = "cpu"
    """`cpu`, `cuda`, or `AUTO`: CUDA wherever the framework has it."""
    default: bool = True
    matrix: Sequence[Sequence[str]] = ()
    conda_matrix: Sequence[Sequence[str]] | None = None
    """None where it follows `matrix`."""
    smoke_test: str | None = None
    stable_since: str | None = None
    stable_sources: Sequence[str] = ()
    builder: str | None = None
    """`PEP517` where the project's own backend builds it. Such a variant holds the whole package."""
    variables: Sequence[Sequence[str]] = ()
    """The name and value of each environment variable for that backend."""
    cuda_archs: Sequence[str] = ()
    entry_settings: Mapping[str, Mapping[str, Any]] = {}
    """The fields that one entry of a matrix replaces, by a key such as `matrix.0`."""
    entry_variables: Sequence[Sequence[str]] = ()
    """Those of `variables` that an entry has set. `sources_sha256` does not cover them."""

    def for_entry(self, key: str) -> Component:
        """As one entry of a matrix builds it."""
        settings = self.entry_settings.get(key, {})
        variables = {pair[0]: pair[1] for pair in (*self.variables, *settings.get("variables", ()))}
        component = self._replace(
            cuda_archs=settings.get("cuda_archs", self.cuda_archs),
            variables=sorted(variables.items()),
            entry_variables=settings.get("variables", ()),
        )
        return component.needing(settings["accelerator"]) if "accelerator" in settings else component

    def needing(self, accelerator: str) -> Component:
        """With this accelerator in place of its own. For `cpu`, its `.cu` files are left out."""
        if accelerator != "cpu":
            return self._replace(accelerator=accelerator)
        return self._replace(
            accelerator=accelerator,
            sources=[path for path in self.sources if not path.endswith(".cu")],
            stable_sources=[path for path in self.stable_sources if not path.endswith(".cu")],
        )

    def runtime_on(self, abi: ABI | None) -> str:
        """The accelerator that its variant for `abi` would need."""
        if abi is None or self.accelerator == "cpu":
            return "cpu"
        if self.accelerator == AUTO and not abi.runtime.startswith("cuda"):
            return "cpu"
        return abi.runtime

    def label_on(self, abi: ABI | None) -> str:
        if abi is None:
            return make_label(None, "", None, "cpu")
        return make_label(abi.name, abi.series, abi.cxx11_abi, self.runtime_on(abi))


class Project(NamedTuple):
    name: str
    version: str
    package: str
    components: dict[str, Component]
    """Each comes after those that it links."""
    root: str
    """The folder that the components' paths start from."""
    package_dir: str
    """The folder of the Python package."""
    pythons: Sequence[str] = ()
    """The versions to build with. Like the next two, it matters only to a release, and is not shipped."""
    conda_requires: Sequence[str] | None = None
    conda_build_number: int = 0
    ships_sources: bool = True
    ignored: frozenset[str] = frozenset()
    """What git ignores, and so never ships: paths from `root`, with a slash after a folder's."""

    @property
    def is_installed(self) -> bool:
        """Whether it was read from a built package, and not from a table that the user can change."""
        return self.root == os.path.join(self.package_dir, SHIPPED_SOURCES)

    @property
    def can_be_built(self) -> bool:
        return self.ships_sources or not self.is_installed

    @property
    def whole(self) -> Component | None:
        """The one component of a project that its own backend builds."""
        return next(
            (component for component in self.components.values() if component.builder == PEP517), None
        )

    def component(self, name: str) -> Component:
        if name not in self.components:
            raise InputError(f"{self.name} has no component {name!r}; it has {', '.join(self.components)}")
        return self.components[name]

    def with_links(self, names: Iterable[str]) -> list[Component]:
        """These components and all that they link, in an order in which they can be built and loaded."""
        wanted = {self.component(name).name for name in names}
        for component in reversed(self.components.values()):
            if component.name in wanted:
                wanted.update(component.links)
        return [component for component in self.components.values() if component.name in wanted]

    def wanted(self, named: Iterable[str] = ()) -> list[Component]:
        """These components, and the default ones. Naming any leaves out the others that have an extra."""
        names = {self.component(name).name for name in named}
        usual = [
            component
            for component in self.components.values()
            if component.default and not (names and component.extra)
        ]
        return [
            component
            for component in self.components.values()
            if component.name in names or component in usual
        ]

    @property
    def extras(self) -> list[str]:
        return list(
            dict.fromkeys(component.extra for component in self.components.values() if component.extra)
        )

    @property
    def loader_name(self) -> str:
        """Where its wheel carries the loader: beside the package, so that no checkout hides it."""
        return f"_{self.package}_abi_pin"

    def library_name(self, component: Component) -> str:
        return f"lib{self.package}_{component.name}.so"

    def shipped(self) -> bytes:
        components = [_described(component, self.ships_sources) for component in self.components.values()]
        data: dict[str, Any] = {"name": self.name, "version": self.version, "package": self.package}
        data["components"] = components
        if not self.ships_sources:
            data["ships_sources"] = False
        return (json.dumps({"format": FORMAT, **data}, indent=1) + "\n").encode()

    @classmethod
    def parse(cls, content: bytes, where: str, package_dir: str) -> Project:
        data = parse_json(content, where)
        if not isinstance(data, dict):
            raise InputError(f"{where} does not describe a project")
        require_format(data.get("format"), FORMAT, where)
        try:
            components = [
                Component(**{field: stored[field] for field in Component._fields if field in stored})
                for stored in data["components"]
            ]
            by_name = {component.name: component for component in components}
            safe = data["package"].isidentifier() and all(
                "/" not in component.name and all(map(is_inside, component.files)) for component in components
            )
            if not safe:
                raise InputError(f"{where} names a file outside its package")
            root = os.path.join(package_dir, SHIPPED_SOURCES)
            project = cls(
                str(data["name"]), str(data["version"]), data["package"], by_name, root, package_dir
            )
            return project._replace(ships_sources=data.get("ships_sources") is not False)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{where} does not describe a project: {error!r}") from error

    @classmethod
    def of_package(cls, package_dir: str) -> Project | None:
        """The project that an installed package ships."""
        path = os.path.join(package_dir, SHIPPED)
        try:
            return cls.parse(read_bytes(path), path, package_dir)
        except FileNotFoundError:
            return None


def _described(component: Component, with_sources: bool) -> dict[str, Any]:
    """Settings for one entry matter only to a release."""
    described = component._asdict()
    if not with_sources:
        described |= dict.fromkeys(_OF_THE_SOURCES, ())
    del described["entry_settings"], described["entry_variables"]
    if not component.cuda_archs:
        del described["cuda_archs"]
    return described
