"""The program that stands in for a compiler in somebody else's build, and holds it to a framework's rules.

    python -I -S compiler_wrapper.py RULES.json NAME ARGUMENT...

It runs for every command of a build, so it imports only the standard library. `wrappers.py` writes the rules.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

REPORT = "ABI_PIN_OVERRULED"
"""The variable that names the file to which each change is appended, as a line."""
STEP = "ABI_PIN_COMPILING"
"""The variable that names the file to which each source's name is appended, as its compiler starts."""
NVCC = "nvcc"

_INSIDE = "ABI_PIN_INSIDE_WRAPPER"
_CXX_SUFFIXES = (".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".cu")
# From these CMake learns the default standard and the implicit folders, and then omits both from commands.
_CMAKE_PROBE = re.compile(r"CMake\w+Compiler(Id|ABI)\.\w+")
_STANDARD = re.compile(r"(?<![\w-])(--?std=)(c|gnu)\+\+(\w\w)\b")
_ANSI = re.compile(r"(?<![\w-])--?ansi\b")
_CXX11 = re.compile(r"(?<![\w-])-D_GLIBCXX_USE_CXX11_ABI(?:=(\w*))?")
_DRAFTS = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}
_SEARCH_OPTIONS = ("-iquote", "-I", "-isystem")
_SEARCH_VARIABLES = {"CPATH": "-I", "CPLUS_INCLUDE_PATH": "-isystem"}
# The other spellings of the options that are read here. Each takes its value after `=`, or as the next word.
_GCC_NAMES = {
    "--include-directory": "-I",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--library-directory": "-L",
    "--language": "-x",
    "--std": "-std=",
}
_NVCC_NAMES = {
    **_GCC_NAMES,
    "-I": "-I",
    "-isystem": "-isystem",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--library-path": "-L",
    "-std": "-std=",
    "--compiler-bindir": "-ccbin=",
    "-ccbin": "-ccbin=",
}
# Named as a system folder, it comes ahead of libstdc++'s, whose `#include_next <stdlib.h>` then fails.
_SYSTEM_HEADERS = "/usr/include"
_MOST_HEADERS = 500


class FrameworkRules(NamedTuple):
    title: str
    include_dirs: Sequence[str]
    header_folders: Sequence[str]
    cxx11_abi: bool | None
    standard: str
    """The least that its headers take, such as `17`."""
    is_used: bool
    """Whether the project is known to be built for it."""
    packed_libraries: Sequence[str] = ()
    """The paths of those that `ld` cannot read. A stand-in of each name lies beside the rules."""


class Rules(NamedTuple):
    compilers: dict[str, list[str]]
    """The real command for each name that is wrapped."""
    default_standard: str
    frameworks: Sequence[FrameworkRules]
    cuda_title: str = ""
    cuda_include_dirs: Sequence[str] = ()
    cuda_library_dir: str = ""
    launcher: Sequence[str] = ()
    """What runs a compiler through ccache or sccache."""


class Command:
    """A compiler's arguments, each option in one word, and what has been changed in them."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self.name = name
        self.words = list(_joined(_expanded(arguments), is_nvcc=name == NVCC))
        self.variables = dict(os.environ)
        self.changes: list[str] = []

    @property
    def sources(self) -> list[str]:
        """The C++ and CUDA files that it compiles. A probe, a link and a C file have none."""
        found = []
        language = ""
        for previous, word in zip(["", *self.words], self.words, strict=False):
            if word.startswith("-x"):
                language = word[2:].removeprefix("=")
            elif not word.startswith("-") and previous not in ("-o", "-include") and os.path.isfile(word):
                is_c_as_cxx = word.endswith(".c") and "++" in self.name
                by_suffix = language in ("", "none") and (word.endswith(_CXX_SUFFIXES) or is_c_as_cxx)
                if by_suffix or language in ("c++", "c++-header", "cu", "cuda"):
                    found.append(word)
        return [path for path in found if not _CMAKE_PROBE.fullmatch(os.path.basename(path))]

    def stated(self, option: str) -> list[str]:
        return [word.removeprefix(option) for word in self.words if word.startswith(option)]

    def search_path(self) -> list[str]:
        """In the compiler's order. A folder that is also given as a system one loses its earlier place."""
        folders = {option: self.stated(option) for option in _SEARCH_OPTIONS}
        for variable, option in _SEARCH_VARIABLES.items():
            folders[option] += filter(None, self.variables.get(variable, "").split(os.pathsep))
        quoted, plain, system = ([os.path.realpath(folder) for folder in group] for group in folders.values())
        return [*quoted, *(folder for folder in plain if folder not in system), *system]

    def put_first(self, folders: Sequence[str]) -> None:
        def is_moved(folder: str) -> bool:
            return os.path.realpath(folder) in folders

        was_system = any(map(is_moved, self.stated("-isystem")))
        self.words = [word for word in self.words if not (word.startswith("-isystem") and is_moved(word[8:]))]
        if system := self.variables.get("CPLUS_INCLUDE_PATH"):
            kept = [folder for folder in system.split(os.pathsep) if not is_moved(folder)]
            self.variables["CPLUS_INCLUDE_PATH"] = os.pathsep.join(kept)
        if was_system and self.name != NVCC:  # The warnings in those headers are no longer hidden.
            self.words = [word for word in self.words if not word.startswith("-Werror")]
        options = ["-iquote", "-I"] if self.stated("-iquote") else ["-I"]
        self.words[:0] = [option + folder for option in options for folder in folders]

    def put_last(self, folders: Iterable[str]) -> None:
        self.words += [f"-isystem{include}" for include in folders if include != _SYSTEM_HEADERS]

    def matches(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [match for word in self.words if _is_option(word, pattern) for match in pattern.finditer(word)]

    def replace(self, pattern: re.Pattern[str], new: str | Callable[[re.Match[str]], str]) -> None:
        self.words = [pattern.sub(new, word) if _is_option(word, pattern) else word for word in self.words]

    def arguments(self) -> Iterator[str]:
        for word in self.words:
            if self.name == NVCC and word.startswith("-isystem"):
                yield from ("-isystem", word[8:])
            elif self.name == NVCC and re.fullmatch(r"-x(c|c\+\+|cu)", word):
                yield from ("-x", word[2:])
            else:
                yield word


def _is_option(word: str, pattern: re.Pattern[str]) -> bool:
    """Or a list of options to hand on. A macro's value may quote a command, and is only text."""
    return bool(pattern.match(word)) or word.startswith(("-X", "-Wp,", "--compiler-options="))


def _expanded(arguments: Sequence[str]) -> Iterator[str]:
    """With the content of each response file in its place."""
    words = iter(arguments)
    for word in words:
        option, _, value = word.partition("=")
        if option in ("--options-file", "-optf"):
            path = value or next(words, "")
        elif word.startswith("@"):
            path = word[1:]
        else:
            yield word
            continue
        with open(path, errors="surrogateescape") as file:
            yield from _expanded(shlex.split(file.read()))


def _joined(arguments: Iterable[str], *, is_nvcc: bool) -> Iterator[str]:
    names = _NVCC_NAMES if is_nvcc else _GCC_NAMES
    words = iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if word in ("-Xcompiler", "--compiler-options"):
            yield f"-Xcompiler={next(words, '')}"
        elif word in ("-Xclang", "-Xlinker", "-Xpreprocessor", "-Xptxas", "-Xcudafe"):
            yield from (word, next(words, ""))
        elif word in (*_SEARCH_OPTIONS, "-D", "-U", "-L", "-l", "-x"):
            yield word + next(words, "")
        elif option in names:
            yield names[option] + (value if equals else next(words, ""))
        else:
            yield word


def overrule(command: Command, rules: Rules, folder: str) -> None:
    """Correct `command`. `folder` is the one that holds the rules."""
    _link_one_toolkit(command, rules)
    if command.name != NVCC:  # It does not keep the linker's options in order.
        _drop_unused_toolkit_libraries(command, rules)
        for framework in rules.frameworks:
            for packed in framework.packed_libraries:
                _link_stand_in(command, packed, folder)
    if not command.sources:
        return
    if command.name == NVCC:
        _name_host_compiler(command, os.path.join(folder, "bin"))
    compiled_for = _frameworks_of(command, rules.frameworks)
    _include_one_toolkit(command, rules, is_frameworks=bool(compiled_for))
    if len(compiled_for) == 1:
        _put_headers_first(command, compiled_for[0])
    if compiled_for:
        _raise_standard(command, max(compiled_for, key=lambda framework: _year(framework.standard)), rules)
    # Code that never sees the framework is still linked with code that does, and hands it strings.
    linked_with = compiled_for or [framework for framework in rules.frameworks if framework.is_used]
    if len({framework.cxx11_abi for framework in linked_with}) == 1:
        _set_cxx11_flag(command, linked_with[0])


def _frameworks_of(command: Command, frameworks: Sequence[FrameworkRules]) -> list[FrameworkRules]:
    """Those whose headers its sources include, else those whose folder it searches.

    A build for two frameworks may search both, as when it takes Eigen from TensorFlow for its torch code.
    """
    searched = command.search_path()
    theirs = {folder for framework in frameworks for folder in framework.include_dirs}
    tops = _included_folders(command.sources, [folder for folder in searched if folder not in theirs])
    named = [framework for framework in frameworks if framework.include_dirs[0] in searched]
    likely = [framework for framework in frameworks if framework in named or framework.is_used]
    return [framework for framework in likely if not tops.isdisjoint(framework.header_folders)] or named


def _included_folders(sources: Sequence[str], searched: Sequence[str]) -> set[str]:
    """The first folder of each `#include`, in the sources and in the project's own headers."""
    tops = set()
    files = [os.path.abspath(source) for source in sources]
    for path in files:
        with open(path, errors="replace") as file:
            included = re.findall(r'(?m)^[ \t]*#[ \t]*include[ \t]*([<"])([^">\n]+)', file.read())
        for mark, name in included:
            if "/" in name:
                tops.add(name.partition("/")[0])
            if mark == "<" or len(files) > _MOST_HEADERS:
                continue
            places = (
                os.path.normpath(os.path.join(folder, name)) for folder in (os.path.dirname(path), *searched)
            )
            header = next(filter(os.path.isfile, places), None)
            if header and header not in files:
                files.append(header)
    return tops


def _put_headers_first(command: Command, framework: FrameworkRules) -> None:
    """A framework bundles abseil, protobuf or pybind11, and any other copy gives other symbol names."""
    searched = command.search_path()
    missing = [folder for folder in framework.include_dirs if folder not in searched]
    rivals = {}
    for own in framework.include_dirs:
        names = _names_in(own)
        for folder in searched[: searched.index(own)] if own in searched else searched:
            if folder not in framework.include_dirs and (shared := names & _names_in(folder)):
                rivals[folder] = min(shared)
    for folder, name in rivals.items():
        command.changes.append(
            f"put the headers of {framework.title} ahead of {folder}, which also has {name}"
        )
    if rivals:
        command.put_first(framework.include_dirs)
    elif missing == list(framework.include_dirs):
        command.put_last(missing)
        command.changes.append(f"added the headers of {framework.title}")


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _raise_standard(command: Command, framework: FrameworkRules, rules: Rules) -> None:
    def raised(match: re.Match[str]) -> str:
        if _year(match[3]) >= _year(framework.standard):
            return match[0]
        return f"{match[1]}{match[2]}++{framework.standard}"

    command.replace(_ANSI, "-std=c++98")
    stated = command.matches(_STANDARD)
    dialect, number = stated[-1].group(2, 3) if stated else ("gnu", rules.default_standard)
    if _year(number) >= _year(framework.standard):
        return
    command.replace(_STANDARD, raised)
    if not stated:
        command.words.append(f"-std={'c' if command.name == NVCC else dialect}++{framework.standard}")
    command.changes.append(
        f"raised {dialect}++{number} to {dialect}++{framework.standard}, which {framework.title} needs"
    )


def _year(standard: str) -> int:
    number = _DRAFTS.get(standard, standard)
    if not number.isdecimal():
        return sys.maxsize  # A draft that is later than any known here.
    return 1998 if number == "98" else 2000 + int(number)


def _set_cxx11_flag(command: Command, framework: FrameworkRules) -> None:
    if framework.cxx11_abi is None:
        return
    wanted = str(int(framework.cxx11_abi))
    flag = f"-D_GLIBCXX_USE_CXX11_ABI={wanted}"
    stated = "1"
    for word in command.words:
        if _is_option(word, _CXX11) and (match := _CXX11.search(word)):
            stated = match[1] or "1"
        elif word == "-U_GLIBCXX_USE_CXX11_ABI":
            stated = "1"
    if stated != wanted:
        command.replace(_CXX11, flag)
        command.words.append(flag)
        command.changes.append(f"set _GLIBCXX_USE_CXX11_ABI to {wanted}, as {framework.title} has it")


def _include_one_toolkit(command: Command, rules: Rules, *, is_frameworks: bool) -> None:
    """It runs before the framework's headers are put first, so the toolkit's come second."""
    if not rules.cuda_include_dirs:
        return
    searched = command.search_path()
    toolkits = [folder for folder in searched if os.path.exists(os.path.join(folder, "cuda_runtime_api.h"))]
    if toolkits and toolkits[0] not in rules.cuda_include_dirs:
        command.put_first(rules.cuda_include_dirs)
        command.changes.append(f"put the headers of {rules.cuda_title} ahead of {toolkits[0]}")
    elif toolkits or is_frameworks:  # NVIDIA's wheels spread one toolkit's headers over several folders.
        command.put_last(folder for folder in rules.cuda_include_dirs if folder not in searched)


def _link_one_toolkit(command: Command, rules: Rules) -> None:
    if not rules.cuda_library_dir or not command.stated("-lcudart"):
        return
    toolkits = [
        folder for folder in command.stated("-L") if any("libcudart" in name for name in _names_in(folder))
    ]
    if toolkits and _is_same_file(toolkits[0], rules.cuda_library_dir):
        return
    command.words.insert(0, f"-L{rules.cuda_library_dir}")
    if toolkits:
        command.changes.append(f"put the libraries of {rules.cuda_title} ahead of {toolkits[0]}")


def _drop_unused_toolkit_libraries(command: Command, rules: Rules) -> None:
    """torch's CMake files link NVRTC to everything, which would then load only beside a toolkit."""
    words = []
    for word in command.words:
        in_toolkit = os.path.join(rules.cuda_library_dir, os.path.basename(word))
        if rules.cuda_library_dir and word.endswith(".so") and _is_same_file(word, in_toolkit):
            words += ["-Wl,--push-state,--as-needed", word, "-Wl,--pop-state"]
        else:
            words.append(word)
    command.words = words


def _is_same_file(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _link_stand_in(command: Command, packed: str, folder: str) -> None:
    place, name = os.path.split(packed)
    # The packed library has no soname, so the loader knows it for the one that is open only by its path.
    rpath = f"-Wl,-rpath,{place}"
    stand_in = ["-Wl,--push-state,--no-as-needed", os.path.join(folder, name), "-Wl,--pop-state", rpath]
    words = []
    for word in command.words:
        is_named = word in (f"-l{name[3:-3]}", f"-l:{name}") or _is_same_file(word, packed)
        words += stand_in if is_named else [word]
    if words != command.words:
        # The stand-in defines nothing, which a build's `--no-undefined` would refuse.
        command.words = [*words, "-Wl,-z,undefs"] if "-shared" in words else words
        command.changes.append(f"linked a stand-in for {name}, which is packed")


def names_host_compiler(variables: Mapping[str, str]) -> bool:
    """Return whether they name a compiler for nvcc alone, as is done where the usual one is too new."""
    flags = " ".join(variables.get(f"NVCC_{side}_FLAGS", "") for side in ("PREPEND", "APPEND"))
    return bool(variables.get("NVCC_CCBIN") or re.search(r"-ccbin|--compiler-bindir", flags))


def _name_host_compiler(command: Command, folder: str) -> None:
    if names_host_compiler(command.variables):  # torch names `CC` regardless.
        command.words = [word for word in command.words if not word.startswith(f"-ccbin={folder}/")]
    elif not command.stated("-ccbin="):
        command.words.append(f"-ccbin={folder}/c++")


def _read_rules(path: str) -> Rules:
    with open(path) as file:
        rules = Rules(*json.load(file))
    return rules._replace(frameworks=[FrameworkRules(*framework) for framework in rules.frameworks])


def _rewritten(
    name: str, arguments: list[str], rules: Rules, folder: str
) -> tuple[list[str], dict[str, str]]:
    try:
        command = Command(name, arguments)
    except (OSError, ValueError):  # A response file cannot be read, which is for the compiler to say.
        return arguments, dict(os.environ)
    before = list(command.words)
    overrule(command, rules, folder)
    _tell(REPORT, command.changes)
    _tell(STEP, [os.path.basename(source) for source in command.sources])
    return (arguments if command.words == before else list(command.arguments())), command.variables


def _tell(variable: str, lines: Sequence[str]) -> None:
    if lines and (path := os.environ.get(variable)):
        with open(path, "a", errors="backslashreplace") as file:
            file.write("".join(f"{line}\n" for line in lines))


def _is_run_by_cache() -> bool:
    """Return whether the project has found the cache by itself. sccache could then wait for itself."""
    try:
        return os.readlink(f"/proc/{os.getppid()}/exe").endswith(("/ccache", "/sccache"))
    except OSError:
        return False


def main(rules_file: str, name: str, *given: str) -> None:
    rules, folder = _read_rules(rules_file), os.path.dirname(rules_file)
    arguments, variables = list(given), dict(os.environ)
    compiler = rules.compilers[name]
    # nvcc calls the host's compiler with what was overruled already.
    if variables.get(_INSIDE) != rules_file:
        arguments, variables = _rewritten(name, arguments, rules, folder)
        if "-c" in arguments and not _is_run_by_cache():
            compiler = [*rules.launcher, *compiler]
    # ccache and mpicxx look for the compiler on PATH, and must not find this one.
    path = [
        entry for entry in variables.get("PATH", os.defpath).split(os.pathsep) if entry != f"{folder}/bin"
    ]
    variables |= {"PATH": os.pathsep.join(path), _INSIDE: rules_file}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the compiler would inherit that.
    os.execve(compiler[0], [*compiler, *arguments], variables)


if __name__ == "__main__":
    main(*sys.argv[1:])
