"""Opening whatever can be checked: a wheel, a conda package, a shared object, a folder, an installed name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

from abi_pin.binaries.package import CONDA_SUFFIXES, Binary, Package, is_manifest_name
from abi_pin.core.elf import reader_of
from abi_pin.core.environment import Distribution, Environment, header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.link.names import is_library_name
from abi_pin.core.log import without_credentials
from abi_pin.formats import shapes

__all__ = [
    "Binary",
    "Package",
    "archived_files",
    "installed_package",
    "installed_packages",
    "open_package",
    "open_target",
    "unlisted_files",
]


def open_package(path: str | os.PathLike[str]) -> Package:
    """The package at `path`. Use it as a context manager. Raises `InputError` when it is damaged."""
    path = os.fspath(path)
    if os.path.isdir(path):
        return _folder(path)
    if not os.path.isfile(path):
        problem = "is not a file or a folder" if os.path.exists(path) else "does not exist"
        raise InputError(f"{without_credentials(path)} {problem}")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: permission denied")
    if path.endswith(".whl"):
        from abi_pin.formats.wheel import read_wheel

        return read_wheel(path)
    if path.endswith(CONDA_SUFFIXES):
        from abi_pin.formats.conda_package import read_conda_package

        return read_conda_package(path)
    if path.endswith((".tar.gz", ".zip")):
        raise InputError(
            f"{path} is not a wheel, a conda package or a shared object; build a source archive first"
        )
    return _shared_object(path)


def open_target(target: str, environment: Environment) -> Package:
    """A path, or else an installed name. A bare name means the installed package, as it does to pip."""
    looks_like_path = (
        os.sep in os.path.normcase(target)
        or target.endswith((".whl", *CONDA_SUFFIXES))
        or is_library_name(target)
    )
    if looks_like_path or (os.path.exists(target) and _find(environment, target) is None):
        return open_package(target)
    return installed_package(environment, target)


def archived_files(package: Package) -> Iterator[tuple[str, str, IO[bytes]]]:
    """The root and path at which each file of a wheel or a conda package is installed, and its content.

    Read the content before asking for the next file, and inside `archives.reading`.
    """
    from abi_pin.formats import conda_package, wheel

    if package.kind == "conda":
        for name, _, content in conda_package.CondaArchive(package.source).files():
            yield *conda_package.destination(name), content
        return
    with wheel.WheelArchive(package.source) as archive:
        for name, content in archive.files():
            yield *wheel.destination(name), content


def installed_package(environment: Environment, name: str) -> Package:
    """An installed distribution or conda package. Raises `InputError` when there is none."""
    if (package := _find(environment, name)) is None:
        where = "a described environment" if environment.is_imagined else environment.prefix
        raise InputError(f"{name} is neither a file nor a package installed in {where}")
    return package


def installed_packages(
    environment: Environment, unreadable: Callable[[str, InputError], None]
) -> Iterator[Package]:
    """Everything that is installed, once: conda's record stands for the distributions that it lists."""
    claimed: set[str] = set()
    for name in environment.conda_packages:
        try:
            package, infos = _from_conda(environment, name)
        except InputError as error:
            unreadable(name, error)
            continue
        if not _is_replaced(infos):
            claimed.update(infos)
            yield package
    for distribution in environment.distributions.values():
        try:
            if distribution.info not in claimed:
                yield _from_distribution(distribution)
        except InputError as error:
            unreadable(distribution.name, error)


def _find(environment: Environment, name: str) -> Package | None:
    distribution = environment.distributions.get(normalize(name))
    for candidate, (version, _) in environment.conda_packages.items():
        # conda's record has the pins, and often another name: pytorch_scatter holds torch-scatter.
        may_hold_it = distribution is not None and distribution.version == version
        if candidate != name and not may_hold_it:
            continue
        package, infos = _from_conda(environment, candidate)
        if distribution and distribution.info not in infos:
            continue
        if not _is_replaced(infos):
            return package
    if distribution is None:
        return None
    return _from_distribution(distribution)


def _is_replaced(infos: Mapping[str, str | None]) -> bool:
    """Whether pip has since installed over a conda package, whose record then describes nothing.

    conda packages that were built with pip may name it in INSTALLER too. They keep `direct_url.json`, or
    at least the RECORD that conda linked.
    """
    for info, digest in infos.items():
        if not os.path.exists(info):
            return True
        installer = read_text(os.path.join(info, "INSTALLER")).strip()
        if installer in ("pip", "uv") and not os.path.exists(os.path.join(info, "direct_url.json")):
            from abi_pin.core.variants.manifest import file_sha256

            record = os.path.join(info, "RECORD")
            if not (os.path.isfile(record) and file_sha256(record) == digest):
                return True
    return False


def _from_conda(environment: Environment, name: str) -> tuple[Package, dict[str, str | None]]:
    """Return it with the hash that conda has for the RECORD of each of its distributions."""
    from abi_pin.formats.conda_package import from_record, parse_record

    path = os.path.join(environment.prefix, "conda-meta", "-".join((name, *environment.conda_packages[name])))
    record = parse_record(read_text(f"{path}.json"), f"{path}.json")
    package, files = from_record("installed", f"{path}.json", record), record.get("files") or []
    _add_files(package, environment.prefix, files)
    infos = set()
    for file in files:
        if file.endswith((".dist-info/METADATA", ".egg-info/PKG-INFO")):
            infos.add(os.path.join(environment.prefix, os.path.dirname(file)))
        elif file.endswith(".egg-info"):  # distutils wrote a file, not a folder.
            infos.add(os.path.join(environment.prefix, file))
    stated: Any = record.get("paths_data") if infos else None
    paths = stated["paths"] if shapes.misfit(stated, {"paths": list}) is None else ()
    lists = (
        entry for entry in paths if isinstance(entry, dict) and str(entry.get("_path")).endswith("/RECORD")
    )
    digests = {entry["_path"].split("/")[-2]: entry.get("sha256") for entry in lists}
    own = (info for info in infos if os.path.dirname(info) == environment.site)
    return package, {info: digests.get(os.path.basename(info)) for info in own}


def _from_distribution(distribution: Distribution) -> Package:
    package = Package("installed", distribution.info, distribution.name, distribution.version)
    package.add_requirements(distribution.metadata)
    package.tags = tuple(header_values(distribution.read("WHEEL"), "Tag"))
    origin, is_editable = _origin(distribution)
    parts = os.path.basename(origin).split("-")
    if origin.endswith(".whl") and len(parts) > 1 and "+" in parts[1]:
        package.labelled_version = parts[1]
    if is_editable:
        package.editable_in = origin
    if is_editable or not distribution.files:
        package.lists_its_files = False
        root = package.editable_in or distribution.site
        _add_files(package, root, unlisted_files(distribution, root))
    _add_files(package, distribution.site, distribution.files)
    return package


def _origin(distribution: Distribution) -> tuple[str, bool]:
    """The path that it was installed from, and whether that is an editable project."""
    if not distribution.origin:
        return "", False
    from urllib.parse import unquote, urlsplit

    try:
        is_editable = distribution.direct_url.get("dir_info", {}).get("editable") is True
        return unquote(urlsplit(distribution.origin).path), is_editable
    except (ValueError, AttributeError):
        return "", False


def unlisted_files(distribution: Distribution, project: str) -> list[str]:
    """The files of an editable or egg install, which no RECORD lists."""
    names = distribution.read("top_level.txt").split() or [distribution.name.replace("-", "_")]
    files = []
    for base in ("", "src", "python"):
        for entry in list_folder(os.path.join(project, base)):
            if entry.partition(".")[0] in names:
                relative = os.path.join(base, entry)
                inside = _walk(os.path.join(project, relative))
                files += [relative, *(os.path.join(relative, file) for file in inside)]
    return files


def _folder(path: str) -> Package:
    root = os.path.abspath(path)
    infos = [name for name in list_folder(root) if name.endswith(".dist-info")]
    if len(infos) == 1:  # An unpacked wheel, or the result of `pip install --target`.
        package = _from_distribution(Distribution(root, infos[0]))
        package.kind, package.source, package.binaries, package.manifests = "folder", path, [], {}
    else:
        package = Package("folder", path, os.path.basename(root) or root)
    _add_files(package, root, list(_walk(root)))
    if not package.binaries and not infos:
        raise InputError(f"{path} holds no shared object")
    return package


def _shared_object(path: str) -> Package:
    library = reader_of(path).open(path)
    library.require_whole()
    if not library.is_shared_object:
        raise InputError(f"{path} is a binary, but not a shared object")
    folder, name = os.path.split(os.path.abspath(path))
    package = Package("file", path, name)
    package.binaries = [Binary(name, folder, name)]
    beside = [
        neighbour for neighbour in list_folder(folder) if is_library_name(neighbour) and neighbour != name
    ]
    package.neighbours = [Binary(neighbour, folder, neighbour) for neighbour in beside]
    if is_manifest_name(manifest := os.path.join(folder, "variant.json")) and os.path.isfile(manifest):
        package.manifests["variant.json"] = _read_bytes(manifest)
    return package


def _add_files(package: Package, root: str, files: Iterable[str]) -> None:
    sources = []
    for file in files:
        if file.endswith(".py"):
            sources.append(file)
        elif is_library_name(file):
            path = os.path.join(root, file)
            # A link beside its target is one library under two names.
            if not os.path.isdir(path) and not (os.path.islink(path) and "/" not in os.readlink(path)):
                package.binaries.append(Binary(file, root, file))
        elif file.endswith("variant.json") and is_manifest_name(os.path.join(root, file)):
            package.manifests[file] = _read_bytes(os.path.join(root, file))
    earlier = package.python_sources

    def python_sources() -> Iterator[bytes]:
        yield from earlier()
        yield from (_read_bytes(os.path.join(root, file)) for file in sources)

    package.python_sources = python_sources


def _walk(root: str) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in (".git", "__pycache__"))
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in sorted(names))


def _read_bytes(path: str) -> bytes:
    return read_text(path).encode() if os.path.isfile(path) else b""
