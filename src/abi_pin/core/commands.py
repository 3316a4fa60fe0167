"""The few commands that a failed import may print, for the tool that manages an environment."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from itertools import pairwise

from . import frameworks, tools
from .environment import Environment, name_in
from .frameworks import ABI
from .log import without_credentials
from .platform import of_windows
from .wheel_pages import index_of_label


def command_line(words: Iterable[str]) -> str:
    """Return the command quoted for a shell, with no secret in it."""
    shown = list(map(_shown, words))
    is_for_windows = os.name == "nt" or any(word.endswith(".exe") for word in shown)
    return str(of_windows("quoting").command_line(shown)) if is_for_windows else shlex.join(shown)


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


def for_abi_pin(*requirements: str) -> str:
    """Return the command that installs these where abi-pin itself runs."""
    return Commands(Environment.current()).pip("install", *requirements)


class Commands:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment

    def install(self, *requirements: str, by_conda: bool = False) -> str:
        if not by_conda:
            return self.pip("install", *requirements)
        installed, named = self.environment.conda_packages, set(map(name_in, requirements))
        held = [name for name in tools.conda_frameworks(self.environment) if name not in named]
        return self.conda("install", *requirements, *("=".join((name, *installed[name])) for name in held))

    def pin(self, *requirements: str) -> str:
        return self.pip("install", *requirements)

    def upgrade(self, requirement: str) -> str:
        """That package alone. uv's plain `--upgrade` would replace the framework too."""
        if self._is_for_uv:
            return self.pin("--upgrade-package", name_in(requirement), requirement)
        return self.pip("install", "--upgrade", requirement)

    def switch(self, abi: ABI, version: str, *others: str) -> str:
        """To another release of a framework, from where this one came. `version` is such as `==2.7.*`."""
        framework = frameworks.get(abi.name)
        if abi.origin == "conda" and framework.is_imported:
            wanted = framework.conda_packages[0] + re.sub(r"^==(.+)\.\*$", r"=\1", version)
            return self.conda("install", wanted, *others)
        name = framework.distribution_of(abi)
        return self.pin(f"{name}{version}", *others, *index_of_label(name, abi.version))

    def abi_pin(self, *words: str) -> str:
        environment = self.environment
        if words[0] == "resolve" and self.is_for_a_record:
            words = (*with_places(words, environment, "--skip-index", "--against"), *environment.options)
            words = tuple(word for word in words if word != "--install")
        elif words[0] in ("resolve", "doctor"):
            words = (*with_places(words, environment, "--skip-index", "--channel"), *environment.options)
        elif words[0] in ("check", "upgrade"):
            words = (*with_places(words, environment, "--skip-index"), *environment.options)
        elif words[:2] == ("db", "add"):
            words = with_places(words, environment, "--skip-index")
        if environment.is_imagined or environment.platform.is_windows:
            words = tuple(word for word in words if word not in ("--install", "--yes", "--fix"))
        if not (environment.is_imagined or self._lies_in(tools.active_prefix())):
            words += ("--python", environment.prefix)
        return command_line(["abi-pin", *words])

    def pip(self, *words: str) -> str:
        """A command of pip's, or the same of uv's."""
        environment = self.environment
        if words[0] == "install":
            words = with_places(words, environment)
        if self._is_for_uv:
            words = tuple(word for word in words if word != "-y")
            python = () if environment.is_elsewhere else ("--python", environment.python)
            return command_line(["uv", "pip", *words, *python])
        program = ["pip"] if self._is_on_path else [environment.python, "-m", "pip"]
        return command_line([*program, *words])

    def python(self, *words: str) -> str:
        return command_line(["python" if self._is_on_path else self.environment.python, *words])

    def conda(self, verb: str, *words: str, prefix: str | None = None) -> str:
        environment = self.environment
        program = tools.find_conda(environment) or "conda"
        if shutil.which(os.path.basename(program)) == program:
            program = os.path.basename(program)
        channel = [] if verb == "remove" else ["-c", tools.channel_for(map(name_in, words), environment)]
        return command_line([program, verb, "-p", prefix or environment.prefix, *channel, *words])

    @property
    def is_for_a_record(self) -> bool:
        """Whether the user is only asking about a recorded build, for which nothing is installed."""
        return any(place[0] == "--against" for place in self.environment.places)

    @property
    def _is_for_uv(self) -> bool:
        environment = self.environment
        if not tools.is_for_uv(environment):
            return False
        return bool(tools.find_uv(environment)) or not environment.find_package("pip")

    @property
    def _is_on_path(self) -> bool:
        """Whether a bare `pip` or `python` is this environment's, which running its Python does not show."""
        if self.environment.platform.is_windows:  # A bare `pip` is often another Python's there.
            return self.environment.is_imagined
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        found = os.path.dirname(os.path.realpath(os.path.dirname(shutil.which("pip") or os.sep)))
        return self.environment.is_imagined or self._lies_in(active or found)

    def _lies_in(self, prefix: str | None) -> bool:
        return prefix is not None and os.path.realpath(prefix) == os.path.realpath(self.environment.prefix)


def _shown(source: str) -> str:
    """ssh's user, such as `git`, is no secret, and the address needs it."""
    return source if re.match(r"git\+ssh://\w+@[^@]+(@\w+)?(#.*)?$", source) else without_credentials(source)
