"""Whose code raised an exception, and whose release it does not agree with."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from abi_pin.binaries.python_code import PythonCode
from abi_pin.core import frameworks
from abi_pin.core.environment import Distribution, Environment, normalize
from abi_pin.core.problems import Kind
from abi_pin.examine import requirements
from abi_pin.examine.judge.framework_names import absent_names
from abi_pin.formats.data_files import data_file
from abi_pin.formats.opening import unlisted_files
from abi_pin.formats.package_kinds import JAXLIB, NUMPY
from abi_pin.formats.requirements import required_name
from abi_pin.model.skew import Party, Skew, Statement
from abi_pin.model.world import World

LACKS = (
    r"cannot import name '(?P<name>\w+)\b'(?: from (?:partially initialized module )?'(?P<module>\w[\w.]*))?",
    r"module '(?P<module>\w[\w.]*)' has no attribute '(?P<name>\w+)",
    r"No module named '(?P<module>\w[\w.]*)",
    r"got an unexpected keyword argument '(?P<name>\w+)",
    r"(?<![\w.])'(?P<type>\w[\w.]*)' object has no attribute '(?P<name>\w+)",
    r"type object '(?P<type>\w[\w.]*)' has no attribute '(?P<name>\w+)",
)
"""Python's own words for a name that is lacking."""
TOP_LEVEL = "<module>"
_HOOKS = ("__getattr__", "__getattribute__")


class Frame(NamedTuple):
    file: str
    function: str


class Raised(NamedTuple):
    """The exception at the root of a failure, as a child process reports it or a traceback shows it."""

    frames: Sequence[Frame] = ()
    module: str = ""
    """The one that lacks `name`, or with no name the one that is absent."""
    name: str = ""
    used: Sequence[str] = ()
    """The modules that define the things on the line that failed."""
    error: str = ""
    message: str = ""

    @property
    def callers(self) -> list[Frame]:
        """A module that loads its names lazily raises on behalf of whoever asked."""
        frames = list(self.frames)
        while frames and frames[-1].function in _HOOKS:
            frames.pop()
        return frames


def skew_of(raised: Raised, statement: Statement, world: World) -> Skew:
    environment = world.environment
    frames = [(_of_file(frame.file, environment), frame.function) for frame in raised.callers]
    importer = frames[-1][0] if frames else Party()
    if not importer.name and not raised.module:  # The standard library raised, for whoever called it.
        importer = next((party for party, _ in reversed(frames) if party.name), importer)
    skew = Skew(statement, importer, error=raised.error)
    if importer.name in world.members and not world.conda_name(importer.name):
        skew = skew._replace(unmet=tuple(requirements.unmet_by(world.members[importer.name], world)))
    for module in filter(None, (raised.module, *raised.used)):
        provider = _of_module(module, environment) or _of_absent(module, raised, importer, world)
        if provider and provider.name != importer.name:
            tells = raised.name or module == raised.module
            return skew._replace(
                provider=provider if tells else provider._replace(module=""), name=raised.name
            )
        if module == raised.module and (provider is None or not raised.name):
            return skew
    for (caller, _), (party, function) in reversed(list(pairwise(frames))):
        if function == TOP_LEVEL or party.name not in ("", importer.name):
            break
        if caller.name not in ("", importer.name):  # It called the package that raised.
            return skew._replace(importer=caller, provider=importer._replace(module=""), unmet=())
    return skew._replace(provider=next(_named_in(raised.message, importer, world), Party()))


def hidden_skew(raised: Raised, statement: Statement, world: World) -> Skew | None:
    """The machine has stopped an import half-way. Return one that the rest of it is seen to run into."""
    environment = world.environment
    parties = (_of_file(frame.file, environment) for frame in raised.frames if frame.function == TOP_LEVEL)
    for importer in {party.name: party._replace(module="") for party in parties if party.name}.values():
        member = world.members.get(importer.name)
        package = member.needs() if member and not frameworks.of_distribution(member.name) else None
        if package is None:
            continue
        imports = PythonCode.of(package, environment).imports
        for top, names in groupby(imports, lambda name: name.split(".")[0]):
            inside = [name for name in names if name != top]
            for absent in absent_names(inside, os.path.join(environment.site, top)):
                module, _, name = absent.rpartition(".")
                provider = _of_module(module, environment)
                if provider and provider.name != importer.name:
                    return Skew(statement, importer, provider, name)
    return None


def has(files: Collection[str], read: Callable[[str], bytes], module: str, name: str) -> bool:
    """Whether a release with these files has the module, and that says the name or has it as a part."""
    stem = module.replace(".", "/")
    inside = f"{stem}/{name}" if name else stem
    if any(path.startswith((f"{inside}.", f"{inside}/")) for path in files):
        return True
    sources = (f"{stem}{rest}" for rest in (".py", ".pyi", "/__init__.py", "/__init__.pyi"))
    word = re.compile(rb"(?m)^[^#\n]*?\b%b\b" % re.escape(name).encode())
    return bool(name) and any(word.search(read(path)) for path in sources if path in files)


def kind_of(provider: str) -> Kind:
    if frameworks.never_installed(provider) or provider == JAXLIB:
        return Kind.FRAMEWORK_VERSION
    return Kind.PYTHON_ABI if provider == NUMPY else Kind.DEPENDENCY_SKEW


def project_of(module: str) -> str:
    """Return the likeliest name on an index, for a top-level module."""
    return _known_projects().get(module, normalize(module))


def _known_projects() -> dict[str, str]:
    return data_file("abi_pin.examine", "module_names")


def module_at(path: str) -> str:
    """Return the installed one in this file. Another machine has the same path below its site-packages."""
    inside = re.search(
        r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?(.+?)(?:/__init__)?\.pyx?$", path.replace("\\", "/")
    )
    return inside[1].replace("/", ".") if inside else ""


def files_of(distribution: Distribution) -> list[str]:
    return distribution.files or unlisted_files(distribution, distribution.site)


def _of_file(path: str, environment: Environment) -> Party:
    module = module_at(path)
    return (_of_module(module, environment) if module else None) or Party()


def _of_module(module: str, environment: Environment) -> Party | None:
    """Several distributions may share a namespace, so the one with the most of its dotted name has it."""
    parts = module.split(".")
    near = [
        distribution
        for distribution in environment.distributions.values()
        if f"\n{parts[0]}" in "\n" + (distribution.read("RECORD") or distribution.read("top_level.txt"))
    ]
    for count in range(len(parts), 0, -1):
        stem = "/".join(parts[:count])
        for starts in ((f"{stem}/__init__.py", f"{stem}."), (f"{stem}/",)):
            for distribution in near:
                if any(path.startswith(starts) and "-info/" not in path for path in files_of(distribution)):
                    return Party(distribution.name, distribution.version, module)
    return None


def _of_absent(module: str, raised: Raised, importer: Party, world: World) -> Party | None:
    """A name on an index may be anybody's. So it is a provider's only if the importer or our data say so."""
    if raised.name or module != raised.module:
        return None
    name = project_of(module)
    stated = world.members[importer.name].requires if importer.name in world.members else ()
    if module in _known_projects() or name in map(required_name, stated):
        return Party(name, world.version_of(name) or "", module)
    return None


def _named_in(message: str, importer: Party, world: World) -> Iterator[Party]:
    """A package that checks another's version names it, and a version."""
    if importer.name in world.members and re.search(r"\d\.\d", message):
        words = set(map(normalize, re.findall(r"[A-Za-z][\w-]*", message)))
        for name in map(required_name, world.members[importer.name].requires):
            if name in words and name in world.members and name != importer.name:
                yield Party(name, world.members[name].version)
