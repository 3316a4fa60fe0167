"""Whether a variant is what its manifest says, and what the package around it says."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.platform import CONDA_SUBDIRS
from abi_pin.core.variants import fitness, stamp
from abi_pin.core.variants.accelerator import CudaUse
from abi_pin.core.variants.manifest import Variant
from abi_pin.examine.judge.claims import pin_of, read_label
from abi_pin.examine.judge.linking import is_shared_object
from abi_pin.publish.items import Item


def contradictions(
    variant: Variant, binaries: Mapping[str, Binary], item: Item, package: Package, environment: Environment
) -> Iterator[str]:
    """The plainest first."""
    framework = frameworks.get(variant.framework) if variant.framework else None
    has_series = framework is not None and framework.needs_evidence
    yield from _of_files(variant, binaries)
    stated = variant.built_against or {}
    built_for = minor_series(str(stated.get("version"))), stated.get("cxx11_abi")
    if has_series and not variant.stable and built_for != (variant.series, variant.cxx11_abi):
        yield f"its manifest says that it was built against {variant.framework} {stated.get('version')}"
    subdir = CONDA_SUBDIRS.get(variant.machine)
    if not all(tag == subdir or tag.endswith(variant.machine) for tag in package.tags):
        yield f"it is for {variant.machine}, but the package is for {package.tags[0]}"
    suffix = normalize(item.name).removeprefix(normalize(variant.project))
    if re.search(r"\d.*-(cpu|cuda\d*|rocm\d*|xpu)$", suffix) and not suffix.endswith(
        normalize(variant.label)
    ):
        yield f"the package's name, {item.name}, says otherwise"
    if framework and has_series:
        yield from _of_claims(variant, framework, suffix.replace("-", "_"), item, package, environment)


def _of_files(variant: Variant, binaries: Mapping[str, Binary]) -> Iterator[str]:
    is_in_its_folder = variant.in_place or variant.folder.endswith(f"/{variant.folder_name}")
    if variant.label != variant.derived_label or not is_in_its_folder:
        yield f"its manifest describes {variant.derived_label}, and its folder is {variant.folder}"
    if variant.library not in binaries:
        yield f"{variant.library} is missing"
    libraries = {}
    for name, binary in binaries.items():
        if name != variant.library and not is_shared_object(binary):
            continue
        if binary.sha256 != variant.files[name]:
            yield fitness.replaced(name).detail
        library = libraries[name] = binary.file()
        if (label := stamp.read(library.data)) is None:
            yield f"{name} has been changed since it was built"
        elif label != variant.label:
            yield f"{name} was built for {label}"
        if library.machine != variant.machine:
            yield f"{name} is for {library.machine}, not {variant.machine}"
    use = CudaUse.of(libraries)
    if lie := use.contradiction(variant.accelerator):
        yield lie
    if variant.gpu_architectures and variant.gpu_architectures != use.architectures:
        held = ", ".join(use.architectures) or "no GPU"
        yield f"its manifest names {', '.join(variant.gpu_architectures)}, and its code is for {held}"


def _of_claims(
    variant: Variant,
    framework: Framework,
    suffix: str,
    item: Item,
    package: Package,
    environment: Environment,
) -> Iterator[str]:
    """The package's name, version, build string and requirements all speak of the line."""
    for text in (suffix, item.version.partition("+")[2], (item.record or {}).get("build", "")):
        if (label := read_label(text, framework)) and label.line.contradiction(variant.line):
            yield f"the package is labelled {text.strip('_')}"
    pin = pin_of(package, framework, environment)
    if pin and not pin.admits_series(variant.series):
        yield f"the package requires {pin.text}"
    # The solver chooses among the builds of one name. Lines with names of their own lie side by side.
    is_chosen_by_solver = package.conda_style and not variant.stable and not read_label(suffix, framework)
    if is_chosen_by_solver and (pin is None or pin.series != variant.series):
        yield f"the package does not constrain {framework.conda_packages[0]} to {variant.series}"
