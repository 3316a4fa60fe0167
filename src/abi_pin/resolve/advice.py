"""When no release fits: which framework versions would, from the releases' pins and the ABI database."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.frameworks import Framework
from abi_pin.core.wheel_pages import Page
from abi_pin.database import catalog
from abi_pin.database.record import Record
from abi_pin.formats.package import Package
from abi_pin.resolve import examination
from abi_pin.resolve.context import Context
from abi_pin.resolve.releases import Releases
from abi_pin.verdicts import claims, judge
from abi_pin.verdicts.recorded_target import RecordedTarget

_MOST_PINS = 3


class Fit(NamedTuple):
    release: str
    framework: str
    series: str
    build: str = ""
    """Where the installed series would do, which other build of it."""

    @property
    def title(self) -> str:
        return f"{self.framework} {self.series}{self.build}"


def fits(releases: Releases, context: Context) -> list[Fit]:
    """The best first: those that the binaries bear out, then what the newest releases pin."""
    pinned = [
        Fit(str(version), framework.name, pin.series)
        for version, framework, pin in releases.pins
        if pin.series and (abi := context.target.abi(framework.name)) and pin.series != abi.series
    ]
    found: dict[str, Fit] = {}
    for fit in (*_by_symbols(releases, context), *list(dict.fromkeys(pinned))[:_MOST_PINS]):
        found.setdefault(fit.title, fit)
    return list(found.values())


def choice(name: str, fitting: Sequence[Fit], context: Context) -> str | None:
    """The command that installs the first of these pairs that the user's constraints allow."""
    for fit in fitting:
        framework = frameworks.get(fit.framework)
        allowed = claims.Pin("", tuple((context.constraint_on(each),) for each in framework.distributions))
        if not fit.build and allowed.admits_series(fit.series):
            return context.target.fixes.switch(framework, f"=={fit.series}.*", f"{name}=={fit.release}")
    return None


def unasked_page(name: str, context: Context, version: str | None = None) -> Page | None:
    """One that has builds of it for this framework, and that was not among the places."""
    index = context.index_for(name)
    version = version or next((str(file.version) for file in index.offered(name)), None)
    asked = {place.rstrip("/") for place in index.places}
    pages = context.target.fixes.pages(name, version)
    return next((page for page in pages if page.address.rstrip("/") not in asked), None)


def _by_symbols(releases: Releases, context: Context) -> Iterator[Fit]:
    """The recorded builds that the newest wheel which was examined links against."""
    if not releases.failed:
        return
    file = releases.failed[0]
    with examination.opened(file, context) as package:
        for name in judge(package, context.target, quick=True).frameworks:
            framework, installed = frameworks.get(name), context.target.abi(name)
            for record in _other_builds(package, framework, context):
                if not context.accepts(
                    judge(package, RecordedTarget(context.environment, record), quick=True)
                ):
                    continue
                fit = Fit(str(file.version), name, record.series)
                if installed and installed.series == record.series:
                    fit = fit._replace(build=f" ({record.accelerator} build)")
                yield fit


def _other_builds(package: Package, framework: Framework, context: Context) -> Iterator[Record]:
    """Those from PyPI that the package's pin admits, newest first."""
    installed = context.target.abi(framework.name)
    own = context.target.record_of(framework.name)
    pin = claims.pin_of(package, framework, context.environment)
    for record in reversed(catalog.builds(framework.name, context.environment.machine.architecture)):
        if record.origin != "pip" or (
            own.id == record.id if own else installed and record.describes(installed)
        ):
            continue
        if pin is None or pin.admits_series(record.series):
            yield record
