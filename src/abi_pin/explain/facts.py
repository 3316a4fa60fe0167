"""What a text says of the machine, the framework and the package that failed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.link.names import accelerator_of
from abi_pin.core.wheel_pages import PAGES
from abi_pin.examine import tracebacks
from abi_pin.examine.tracebacks import TOP_LEVEL, Frame
from abi_pin.explain.cause import Facts
from abi_pin.explain.paste import Paste, is_shortened
from abi_pin.explain.templates import data, with_known

_SITE = r"(?:site|dist)-packages/"
_VERSION = r"v?(\d\.\d{1,2}\.\d{1,2})(?!\d|\.?dev|[ab]\d|rc)(?:\+(cpu|cu\d{2,3}|rocm[\d.]{3,5}))?"
_WANTED = r"(?i)(?:requir|built|compiled|need|upgrad|install(?!ed)|support|collect|download)[^,;]{0,40}$"
_PROJECT = r"(?i)(/(?:.*/)?([\w.]+))/(?:src/|python/)?\2/"
"""A checkout is usually named for the package in it."""
_FRAME = (
    r"([^\s\"'(\[]{1,300}\.py)(?:\", ?line|:(?=\d)|(?= in )|\]\()[ \d]{0,9}"
    r"(?:[,:]? ?in (<module>|__getattr(?:ibute)?__|\w))?"
)
"""Line ends are gone, so of a function's name only the first letter is sure."""
_ONLY_LOADS = (
    r"/(?:importlib|ctypes)/|/(?:_ops|_classes|load_library|library|fake_impl|imp)\.py"
    r"|-packages/(?:pip|setuptools|pkg_resources|cffi)/"
)
"""Frames that load a library on another package's behalf."""


def of_text(paste: Paste, environment: Environment | None = None) -> dict[str, str]:
    """A text that names no system is taken to be of the `environment`'s, and else of Linux."""
    facts: dict[str, str] = {}
    usual = "windows" if environment and environment.platform.is_windows else "linux"
    if environment and environment.site in paste.text:
        facts |= {usual: "yes", "from_here": "yes"}
    for name, patterns in data("phrases")["facts"].items():
        if match := next(filter(None, map(paste.first, patterns)), None):
            facts[name] = paste.group(match, 1) if match.re.groups else "yes"
    if "linux" in facts:  # A message may list what the library is called on every system.
        facts = {name: value for name, value in facts.items() if name not in ("windows", "macos")}
    elif "windows" not in facts and "macos" not in facts:
        facts[usual] = "yes"
    return with_known(facts | _framework(paste))


def of_error(paste: Paste, at: int, facts: Facts, file: str = "") -> dict[str, str]:
    """`facts`, and whose error it is: by the file or the module that it names, else by the traceback."""
    origin = of_path(file)
    if not origin.keys() & {"module", "of_framework", "cache"}:
        frame = of_path(_innermost_frame(paste, at))
        if "local" not in origin and not (file and "local" in frame):
            origin = frame | origin
    if not file and not origin.keys() & {"module", "of_framework", "guess"}:
        origin |= _of_statement(paste.line_before(at))
    if not origin.keys() & {"module", "of_framework", "guess", "local", "cache"}:
        origin |= _of_known_extension(file or paste.line_at(at))
    if "module" in facts:
        if origin.get("module", facts["module"]) != facts["module"]:
            facts = {**facts, "from_outside": "yes"}
        origin = {key: value for key, value in origin.items() if origin.get("module") == facts["module"]}
        origin |= of_module(facts["module"])
    return with_known({**facts, **origin})


def of_caller(callers: Sequence[Frame]) -> dict[str, str]:
    """The installed package whose code called into a framework, or else raised the error itself."""
    for frame in reversed(callers):
        origin = with_known(of_path(frame.file))
        if "of_framework" in origin:
            continue
        if "package" not in origin:
            break
        if "wheels_only" in origin:  # Its newest release may be built for another framework.
            return {"caller": origin["package"]}
        return {"caller": origin["package"], "upgradable": origin["package"]}
    return {}


def of_path(path: str) -> dict[str, str]:
    """Where a file came from: a cache of builds, a framework, a package, or a source folder."""
    path = re.sub(r"\\+", "/", path)
    facts = _origin_of(path)
    if site := re.match(r"(/[^:]*?(?:site|dist)-packages)/", path):
        facts["site"] = site[1]
    if re.search(rf"{_SITE}[\w/]{{1,200}}(?:/\.\.){{3,8}}[/.]{{1,20}}lib[^/]+$", path):
        facts["conda_library"] = "yes"  # Only conda's packages look for libraries in the prefix.
    if ".egg/" in path and "of_framework" not in facts:
        facts["egg"] = "yes"
    return facts


def place_of(module: str, paste: Paste) -> Facts:
    """Whether the traceback shows the package in site-packages, or in a source folder."""
    if not module:
        return {}
    inside = rf"[/\\]{module}[/\\][\w/\\]{{0,200}}\.py"
    if paste.first(rf"-packages[/\\]{module}[/\\]"):
        return {"installed": "yes"}
    if match := paste.first(rf"[\"(]([^\s\"()]{{1,300}}){inside}[\")]"):
        folder = re.sub(r"/(src|python)$", "", match[1])
        if is_shortened(folder):  # What is left out may be site-packages.
            return {}
        # A folder of another name may be any part of a larger tree, with nothing in it to install.
        is_checkout = normalize(module) in normalize(folder.rpartition("/")[2])
        facts = {"local": "yes", "folder": folder} | ({"project": folder} if is_checkout else {})
        if paste.first(
            rf"(?i)(?:Successfully installed .{{0,2000}}?|already satisfied: )(?<![\w-]){module}\b"
        ):
            facts["also_installed"] = "yes"
        return facts
    return {}


def _origin_of(path: str) -> dict[str, str]:
    name = path.rpartition("/")[2]
    if frameworks.of_library(name) or accelerator_of(name):
        return {"of_framework": "yes"}
    if folder := re.search(rf"{_SITE}(?:[^/]+\.egg/)?([A-Za-z]\w*)(?:\.libs)?/", path):
        return of_module(folder[1]) | {"installed": "yes"}
    if re.search(rf"{_SITE}|\.\.\./[^/]*$", path):
        return _of_lone_module(name.partition(".")[0])
    if cache := re.match(r"(.*/(?:torch_extensions|_cudacache|\.cache/(?!uv/)[\w.-]+))/", path):
        return {"cache": cache[1]}
    if "/" not in path and re.match(r"(?!lib)\w+_(?:cuda|ext|C)\.", name):
        return _of_lone_module(name.partition(".")[0])
    if re.match(r"/(?:usr/)?lib(?:64)?/(?:[\w-]+-linux-\w+/)?lib[^/]+$", path):
        return {"system_folder": path.rpartition("/")[0]}
    if "/" not in path or re.search(r"\.\.\.|…|/lib/python|/envs/", path):
        return {}
    if path.startswith(("/usr", "/lib", "/opt")) and ".cpython-" not in name:
        return {}
    facts = {"local": "yes"}
    if ".cpython-" in name:
        facts["setuptools"] = "yes"
    project = re.match(_PROJECT, path.replace("-", "_"))
    if project and not frameworks.of_distribution(project[2]):
        facts["project"] = path[: project.end(1)]
    return facts


def _of_lone_module(module: str) -> dict[str, str]:
    """One that lies in no package is often named for one."""
    facts = {"installed": "yes", "lone": module}
    if stem := re.fullmatch(r"_*([a-z]\w*?)(?:(?:_\d)?_(?:cuda|cpu|ext|C))?", module):
        facts["guess"] = normalize(stem[1])
    return facts


def _of_statement(line: str) -> dict[str, str]:
    """Where no frame of a package follows an import, what it names may be the package."""
    statement = re.match(r"(?:>>> |-+> *\d+ +)?(?:from|import) (\w+)", line)
    if not statement or "package" not in of_module(statement[1]):
        return {}
    guess = _of_lone_module(statement[1]).get("guess")
    return {"guess": guess} if guess else {}


def _of_known_extension(words: str) -> dict[str, str]:
    """A shortened path, or a library's name, may still hold the name of a well-known extension."""
    spelled = words.replace("_", "-")
    names = {name for page in PAGES for name in page.packages if not frameworks.of_distribution(name)}
    found = [name for name in names if re.search(rf"(?<![a-z])(?:lib)?{name}(?![a-z])", spelled)]
    return {"package": found[0]} if len(found) == 1 else {}


def of_module(module: str) -> dict[str, str]:
    held = [
        framework.module
        for framework in frameworks.every()
        if framework.is_imported and framework.is_never_installed
    ]
    if module in (*held, "nvidia", "tensorflow_core", "jax", "jaxlib"):
        return {"module": module, "of_framework": "yes"}
    if not re.fullmatch(r"[A-Za-z][\w-]*", module):
        return {}
    return {"module": module, "package": tracebacks.project_of(module)}


def _innermost_frame(paste: Paste, at: int) -> str:
    return next((frame.file for frame in reversed(frames(paste, at))), "")


def frames(paste: Paste, at: int) -> list[Frame]:
    """Return those of the traceback that ends here."""
    before = paste.text[max(at - 3000, 0) : at].rpartition("Traceback (most")[2]
    found = re.findall(_FRAME, re.sub(r"\\+", "/", before))
    own = [Frame(path, function or TOP_LEVEL) for path, function in found if not re.search(_ONLY_LOADS, path)]
    functions = [frame.function for frame in own]
    if "_run_module_as_main" in before and TOP_LEVEL in functions:
        first = functions.index(TOP_LEVEL)  # `python -m` has run it, and nobody imports it.
        own[first] = own[first]._replace(function="<main>")
    return own


def imports_under_way(callers: Sequence[Frame]) -> str:
    """Return a line that imports the installed modules which were being imported. It may be empty."""
    names = (tracebacks.module_at(frame.file) for frame in callers if frame.function == TOP_LEVEL)
    modules = [name for name in names if re.fullmatch(r"[\w.]+", name) and "__main__" not in name]
    if not modules:
        return ""
    outer, inner = modules[0], modules[-1]  # A paste may hold frames that did not lead to the last.
    return f"import {inner}" if f"{inner}.".startswith(f"{outer}.") else f"import {outer}, {inner}"


def _framework(paste: Paste) -> dict[str, str]:
    """The installed one, if the text names exactly one version that it does not merely ask for."""
    for framework in frameworks.every():
        if not framework.is_recordable:
            continue
        name = rf"(?i)(?<![a-z_-])(?:py)?{framework.name}(?:-(?:[cg]pu|cu\d+))?"
        contrast = rf"{name}\b.{{0,60}}?(?:you have|\(found) (?:{framework.name} )?{_VERSION}"
        found = list(paste.find(contrast))[:1]
        if not found:
            stated = paste.find(rf"{name}(?:\.__version__| version)? (?:==|:|=|-|is)? {_VERSION}")
            found = [match for match in stated if not _is_wanted(paste, match.start())]
        if len({match[1] for match in found}) == 1:
            label = next((match[2] for match in found if match[2]), "")
            return {"framework": framework.name, "version": found[0][1], "label": label}
    return {}


def _is_wanted(paste: Paste, at: int) -> bool:
    return bool(re.search(_WANTED, paste.text[max(at - 60, 0) : at]))
