"""Finding the C and C++ compilers."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Collection
from typing import NamedTuple

from .. import processes
from ..environment import Environment
from ..errors import ExternalError, InputError

_FLAGS = ("CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS")


class NoCompilerError(ExternalError):
    """No working compiler was found. `fix` installs one."""


class Toolchain(NamedTuple):
    cc: tuple[str, ...]
    cxx: tuple[str, ...]
    version: str
    """What the compiler calls itself."""
    cflags: tuple[str, ...] = ()
    cxxflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()

    @classmethod
    def find(cls, environment: Environment, *, needs_cxx: bool = True) -> Toolchain:
        """`CC` and `CXX`, else a conda environment's own compilers, else those on `PATH`."""
        cxx = _compiler("C++", "CXX", ("c++", "g++", "clang++"), environment) if needs_cxx else ()
        cc = _compiler("C", "CC", ("cc", "gcc", "clang"), environment)
        finished = processes.run([*(cxx or cc), "--version"])
        if finished.status != 0:
            problem = f"the compiler {shlex.join(cxx or cc)} does not work: it {finished.ending}"
            raise NoCompilerError(problem, _install_command(environment))
        found = cls(cc, cxx, finished.output.partition("\n")[0].strip())
        return found.with_flags(environment, _FLAGS)

    def with_flags(self, environment: Environment, names: Collection[str]) -> Toolchain:
        """Return it with the flags that these of the environment's variables hold, after its own."""
        stated = {name: _words(name, environment) if name in names else () for name in _FLAGS}
        return self._replace(
            cflags=self.cflags + stated["CPPFLAGS"] + stated["CFLAGS"],
            cxxflags=self.cxxflags + stated["CPPFLAGS"] + stated["CXXFLAGS"],
            ldflags=self.ldflags + stated["LDFLAGS"],
        )


def _compiler(
    language: str, variable: str, names: tuple[str, ...], environment: Environment
) -> tuple[str, ...]:
    if stated := _words(variable, environment):
        if found := shutil.which(stated[0]):
            return (os.path.abspath(found), *stated[1:])
        problem = f"there is no {language} compiler: {variable} names {stated[0]}, which is not a program"
        raise NoCompilerError(problem, f"unset {variable}")
    in_conda = os.path.join(
        environment.prefix, "bin", f"{environment.platform.architecture}-conda-linux-gnu-{names[0]}"
    )
    if found := next(filter(None, map(shutil.which, (in_conda, *names))), None):
        return (os.path.abspath(found),)
    raise NoCompilerError(f"no {language} compiler is installed", _install_command(environment))


def _words(variable: str, environment: Environment) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(environment.getenv(variable) or ""))
    except ValueError as error:
        raise InputError(f"{variable} cannot be split into arguments: {error}") from error


def _install_command(environment: Environment) -> str:
    from ..commands import Commands
    from ..system_packages import from_the_system

    if environment.is_conda:
        return Commands(environment).install("cxx-compiler", by_conda=True)
    return from_the_system(["g++"], ["gcc-c++"])
