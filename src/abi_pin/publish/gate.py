"""What must hold before a binary is published: it is what all its labels say, and it links on that line."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.link_policy import Tolerance, faults
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.variants import stamp
from abi_pin.core.variants.manifest import Variant
from abi_pin.database import catalog
from abi_pin.database.record import Record
from abi_pin.examine import worlds
from abi_pin.examine.judge.claims import pin_of, read_label, read_version_label
from abi_pin.examine.judge.linking import is_shared_object
from abi_pin.examine.judge.shipped_variants import binaries_of, variants_of
from abi_pin.examine.judge.stage import Stage
from abi_pin.formats.opening import open_package
from abi_pin.model.world import World
from abi_pin.publish.items import Item
from abi_pin.publish.labels import contradictions


class Inspection(NamedTuple):
    objections: list[Finding]
    """The `subject` of each is a file's name. A doubt is a file of which nothing is known either way."""
    notes: list[str]
    variants: dict[str, list[Variant]]
    """By the file's name."""
    records: list[Record]
    """The builds that some variant was checked against."""


def inspect(items: Sequence[Item]) -> Inspection:
    with ExitStack() as stack:
        opened = [
            (item, stack.enter_context(open_package(item.path))) for item in items if item.kind != "sdist"
        ]
        gate = _Gate([package for _, package in opened])
        for item, package in opened:
            gate.admit(item, package)
    return gate.found._replace(notes=list(dict.fromkeys(gate.found.notes)))


class _Gate:
    def __init__(self, packages: Sequence[Package]) -> None:
        self.found = Inspection([], [], {}, [])
        self._packages = packages
        self._environment = Environment.current()
        self._worlds: dict[str, World] = {}

    def admit(self, item: Item, package: Package) -> None:
        variants = self.found.variants[item.file_name] = variants_of(package)
        unlisted = [binary for binary in package.binaries if is_shared_object(binary)]
        reasons: list[Finding | None] = []
        for variant in variants:
            own = binaries_of(variant, package)
            unlisted = [binary for binary in unlisted if binary not in own.values()]
            if lie := next(contradictions(variant, own, item, package, self._environment), None):
                reasons.append(Finding.error(Kind.MISLABELLED, f"{variant.label}: {lie}"))
            elif variant.framework:
                reasons.append(self._link(package, variant, list(own.values())))
        if item.label not in ("", *(variant.label for variant in variants)):
            reasons.append(Finding.error(Kind.MISLABELLED, f"its name says {item.label}, which it lacks"))
        for binary in unlisted:
            for framework in frameworks.of_libraries(binary.open().needed):
                reasons.append(self._unlisted(item, package, binary, framework))
        self.found.objections.extend(reason.about(item.file_name) for reason in reasons if reason)

    def _link(self, package: Package, variant: Variant, binaries: list[Binary]) -> Finding | None:
        framework = frameworks.get(variant.framework or "")
        if not framework.is_recordable:
            self.found.notes.append(
                f"{variant.label} is not link-checked: the database holds no {framework.name}"
            )
            return None
        line = [
            record
            for record in self._records(framework)
            if record.machine == variant.machine and not variant.line.misfit(record.line)
        ]
        built_against = variant.built_against or {}
        problems = {record: self._problem(package, binaries, record) for record in line}
        for record, problem in problems.items():
            if problem and record.origin == built_against.get("origin"):
                return Finding.error(framework.mismatch_kind, f"{variant.label}: {problem}")
            if problem:  # PyPI's and conda's builds of one release may differ. The loader then builds.
                self.found.notes.append(f"{variant.label}: {problem}")
        if not all(problems.values()):
            return None
        channel = " --channel conda-forge" if built_against.get("origin") == "conda" else ""
        release = ".".join(map(str, numbers(str(built_against.get("version")))))
        detail = f"{variant.label}: the database has no build of that line like its own"
        return Finding.doubt(Kind.NO_EVIDENCE, detail)._replace(
            fix=f"abi-pin db add {framework.name}=={release}{channel}"
        )

    def _unlisted(self, item: Item, package: Package, binary: Binary, framework: Framework) -> Finding:
        """A binary that abi-pin did not build. Only the package's own claims can be put to the test."""
        claimed: set[str] = set()
        if label := read_version_label(item.version, framework):
            claimed.update(label.line.series[:1])
        if (pin := pin_of(package, framework, self._environment)) and pin.series:
            claimed.add(pin.series)
        built_for = read_label(stamp.read(binary.file().data) or "", framework)
        if built_for and claimed - set(built_for.line.series):
            detail = f"{binary.path} was built for {built_for.text}, and the package says {min(claimed)}"
            return Finding.error(Kind.MISLABELLED, detail)
        origin = "conda" if package.conda_style else "pip"
        line = [
            record
            for record in self._records(framework)
            if record.series in claimed and record.origin == origin
        ]
        problems = [self._problem(package, [binary], record) for record in line]
        if problems and all(problems):
            return Finding.error(framework.mismatch_kind, str(problems[0]))
        detail = f"{binary.path} links {framework.name}, and no manifest shows which line it was built for"
        return Finding.doubt(Kind.NO_EVIDENCE, detail)._replace(fix="abi-pin build")

    def _records(self, framework: Framework) -> list[Record]:
        architecture = self._environment.platform.architecture
        return [record for record in catalog.builds(framework.name) if record.machine == architecture]

    def _problem(self, package: Package, binaries: list[Binary], record: Record) -> str | None:
        if record.id not in self._worlds:
            self._worlds[record.id] = worlds.with_build(
                worlds.installed(self._environment), worlds.member_of(record)
            )
            self.found.records.append(record)
        world = self._worlds[record.id]
        companions = [
            other for other in self._packages if other is not package and other.kind == package.kind
        ]
        stage = Stage(package, world, companions)
        process = stage.process.copy()
        process.offer(
            {b.name: b.location(self._environment) for companion in companions for b in companion.binaries}
        )
        process.offer({binary.name: binary.location(self._environment) for binary in binaries})
        for linked in filter(None, (stage.link(binary, process) for binary in binaries)):
            if linked.error:
                return linked.error.detail
            if linked.link and (lacking := faults(linked.link, Tolerance.MACHINE, world.target).lacking):
                more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
                name = linked.binary.name
                return f"{name} does not link against {record.title}, which lacks {lacking[0]}{more}"
        return None
