"""A file that cannot load matters only if the package opens it. The real import says whether it does."""

import os
import sysconfig

import pytest

from support import loader
from support.judging import library, verdict_of, words
from support.toy import compile_library
from support.wheels import make_wheel

MACHINE = os.uname().machine
LOAD = "import ctypes, os\ndef load(name): return ctypes.CDLL(os.path.join(__path__[0], name))\n"
MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME"};
PyMODINIT_FUNC PyInit_NAME() { return PyModule_Create(&definition); }
"""


def module(path, *needs):
    """An extension module that needs these sonames, which are nowhere to be found."""
    stubs = [library(path.parent / "stubs" / name) for name in needs]
    source = MODULE.replace("NAME", path.name.partition(".")[0])
    return compile_library(path, source, f"-I{sysconfig.get_path('include')}", "-Wl,--no-as-needed", *stubs)


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    return {
        "ext/_core.so": module(folder / "_core.so"),
        "ext/_dnn.so": module(folder / "_dnn.so", "libcudnn.so.8"),
    }


@pytest.mark.parametrize(
    ("code", "imports"),
    [
        ("from . import _core", True),
        ("from . import (\n    _core,\n    _dnn,\n)", False),
        ("from ext.inner import thing", False),
        ("import ext._dnn as dnn", False),
        ("def later():\n    from . import _dnn", True),
        ("try:\n    from . import _dnn\nexcept ImportError:\n    _dnn = None", True),
        ("try:\n    from . import _dnn\nexcept ImportError as error:\n    raise OSError from error", False),
        ('"""\nimport ext._dnn\n"""\n# import ext._dnn', True),
    ],
)
def test_a_module_that_lacks_a_library(make_venv, judged, modules, code, imports):
    files = {**modules, "ext/__init__.py": code, "ext/inner.py": "from ._dnn import __name__ as thing"}
    verdict, ran = judged(make_venv(), files)
    assert ran == imports and verdict.verdict == ("compatible" if imports else "incompatible")
    assert "libcudnn.so.8" in words(verdict)


def test_a_missing_framework_symbol_counts_though_the_import_passes(toy, make_venv, judged, tmp_path):
    files = {
        "ext/__init__.py": f"import torch\n{LOAD}load('libfirst.so')\ndef operate(): load('liblater.so')",
        "ext/libfirst.so": toy.extension(tmp_path / "libfirst.so", "2.7.1"),
        "ext/liblater.so": toy.extension(tmp_path / "liblater.so", "2.5.1", True),
    }
    environment = make_venv("2.7.1")
    verdict, ran = judged(environment, files, "torch==2.7.1")
    assert ran and environment.run("import ext; ext.operate()", check=False).returncode
    assert (verdict.verdict, verdict.kind) == ("incompatible", "framework-version")


@pytest.mark.parametrize(("code", "imports"), [("from . import _core", True), ("from . import _old", False)])
def test_a_stray_module_for_another_python(make_venv, judged, modules, tmp_path, code, imports):
    stray = f"ext/_old.cpython-39-{MACHINE}-linux-gnu.so"
    files = {
        "ext/__init__.py": code,
        "ext/_core.so": modules["ext/_core.so"],
        stray: module(tmp_path / "_old.so"),
    }
    verdict, ran = judged(make_venv(), files, tag=f"cp39-abi3-linux_{MACHINE}")
    assert ran == imports and verdict.verdict == ("compatible" if imports else "incompatible")


@pytest.mark.parametrize("opens_it", [True, False])
def test_native_code_opens_a_sibling_globally(make_venv, judged, tmp_path, opens_it):
    first = 'dlopen("libbridge.so", RTLD_NOW | RTLD_GLOBAL);' if opens_it else ""
    source = (
        f'#include <dlfcn.h>\nextern "C" int start() {{ {first} return !dlopen("libplug.so", RTLD_NOW); }}'
    )
    files = {
        "ext/__init__.py": f"{LOAD}assert not load('libhost.so').start()  # It opens libplug.so.",
        "ext/libhost.so": compile_library(tmp_path / "libhost.so", source, "-Wl,-rpath,$ORIGIN"),
        "ext/libbridge.so": library(tmp_path / "libbridge.so", defines=["get_host"]),
        "ext/libplug.so": library(tmp_path / "libplug.so", uses=["get_host"]),
    }
    verdict, ran = judged(make_venv(), files)
    assert ran == opens_it and verdict.verdict == ("compatible" if ran else "incompatible")
    assert ("Assumed: Its native code loads ext/libbridge.so first" in words(verdict)) == ran


@pytest.mark.parametrize("tests_first", [True, False])
def test_builds_for_older_releases_only(toy, make_venv, judged, tmp_path, tests_first):
    code = "load('libaddon_torch' + ''.join(torch.__version__.split('.')[:2]) + '.so')"
    guard = "if not hasattr(torch, 'version'): " if tests_first else ""
    files = {"ext/__init__.py": f"import torch\n{LOAD}{guard}{code}"}
    for release, name in (("2.5.1", "libaddon_torch25.so"), ("2.7.1", "libaddon_torch27.so")):
        files[f"ext/{name}"] = toy.extension(tmp_path / name, release)
    verdict, ran = judged(make_venv("2.13.0"), files, "torch")
    assert ran == tests_first and verdict.verdict == ("unproven" if ran else "incompatible")
    assert "none for 2.13" in verdict.summary


def test_a_plug_in_of_a_program_outside_python_s_path(make_venv, tmp_path):
    plugin = library(tmp_path / "libplugin.so", uses=["exported_by_the_program"])
    wheel = make_wheel(tmp_path, "tool", "1", {"tool-1.data/data/lib/libplugin.so": plugin})
    environment = make_venv()
    environment.uv("install", wheel)
    assert not loader.ask(environment.python, None, [plugin])[str(plugin)]["loads"]
    for verdict in (verdict_of("tool", environment), verdict_of(wheel, make_venv())):
        assert verdict.verdict == "compatible" and not verdict.binaries[0].loads


@pytest.mark.parametrize(
    ("code", "imports"),
    [
        ("FOR_WORKERS = {'LD_PRELOAD': 'liballoc.so'}", True),
        (f"{LOAD}load('liballoc.so')  # Not with LD_PRELOAD.", False),
    ],
)
def test_a_library_that_only_dlopen_refuses(make_venv, judged, tmp_path, code, imports):
    source = "__thread char cache[4096];\nchar* get() { return cache; }"
    allocator = compile_library(tmp_path / "liballoc.so", source, "-ftls-model=initial-exec")
    verdict, ran = judged(make_venv(), {"ext/__init__.py": code, "ext/liballoc.so": allocator})
    assert ran == imports and verdict.verdict == ("compatible" if imports else "incompatible")
    if not imports:
        assert verdict.kind == "system-runtime" and verdict.fix.startswith("export GLIBC_TUNABLES=")


def test_an_adapter_for_a_framework_that_the_package_does_without(toy, make_venv, judged, modules, tmp_path):
    files = {
        "ext/_core.so": modules["ext/_core.so"],
        "ext/_bridge.so": toy.extension(tmp_path / "_b.so", "2.7.1"),
    }
    verdict, ran = judged(make_venv(), {**files, "ext/__init__.py": "from . import _core"})
    assert ran and verdict.verdict == "compatible"
    verdict, ran = judged(make_venv(), {**files, "ext/__init__.py": "import torch\nfrom . import _core"})
    assert not ran and verdict.verdict == "incompatible"


def test_a_wrong_tag_of_an_installed_package(make_venv, modules, tmp_path):
    def installed(files):
        wheel = make_wheel(tmp_path, "ext", "1", files, tag=f"cp36-cp36m-linux_{MACHINE}")
        return verdict_of("ext", make_venv().unpack(wheel))

    plain = installed({"ext/libplain.so": library(tmp_path / "libplain.so")})
    assert plain.verdict == "compatible" and "cp36-cp36m" in words(plain)
    assert installed({"ext/_core.so": modules["ext/_core.so"]}).verdict == "incompatible"


@pytest.mark.parametrize("preloads", [True, False])
def test_a_torch_that_preloads_rocm_s_wheels(toy, make_venv, judged, tmp_path, preloads):
    environment = make_venv("2.7.1")
    torch = environment.site / "torch"
    hip = library(environment.site / "_rocm_sdk_core/lib/libamdhip64.so.7", defines=["hipMalloc"])
    (torch / "version.py").write_text("__version__ = '2.7.1'\ncuda = None\nhip = '7.0.1'\n")
    if preloads:
        opening = f"ctypes.CDLL(f'{hip.parent}/lib{{name}}.so.7', ctypes.RTLD_GLOBAL)"
        (torch / "_rocm_init.py").write_text(f"import ctypes\nfor name in ['amdhip64']: {opening}\n")
        (torch / "__init__.py").write_text("from . import _rocm_init\n" + (torch / "__init__.py").read_text())
    files = {
        "ext/__init__.py": f"import torch\n{LOAD}load('_C.so')",
        "ext/_C.so": toy.extension(tmp_path / "_C.so", "2.7.1", arguments=[hip]),
    }
    verdict, ran = judged(environment, files, "torch==2.7.1")
    assert ran == preloads and verdict.verdict == ("compatible" if ran else "incompatible")


def test_a_framework_is_evidence_for_itself(make_venv):
    verdict = verdict_of("torch", make_venv("2.7.1"))
    assert verdict.verdict == "compatible" and "torch 2.7.1 itself" in verdict.summary
