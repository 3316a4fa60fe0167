"""What a package's own code may load before one of its binaries."""

from __future__ import annotations

from collections.abc import Sequence

from abi_pin.binaries.package import Binary
from abi_pin.binaries.python_code import PythonCode
from abi_pin.core import frameworks
from abi_pin.core.elf import Import
from abi_pin.core.link import Link, Missing, Process
from abi_pin.core.link.bindings import hashed, provided_by
from abi_pin.core.link.names import is_driver
from abi_pin.examine.judge import symbol_families, tags
from abi_pin.examine.judge.layout import Layout
from abi_pin.examine.judge.linking import native_openers, needed_by, opened


class Preloads:
    """A package's code may open other libraries first. Each guess is made only where a binary needs it."""

    def __init__(self, layout: Layout, binaries: Sequence[Binary], assumptions: list[str]) -> None:
        """What is guessed is added to `assumptions`."""
        self._layout, self.binaries, self.assumptions = layout, binaries, assumptions
        self.target = layout.world.target
        self._code = PythonCode.of(layout.package, self.target.environment)
        self._openers: dict[str, list[Binary]] = {}

    def link(self, binary: Binary, process: Process) -> tuple[Link, Process]:
        """Return the outcome, and the process with what was assumed to come first."""
        path = binary.location(self.target.environment)
        guesses = [self._with_uninstalled, self._with_requirements]
        if not self.target.platform.is_windows:  # It has no global scope.
            guesses += [self._with_toolkit, self._with_siblings, self._with_framework]
        link = process.check(path)
        for guess in guesses:
            if better := guess(binary, link, process):
                link, process = better.check(path), better
        return link, process

    def _with_uninstalled(self, binary: Binary, link: Link, process: Process) -> Process | None:
        if _lacks_a_package(link) and self._layout.uninstalled_libraries:
            return process.copy(process.files.with_overlay(self._layout.uninstalled_libraries))
        return None

    def _with_requirements(self, binary: Binary, link: Link, process: Process) -> Process | None:
        if not _lacks_a_package(link):
            return None
        offered = self._layout.required_libraries
        if self._code.opens_globally:  # Such code may take NVIDIA's from any wheel that is there.
            offered = self._layout.nvidias_libraries | offered
        absent = dict.fromkeys(missing.name for missing in link.missing_libraries if not missing.detail)
        supplied = [name for name in absent if name in offered]
        if not supplied:
            return None
        process = process.copy()
        process.offer({name: path for name, (path, _) in offered.items()})
        for name in supplied:
            self.assumptions.append(f"Its Python code loads {name} from {offered[name][1]} first.")
        return process

    def _with_toolkit(self, binary: Binary, link: Link, process: Process) -> Process | None:
        toolkit = self._global_toolkit(link)
        if not toolkit:
            return None
        process = process.copy()
        for name, (library, by) in toolkit.items():
            process.load(library, globally=True)
            self.assumptions.append(f"Its Python code loads {name} from {by} first, with RTLD_GLOBAL.")
        return process

    def _with_siblings(self, binary: Binary, link: Link, process: Process) -> Process | None:
        siblings = self._global_siblings(link, process) if link.missing_symbols else []
        if not siblings:
            return None
        process = process.copy()
        for sibling in siblings:
            process.load(sibling.location(self.target.environment), globally=True)
            opener = self._global_opener(sibling, link)
            self.assumptions.append(f"Its {opener} code loads {sibling.path} first, with RTLD_GLOBAL.")
        return process

    def _with_framework(self, binary: Binary, link: Link, process: Process) -> Process | None:
        """A module may link no library of a framework on purpose, so that the package does not need one."""
        if not link.missing_symbols or any(frameworks.of_library(mapped.name) for mapped in link.closure):
            return None
        owners = (frameworks.of_symbol(missing.name) for missing in link.missing_symbols)
        framework = next((owner for owner in owners if owner and self.target.abis(owner.name)), None)
        if not framework or not (
            binary.constants.names_rtld_global or framework.module in self._code.reopened
        ):
            return None
        process = process.copy()
        for library in self.target.abis(framework.name)[0].libraries:
            process.load(library, globally=True)
        self.assumptions.append(f"Its code opens {framework.name} again first, with RTLD_GLOBAL.")
        return process

    def _global_toolkit(self, link: Link) -> dict[str, tuple[str, str]]:
        """Return those of NVIDIA's libraries that it uses and does not link, if its code may open them."""
        families = filter(None, (symbol_families.of_symbol(missing.name) for missing in link.missing_symbols))
        stems = {family.library.partition(".")[0] for family in families if family.is_nvidias}
        stems -= {mapped.name.partition(".")[0] for mapped in link.closure}
        if not stems or link.missing_libraries or not self._code.opens_globally:
            return {}
        return {
            name: held
            for name, held in self._layout.nvidias_libraries.items()
            if name.partition(".")[0] in stems
        }

    def _global_siblings(self, link: Link, process: Process) -> list[Binary]:
        """The package's other libraries that export what `link` lacks, if its code may make them global."""
        loaded = {mapped.library for mapped in link.closure}
        foreign = (
            missing for missing in link.missing_symbols if not frameworks.is_a_frameworks(missing.name)
        )
        lacking = hashed(Import(missing.name, missing.detail, False) for missing in foreign)
        found = []
        for sibling in self.binaries:
            library = opened(sibling)
            if library is None or library in loaded:
                continue
            provided = provided_by(library, lacking)
            if not provided or not self._global_opener(sibling, link):
                continue
            if process.check(sibling.location(self.target.environment)).loads:
                found.append(sibling)
                for imported in provided:
                    del lacking[imported]
        return found

    def _global_opener(self, sibling: Binary, link: Link) -> str | None:
        """Which of the package's code may open `sibling` into the global scope before the file of `link`."""
        if self._code.opens_globally:
            return "Python"
        plugin = link.closure[0]
        if not plugin.name.startswith("lib") or tags.module_python(plugin.name):
            return None  # Python imports it, so no native code comes first.
        for opener in self._openers_of(plugin.name):
            if (
                opener is not sibling
                and sibling.name not in needed_by(opener)
                and opener.constants.opens(sibling.name)
            ):
                return "native"
        return None

    def _openers_of(self, name: str) -> list[Binary]:
        if name not in self._openers:
            self._openers[name] = native_openers(self.binaries, name)
        return self._openers[name]


def _lacks_a_package(link: Link) -> bool:
    return any(map(_may_come_with_a_package, link.missing_libraries))


def _may_come_with_a_package(library: Missing) -> bool:
    framework = frameworks.of_library(library.name)
    return not (library.detail or is_driver(library.name) or (framework and framework.is_never_installed))
