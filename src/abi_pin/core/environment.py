"""A Python environment, read from its files. None of its packages is imported."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

from .errors import InputError
from .files import list_folder, read_text
from .platform import WINDOWS, this_platform


@cache
def normalize(name: str) -> str:
    """A distribution's name as PEP 503 compares it."""
    return "-".join(filter(None, name.lower().replace("_", "-").replace(".", "-").split("-")))


def name_in(requirement: str) -> str:
    """As it is written there, for pip or for conda. Parsing all of a requirement takes far longer."""
    import re

    return re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0]


def header_values(metadata: str, field: str) -> list[str]:
    """The values of a one-line field of core metadata, such as `Requires-Dist`."""
    head = metadata.replace("\r\n", "\n").partition("\n\n")[0]
    pairs = (line.partition(":") for line in head.split("\n"))
    return [value.strip() for key, _, value in pairs if key.lower() == field.lower()]


class Distribution:
    """An installed distribution: the folder `info`, inside the folder `site`."""

    def __init__(self, site: str, entry: str) -> None:
        self.site = site
        self.info = os.path.join(site, entry)
        stem = os.path.basename(site) if entry == "EGG-INFO" else entry
        name, _, rest = stem.rpartition(".")[0].partition("-")
        self.name = normalize(name)
        self.version = rest.partition("-py")[0] or next(iter(self.headers("Version")), "0")

    def read(self, name: str) -> str:
        return read_text(os.path.join(self.info, name))

    @cached_property
    def metadata(self) -> str:
        stated = self.read("METADATA")
        if not stated:  # An egg may list its requirements apart. Those before the first section always hold.
            stated = self.read("PKG-INFO") or read_text(self.info)
            lines = (
                []
                if "Requires-Dist:" in stated
                else f"\n{self.read('requires.txt')}".partition("\n[")[0].split("\n")
            )
            stated = "".join(f"Requires-Dist: {line}\n" for line in lines if line.strip()) + stated
        return stated

    def headers(self, field: str) -> list[str]:
        return header_values(self.metadata, field)

    @property
    def installer(self) -> str:
        return self.read("INSTALLER").strip()

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """https://packaging.python.org/en/latest/specifications/direct-url/"""
        import json

        try:
            stated = json.loads(self.read("direct_url.json"))
        except ValueError:
            return {}
        return stated if isinstance(stated, dict) and isinstance(stated.get("url"), str) else {}

    @property
    def origin(self) -> str:
        """The address that it was installed from. Empty if an index or a folder of wheels supplied it."""
        return str(self.direct_url.get("url", ""))

    @cached_property
    def files(self) -> list[str]:
        """The paths in its RECORD, relative to `site`."""
        return [row[0] for row in self.record()]

    def record(self) -> list[list[str]]:
        """Each row has a path, and may have a hash and a size."""
        import csv

        text = self.read("RECORD")
        if "\\" in text and os.path.basename(os.path.dirname(self.site)) == "Lib":  # Some wheels for Windows
            text = "\n".join(dict.fromkeys(text.replace("\\", "/").splitlines()))
        try:
            return [row for row in csv.reader(io.StringIO(text, newline="")) if row]
        except csv.Error as error:
            raise InputError(f"{self.info}/RECORD is damaged: {error}") from error


class Environment:
    """A virtual, conda or system environment of any Python 3."""

    def __init__(self, prefix: str, python: str, python_version: str, site: str, path: list[str]) -> None:
        self.prefix = prefix
        self.python = python
        self.site = site  # Where installers put packages.
        series = ".".join(python_version.split(".")[:2])
        is_free_threaded = f"python{series}t" in site
        self.platform = this_platform()._replace(python=python_version, is_free_threaded=is_free_threaded)
        if python.lower().endswith(".exe"):  # Its files can be read from any system.
            self.platform = self.platform._replace(architecture=WINDOWS, glibc=None)
        self.variables: Mapping[str, str] = {}  # For its probes, builds and tests, on top of this process's.
        # For a platform that is not `python`'s own, what starts the model of a process in its place.
        self.start_elsewhere: Callable[[Any], None] | None = None
        self.is_imagined = False  # It is not on the disk, so nothing can be installed in it.
        self.options: tuple[str, ...] = ()  # Those that described it, for a command that is to mean the same.
        self.places: tuple[tuple[str, ...], ...] = ()  # The options that said where packages come from.
        self.path = path  # Where imports look for them, in order.

    @classmethod
    def current(cls) -> Environment:
        """This very process, with the import path that it has now."""
        version = "{}.{}.{}".format(*sys.version_info)
        path = [os.path.abspath(entry) for entry in sys.path]
        sites = (
            p
            for p in path
            if p.startswith(sys.prefix + "/") and p.endswith(("site-packages", "dist-packages"))
        )
        return cls(sys.prefix, sys.executable, version, next(sites, sys.prefix), path)

    @classmethod
    def locate(cls, given: str | os.PathLike[str]) -> Environment:
        """The environment of an interpreter or a prefix."""
        from .site_layout import read_layout

        return cls(*read_layout(os.fspath(given)))

    def reread(self) -> Environment:
        """The same environment, as it is after an installer has run."""
        again = Environment.locate(self.python).using(self.variables)
        again.platform, again.options, again.places = self.platform, self.options, self.places
        return again

    def using(self, variables: Mapping[str, str]) -> Environment:
        self.variables = variables
        return self

    def getenv(self, name: str) -> str | None:
        return self.variables.get(name) or os.environ.get(name)

    @property
    def is_conda(self) -> bool:
        return bool(self.conda_packages) or os.path.isdir(os.path.join(self.prefix, "conda-meta"))

    @property
    def is_elsewhere(self) -> bool:
        """Whether it is only described, so that nothing can run in it."""
        return self.start_elsewhere is not None

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Each installed distribution by its normalised name; the first on the path wins."""
        found: dict[str, Distribution] = {}
        for site in self.path:
            for distribution in distributions_in(site):
                found.setdefault(distribution.name, distribution)
        return found

    @cached_property
    def conda_packages(self) -> dict[str, tuple[str, str]]:
        """The version and build string of each conda package, by name."""
        names = list_folder(os.path.join(self.prefix, "conda-meta"))
        stems = (name.removesuffix(".json").rsplit("-", 2) for name in names if name.endswith(".json"))
        return {stem[0]: (stem[1], stem[2]) for stem in stems if len(stem) == 3}

    def may_change(self, site: str) -> bool:
        """pip leaves alone what is outside a virtual environment."""
        is_virtual = os.path.exists(os.path.join(self.prefix, "pyvenv.cfg"))
        return not is_virtual or site.startswith(self.prefix + os.sep)

    def find_package(self, name: str) -> str | None:
        """The folder that `import name` would use."""
        folders = (os.path.join(site, name) for site in self.path)
        return next(
            (folder for folder in folders if os.path.isfile(os.path.join(folder, "__init__.py"))), None
        )


def distributions_in(site: str, prefix: str | tuple[str, ...] = "") -> list[Distribution]:
    """The distributions in one folder whose names begin with `prefix`."""
    return [
        Distribution(site, entry)
        for entry in list_folder(site)
        if (entry.endswith((".dist-info", ".egg-info")) or (entry == "EGG-INFO" and site.endswith(".egg")))
        and entry.lower().startswith(prefix)
        and entry[0] != "~"
    ]
