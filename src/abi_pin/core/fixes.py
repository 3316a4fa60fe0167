"""A Fix: one command in the user's own tool, and the same as steps that `doctor --fix` can carry out."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

from . import frameworks, tools
from .elf import ElfError
from .environment import Distribution, Environment, name_in, normalize
from .files import list_folder
from .frameworks import ABI, Framework
from .log import without_credentials
from .problems import Word
from .wheel_pages import Page, pages_for


class Verb(Word):
    RESTORE = "restore"
    """Undo an install that was cut off."""
    DELETE = "delete"
    REMOVE = "remove"
    REINSTALL = "reinstall"
    """The very build that is there."""
    INSTALL = "install"
    """What metadata alone decides, such as a framework's own requirements."""
    UPDATE = "update"
    REPLACE = "replace"
    """With a release that the resolver finds to fit."""


class Step(NamedTuple):
    verb: Verb
    package: str
    wanted: str
    """A requirement, or conda's spec. For DELETE, a path. For REPLACE, any argument of `resolve`."""
    channel: str | None = None
    """Where conda has the package. None: it is pip's or uv's."""


class Fix(str):
    """A plain `str` is a Fix too: one that only the user can carry out, such as `export`."""

    steps: tuple[Step, ...]

    def __new__(cls, command: str, steps: Iterable[Step] = ()) -> Fix:
        fix = super().__new__(cls, command)
        fix.steps = tuple(steps)
        return fix


def command_line(words: Iterable[str]) -> str:
    """Return the command quoted for a shell, with no secret in it."""
    return shlex.join(map(_shown, words))


def with_places(words: Sequence[str], environment: Environment, *also: str) -> tuple[str, ...]:
    """Return the command with the user's places, without which it could install a stranger's package.

    It gets the options that pip and uv take, and those in `also`.
    """
    known = ("--index-url", "--extra-index-url", "--find-links", "--no-index", *also)
    given = set(pairwise(words)) | {(word,) for word in words}
    places = [place for place in environment.places if place[0] in known and place not in given]
    if any(place[0] == "--index-url" for place in places):  # Only one counts.
        words = ["--extra-index-url" if word == "--index-url" else word for word in words]
    return (*words, *(word for place in places for word in place))


def in_turn(*fixes: str | None) -> Fix | None:
    """One after the other. If one is None, or is for the user alone, so is the whole."""
    if not all(fixes):
        return None
    steps = [steps_of(each) for each in fixes]
    return Fix(
        " && ".join(filter(None, fixes)), (step for each in steps for step in each) if all(steps) else ()
    )


def steps_of(fix: str | None) -> tuple[Step, ...]:
    return fix.steps if isinstance(fix, Fix) else ()


def from_the_system(debian: Sequence[str], fedora: Sequence[str]) -> str:
    """The command that installs these, by their names in the one or the other family."""
    commands = [["dnf", "install", *fedora] if is_for_dnf() else ["apt-get", "install", *debian]]
    # A container's image has no lists of packages, and without them apt-get finds nothing.
    if not is_for_dnf() and not any("_Packages" in name for name in list_folder("/var/lib/apt/lists")):
        commands.insert(0, ["apt-get", "update"])
    return " && ".join(shlex.join(words if os.geteuid() == 0 else ["sudo", *words]) for words in commands)


def is_for_dnf() -> bool:
    """Whether dnf manages this system. Debian has a package of it too."""
    return os.path.exists("/usr/bin/dnf") and not os.path.exists("/etc/debian_version")


def for_abi_pin(*requirements: str) -> str:
    """The command that installs these where abi-pin itself runs."""
    return Fixes(Environment.current(), lambda _: None).pip("install", *requirements)


class Fixes:
    """Writes the commands for one environment. None changes a framework's version or origin, but `switch`."""

    def __init__(self, environment: Environment, abi_of: Callable[[str], ABI | None]) -> None:
        self._environment, self._abi_of = environment, abi_of

    def install(self, *requirements: str, by_conda: bool = False) -> Fix:
        """What requires no framework. Anything else must go through `resolve`."""
        steps = self._steps(Verb.INSTALL, requirements, by_conda)
        if by_conda:
            named = {step.package for step in steps}
            held = [spec for spec in self._conda_frameworks() if name_in(spec) not in named]
            return Fix(self.conda("install", *requirements, *held), steps)
        if self._project and not self._project.locked().keys() >= {step.package for step in steps}:
            return Fix(self.pin(*requirements), steps)
        return Fix(self.pip("install", *requirements), steps)

    def pin(self, *requirements: str) -> str:
        """These, for good: a uv project takes them among its dependencies."""
        if self._project:
            return self._in_project("add", *requirements)
        return self.pip("install", *requirements)

    def upgrade(self, requirement: str) -> str:
        """That package alone. uv's plain `--upgrade` would replace the framework too."""
        if self._project or self._is_for_uv:
            return self.pin("--upgrade-package", name_in(requirement), requirement)
        return self.pip("install", "--upgrade", requirement)

    def reinstall(self, name: str, version: str | None = None, *, by_conda: bool = False) -> str | None:
        """That very build, by default of the installed version. None where nothing can supply it."""
        if by_conda:
            spec = "=".join((name, *self._environment.conda_packages.get(name, ())))
            command = self.conda("install", "--force-reinstall", "--no-deps", spec)
            return Fix(command, [Step(Verb.REINSTALL, name, spec, self._channel(name))])
        if self._is_inherited(name):
            return None
        installed = self._environment.distributions.get(name)
        version = version or (installed.version if installed else None)
        wanted, page = f"{name}=={version}" if version else name, self._index_of(name, version or "")
        if installed and installed.version == version and installed.origin:
            source = _source_of(installed)
            if not installed.origin.endswith(".whl"):
                return self.rebuild(name) if source and not frameworks.of_distribution(name) else None
            if source:
                wanted, page = source, []
            elif not page:  # The file is gone, and only a repair checks that the index has the same project.
                return Fix(self.abi_pin("doctor", "--fix"), [Step(Verb.REINSTALL, name, wanted)])
        command = self.pip("install", "--force-reinstall", "--no-deps", wanted, *page)
        return Fix(command, [Step(Verb.REINSTALL, name, wanted)])

    def remove(self, name: str, *, by_conda: bool = False) -> Fix | None:
        steps = self._steps(Verb.REMOVE, [name], by_conda)
        if by_conda:
            return Fix(self.conda("remove", "--force", name), steps)
        if self._is_inherited(name):
            return None
        lists = self._project.lists_with(name) if self._project else []
        unlisting = [self._in_project("remove", "--no-sync", *options, name) for options in lists]
        return Fix(" && ".join([*unlisting, self.pip("uninstall", "-y", name)]), steps)

    def update(self, *names: str) -> Fix:
        """conda's `install` leaves a package that is there, and micromamba has no `--update-specs`."""
        return Fix(self.conda("update", *names), self._steps(Verb.UPDATE, names, by_conda=True))

    def delete(self, package: str, paths: Sequence[str]) -> Fix:
        return Fix(shlex.join(["rm", "-r", *paths]), (Step(Verb.DELETE, package, path) for path in paths))

    def restore(self) -> Fix:
        return Fix(self.abi_pin("restore"), [Step(Verb.RESTORE, "abi-pin", "")])

    def resolve(self, *requirements: str, by_conda: bool = False) -> Fix:
        """Only its binaries tell which release fits: abi-pin chooses, and the user's tool installs."""
        steps = self._steps(Verb.REPLACE, requirements, by_conda)
        places = ["--channel", self._channel()] if by_conda else []
        for step in steps:
            for page in [] if by_conda else self.pages(step.package)[:1]:
                places += [page.option, page.address]
        return Fix(self.abi_pin("resolve", *requirements, *places, "--install"), steps)

    def rebuild(self, name: str, *, by_conda: bool = False) -> str | None:
        """For a package that came from a file, a folder or a repository. It is built from its source again.

        With no source, an index may have another project of its name, and `doctor --fix` looks out for that.
        """
        installed = self._environment.distributions.get(name)
        if installed is None or not installed.origin:
            return None
        if not installed.origin.endswith(".whl") and (source := _source_of(installed)):
            return Fix(self.abi_pin("resolve", source, "--install"), [Step(Verb.REPLACE, name, source)])
        fix = self.resolve(name, by_conda=by_conda)
        return fix if self.pages(name) and not by_conda else Fix(self.abi_pin("doctor", "--fix"), fix.steps)

    def switch(self, framework: Framework, version: str, *others: str) -> str:
        """To another release of a framework, from where this one came. `version` is such as `==2.7.*`."""
        abi = self._abi_of(framework.name)
        if abi and abi.origin == "conda" and framework.is_imported:
            wanted = framework.conda_packages[0] + re.sub(r"^==(.+)\.\*$", r"=\1", version)
            return self.conda("install", wanted, *others)
        name = abi.distribution if abi and abi.origin == "pip" else framework.distributions[0]
        page = self._index_of(name, abi.version if abi else "")
        if self._project:
            return self._in_project(
                "add", f"{name}{version}", *others, *(["--index", page[1]] if page else [])
            )
        return self.pip("install", f"{name}{version}", *others, *page)

    def pages(self, name: str, version: str | None = None) -> list[Page]:
        """The pages that have builds of `name` for this torch. By default, of the installed version."""
        installed = self._environment.distributions
        torch = None
        with suppress(ElfError):
            torch = self._abi_of("torch")
        torch_version = torch.version if torch else installed["torch"].version if "torch" in installed else ""
        version = version or (installed[name].version if name in installed else None)
        pages = pages_for(name, version, torch_version, torch) if torch_version else []
        asks_indexes = ("--no-index",) not in self._environment.places
        return [page for page in pages if asks_indexes or page.option == "--find-links"]

    def abi_pin(self, *words: str) -> str:
        if words[0] in ("resolve", "doctor"):
            words = (
                *with_places(words, self._environment, "--skip-index", "--channel"),
                *self._environment.options,
            )
        elif words[0] == "check":
            words = (*with_places(words, self._environment, "--skip-index"), *self._environment.options)
        elif words[:2] == ("db", "add"):
            words = with_places(words, self._environment, "--skip-index")
        if self._environment.is_imagined:
            words = tuple(word for word in words if word != "--install")
        if not self._is_active:
            words += ("--python", self._environment.prefix)
        return command_line(["abi-pin", *words])

    def pip(self, *words: str) -> str:
        """A command of pip's, or the same of uv's."""
        environment = self._environment
        if words[0] == "install":
            words = with_places(words, self._environment)
        if self._is_for_uv:
            words = tuple(word for word in words if word != "-y")
            return command_line(["uv", "pip", *words, "--python", environment.python])
        program = ["pip"] if self._is_on_path else [environment.python, "-m", "pip"]
        return command_line([*program, *words])

    def python(self, *words: str) -> str:
        return shlex.join(["python" if self._is_on_path else self._environment.python, *words])

    def conda(self, verb: str, *words: str, prefix: str | None = None) -> str:
        program = tools.find_conda(self._environment) or "conda"
        if shutil.which(os.path.basename(program)) == program:
            program = os.path.basename(program)
        channel = [] if verb == "remove" else ["-c", self._channel(*map(name_in, words))]
        return shlex.join([program, verb, "-p", prefix or self._environment.prefix, *channel, *words])

    def _is_inherited(self, name: str) -> bool:
        """It belongs to the Python that a virtual environment was made from, which no Fix may change."""
        installed = self._environment.distributions.get(name)
        return installed is not None and not self._environment.may_change(installed.site)

    def _steps(self, verb: Verb, wanted: Sequence[str], by_conda: bool) -> list[Step]:
        if by_conda:
            return [Step(verb, name_in(each), each, self._channel(name_in(each))) for each in wanted]
        return [Step(verb, normalize(name_in(each)), each) for each in wanted]

    def _channel(self, *names: str) -> str:
        """That of the first of these that is installed, else the framework's, Python's or any package's."""
        order = [*names, *map(name_in, self._conda_frameworks()), "python", *self._environment.conda_packages]
        channel = next(tools.channels_of(order, self._environment), "conda-forge")
        if channel.endswith("/conda-forge") and not channel.startswith("file:"):
            return "conda-forge"
        if channel.endswith("pkgs/main"):
            return "defaults"
        return re.sub(r"(?<=://)[^/]+@|/t/[^/]+(?=/)", "", channel)  # The tool has its own credentials.

    def _conda_frameworks(self) -> list[str]:
        installed = self._environment.conda_packages
        names = (each.conda_packages[0] for each in frameworks.every() if each.is_never_installed)
        return ["=".join((name, *installed[name])) for name in names if name in installed]

    def _index_of(self, name: str, version: str) -> list[str]:
        """A build with a label such as `+cpu` is on no other index."""
        pages = pages_for(name, None, version, None)
        return ["--index-url", pages[0].address] if pages else []

    @property
    def _is_for_uv(self) -> bool:
        environment = self._environment
        if not tools.is_for_uv(environment):
            return False
        return bool(tools.find_uv(environment)) or not environment.find_package("pip")

    @cached_property
    def _project(self) -> tools.UvProject | None:
        return tools.UvProject.of(self._environment)

    def _in_project(self, *words: str) -> str:
        if words[0] == "add":
            words = with_places(words, self._environment)
        if self._project and os.path.realpath(self._project.folder) != os.path.realpath(os.curdir):
            words += ("--project", self._project.folder)
        return command_line(["uv", *words])

    @property
    def _is_active(self) -> bool:
        if self._environment.is_imagined:
            return True
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
        return os.path.realpath(active) == os.path.realpath(self._environment.prefix)

    @property
    def _is_on_path(self) -> bool:
        """Whether a bare `pip` or `python` is this environment's, which running its Python does not show."""
        if self._environment.is_imagined or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
            return self._is_active
        found = os.path.dirname(shutil.which("pip") or os.sep)
        return os.path.realpath(found) == os.path.realpath(os.path.join(self._environment.prefix, "bin"))


def _source_of(distribution: Distribution) -> str | None:
    """The repository, folder or file that it was installed from, if that is still to be had."""
    stated, url = distribution.direct_url, distribution.origin
    if isinstance(vcs := stated.get("vcs_info"), dict):
        commit = f"@{vcs['commit_id']}" if vcs.get("commit_id") else ""
        folder = f"#subdirectory={stated['subdirectory']}" if stated.get("subdirectory") else ""
        return f"git+{url}{commit}{folder}" if vcs.get("vcs") == "git" else None
    if url.startswith("file:///"):
        path = unquote(url.removeprefix("file://"))
        return path if os.path.exists(path) else None
    return url if url.startswith(("https://", "http://")) else None


def _shown(source: str) -> str:
    """ssh's user, such as `git`, is no secret, and the address needs it."""
    return source if re.match(r"git\+ssh://\w+@[^@]+(@\w+)?(#.*)?$", source) else without_credentials(source)
