"""Code that failed since two releases disagree. A Python name that one lacks is a missing symbol too."""

from __future__ import annotations

from typing import NamedTuple

from abi_pin.core import frameworks


class Statement(NamedTuple):
    """Python that is to run."""

    code: str
    title: str
    folder: str = ""
    """Where the user's own line is run. An import is run in an empty folder."""


class Party(NamedTuple):
    """An installed release, or with no name the user's own code or nobody."""

    name: str = ""
    version: str = ""
    module: str = ""
    """The importer's that asks, or the provider's that is asked."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


class Skew(NamedTuple):
    statement: Statement
    importer: Party = Party()
    provider: Party = Party()
    name: str = ""
    """What the provider's module lacks. With a module and no name, that module is what is lacking."""
    unmet: tuple[str, ...] = ()
    """The importer's requirements that do not hold."""
    error: str = ""
    """The built-in class of the exception."""

    @property
    def word(self) -> str:
        """What the importer's code would have to say, to ask for it."""
        return self.name or self.provider.module.rpartition(".")[2]

    @property
    def key(self) -> tuple[str, str, str]:
        """What is the same wherever this fault shows, and in whichever releases."""
        return self.importer.name, self.provider.name, self.word

    @property
    def is_between_packages(self) -> bool:
        """Whether the provider is installed and is no framework, so that another framework is no cure."""
        name, version, _ = self.provider
        return bool(version and self.sentence) and not frameworks.of_distribution(name)

    @property
    def sentence(self) -> str:
        importer, lacking = str(self.importer) or "The code", f"{self.provider.module}.{self.name}".strip(".")
        if self.unmet:
            return f"{importer} requires {', '.join(self.unmet)}"
        if self.error == "TypeError" and self.name and self.provider.version:
            return f"{importer} passes {self.name}=, which {self.provider} does not take"
        if lacking and self.provider.version:
            return f"{importer} asks for {lacking}, which {self.provider} lacks"
        return (
            f"{importer} does not work with {self.provider}"
            if self.provider.version and self.importer.name
            else ""
        )
