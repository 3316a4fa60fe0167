"""A verdict and its reasons, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from abi_pin.binaries.package import Binary
from abi_pin.core.link import Link
from abi_pin.core.problems import Finding, Kind, Severity

COMPATIBLE, UNPROVEN, INCOMPATIBLE = "compatible", "unproven", "incompatible"


class BinaryVerdict(NamedTuple):
    path: str
    loads: bool
    missing_symbols: tuple[str, ...] = ()
    missing_libraries: tuple[str, ...] = ()
    missing_versions: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    cxx11_abi: bool | None = None
    """As the framework symbols that it imports show it. None: undetermined."""
    counts: bool = True
    """False for an alternative that would not be used here, such as the build for another Python."""
    built_for: tuple[str, ...] = ()
    """The series of its framework that it can have been compiled against. Empty: the file does not say."""
    gpu_architectures: tuple[str, ...] = ()
    """All that `cuobjdump` lists, such as `compute_80` and `sm_90a`."""
    has_kernels: bool = False
    """False too where its only GPU code is the empty entry that `nvcc` adds as it links."""

    @classmethod
    def of(cls, path: str, link: Link) -> BinaryVerdict:
        lacking = (link.missing_symbols, link.missing_libraries, link.missing_versions)
        symbols, libraries, versions = (
            tuple(sorted({missing.name for missing in group})) for group in lacking
        )
        return cls(path, link.loads, symbols, libraries, versions)


class OfVariants(NamedTuple):
    """What a package's variants add to its verdict."""

    others: Sequence[Binary]
    """The binaries that belong to no variant."""
    rows: Sequence[BinaryVerdict] = ()
    reasons: Sequence[Finding] = ()
    labels: Sequence[str] = ()
    frameworks: Sequence[str] = ()


class Verdict(NamedTuple):
    name: str
    version: str | None
    verdict: str
    against: str
    """What it was judged against, such as `torch 2.5.1`."""
    reasons: tuple[Finding, ...]
    """The gravest first."""
    binaries: tuple[BinaryVerdict, ...]
    frameworks: tuple[str, ...]
    """The names of the frameworks that the package links."""
    variants: tuple[str, ...] = ()
    """The label of the variant that fits, for each component that has one."""
    implied: tuple[str, ...] = ()
    """The requirements that its binaries imply, whatever is installed, such as `numpy<2`."""

    @property
    def lacking(self) -> frozenset[str]:
        lacks = (
            (*row.missing_symbols, *row.missing_libraries, *row.missing_versions) for row in self.binaries
        )
        return frozenset(name for names in lacks for name in names)

    @property
    def summary(self) -> str:
        """Why, in one line."""
        return self.reasons[0].headline

    @property
    def kind(self) -> Kind:
        return self.reasons[0].kind

    @property
    def fix(self) -> str | None:
        """One command, unless the package is compatible."""
        return next((r.fix for r in self.reasons if r.fix and (r.is_error or r.is_doubt)), None)

    def to_json(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "summary": self.summary,
            "fix": self.fix,
            "reasons": [reason.to_json() for reason in self.reasons],
            "binaries": [binary._asdict() for binary in self.binaries],
        }

    def with_reasons(self, *reasons: Finding) -> Verdict:
        order = list(Severity)
        every = sorted(
            dict.fromkeys((*self.reasons, *reasons)), key=lambda finding: order.index(finding.severity)
        )
        outcome = {Severity.ERROR: INCOMPATIBLE, Severity.DOUBT: UNPROVEN}.get(every[0].severity, COMPATIBLE)
        return self._replace(reasons=tuple(every), verdict=outcome)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str], most: int = 3) -> str:
    """Such as `a, b and 4 more`."""
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))
