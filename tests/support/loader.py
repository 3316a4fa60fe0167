"""The real dynamic loader as the oracle of the link check.

Run as a program in the environment under test: `loader.py MODULE FILE...` imports MODULE (or nothing, for
`-`), and prints for each FILE what `dlopen` and `ldd -r` make of it. It knows nothing of abi-pin.
"""

import ctypes
import json
import os
import re
import subprocess
import sys


def ask(python, module, files, **options):
    """For each file: `loads`, `error`, `missing_libraries`, and `missing_symbols` where they are known."""
    from support.environments import run

    result = run(python, "-I", __file__, module or "-", *files, **{"cwd": "/", **options})
    return json.loads(result.stdout.splitlines()[-1])


def _dlopen(path, siblings, depth=0):
    """As a package does: when a library is not found and the package has it, open that first."""
    while True:
        try:
            ctypes.CDLL(path, os.RTLD_NOW)
            return None
        except OSError as error:
            absent = re.match(r"([^/:]+): cannot open shared object", str(error))
            choices = siblings.pop(absent[1], None) if absent and depth < 20 else None
            if not choices:
                return str(error)
            if failure := _dlopen(_nearest(choices, path), siblings, depth + 1):
                return failure


def _nearest(choices, path):
    return max(choices, key=lambda choice: len(os.path.commonpath([choice, path])))


def _in_child(path, siblings):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        error = _dlopen(path, dict(siblings))
        if error and error.partition(":")[0] in siblings:
            # A library with no soname answers to its name only once another has found it by that name.
            for choices in siblings.values():
                _dlopen(_nearest(choices, path), {})
            error = _dlopen(path, {})
        os.write(writer, (error or "").encode()[:4000])
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)  # A crash comes from an initialiser, and so after every symbol was bound.
    with os.fdopen(reader) as file:
        return file.read() or None


def _trace(path, siblings):
    """`ldd -r`, shown the libraries that this process has, less what its global scope supplies."""
    with open("/proc/self/maps") as maps:
        mapped = [line[line.find("/") :].strip() for line in maps if ".so" in line and "/" in line]
    folders = [os.path.dirname(each) for each in (*mapped, *(_nearest(c, path) for c in siblings.values()))]
    variables = {**os.environ, "LD_LIBRARY_PATH": ":".join(dict.fromkeys(folders))}
    listing = subprocess.run(["ldd", "-r", path], env=variables, capture_output=True, text=True)
    text = listing.stdout + listing.stderr
    program = ctypes.CDLL(None)
    program.dlsym.restype = ctypes.c_void_p
    undefined = set(re.findall(r"undefined symbol: ([^\s,]+)", text))
    handle = ctypes.c_void_p(program._handle)
    symbols = sorted(name for name in undefined if not program.dlsym(handle, name.encode()))
    return sorted(set(re.findall(r"(\S+) => not found", text))), symbols


def _names(path):
    dynamic = subprocess.run(["objdump", "-p", path], capture_output=True, text=True).stdout
    return {os.path.basename(path), *re.findall(r"SONAME +(\S+)", dynamic)}


def _main(module, *files):
    siblings = {}
    for path in files:
        for name in _names(path):
            siblings.setdefault(name, []).append(path)
    if module != "-":
        __import__(module)
    answers = {}
    for path in files:
        error = _in_child(path, siblings)
        libraries, symbols = _trace(path, siblings) if error else ([], [])
        answers[path] = {
            "loads": error is None,
            "error": error,
            "missing_libraries": libraries,
            "missing_symbols": None if libraries else symbols,
        }
    print("\n" + json.dumps(answers))


if __name__ == "__main__":
    _main(*sys.argv[1:])
