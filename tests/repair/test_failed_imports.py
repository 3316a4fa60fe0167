"""Two releases that disagree about a Python name: found by a real import, and repaired until it runs."""

import json
import py_compile
import shlex
from py_compile import PycInvalidationMode

import pytest

from support.breakage import LOADS
from support.cli import abi_pin, report
from support.judging import library
from support.toy import compile_library
from support.wheels import make_pure_sdist, make_wheel

PURE = "py3-none-any"


def releases(scene, name, codes, installed=None, requires=()):
    for version, code in codes.items():
        files = code if isinstance(code, dict) else {"__init__": code}
        files = {f"{name}/__init__.py": ""} | {f"{name}/{module}.py": text for module, text in files.items()}
        scene.offer(name, version, files, requires, installed=version == installed, tag=PURE)


def repaired(scene, statement, *options, **more):
    """Return the versions that changed."""
    assert not scene.runs(statement)
    before, torch = scene.versions(), scene.venv.snapshot("torch")
    scene.doctor(*(options or ("--run", statement)), "--fix", "--yes", **more)
    assert scene.runs(statement) and scene.venv.snapshot("torch") == torch
    return dict(scene.versions().items() - before.items())


@pytest.mark.parametrize(
    ("asking", "having", "lacking"),
    [
        ("from base import Dropped", "Dropped = 1", "# Dropped is gone"),
        ("import base\nbase.dropped", "dropped = 1", "def __getattr__(name): raise AttributeError(name)"),
        ("import base.dropped", {"dropped": ""}, ""),
        ("import base\nbase.Job(dropped=1)", "def Job(dropped): pass", "def Job(): pass"),
        ("from base import Job\nJob().dropped", "class Job: dropped = 1", "class Job: pass"),
        ("try: from base import A\nexcept ImportError: raise RuntimeError('no')", "A = 1", ""),
    ],
    ids=["name", "lazy-attribute", "submodule", "keyword", "attribute", "wrapped"],
)
def test_the_provider_goes_back_to_its_nearest_release_that_has_the_name(scene, asking, having, lacking):
    codes = {f"{major}.0": having if major < 4 else lacking for major in range(1, 8)}
    releases(scene, "base", codes, installed="6.0")
    releases(scene, "addon", {"1.0": asking}, "1.0", ["base"])
    (problem,) = scene.doctor("--import", status=1)["problems"]
    assert (problem["package"], problem["kind"]) == ("addon", "dependency-skew") and "base 6.0" in problem[
        "detail"
    ]
    assert repaired(scene, "import addon", "--import") == {"base": "3.0"}


def test_a_newer_importer_comes_first_and_goes_no_further_than_it_must(scene):
    releases(scene, "base", {"1.0": "old = 1", "2.0": ""}, "2.0")
    releases(
        scene,
        "addon",
        {"1.0": "from base import old", "1.1": "from base import old", "1.2": "a = 1", "2.0": "a = 1"},
        "1.0",
    )
    assert "No import was run" in abi_pin("doctor", "--python", scene.venv.prefix).stdout
    assert repaired(scene, "import addon", "--import") == {"addon": "1.2"}


def test_the_provider_moves_before_the_importer_takes_a_new_major_version(scene):
    releases(scene, "base", {"1.0": "old = 1", "2.0": ""}, "2.0")
    releases(scene, "addon", {"1.0": "from base import old", "2.0": "a = 1"}, "1.0")
    assert repaired(scene, "import addon", "--import") == {"base": "1.0"}


def test_another_package_is_not_built_for_the_sake_of_a_guess(scene):
    releases(scene, "base", {"1.0": "old = 1", "2.0": ""}, "2.0")
    releases(scene, "addon", {"1.0": "from base import old", "2.0": "a = 1"}, "1.0")
    releases(scene, "other", {"1.5": ""}, "1.5", ["base>=2"])
    scene.server.publish(make_pure_sdist(scene.folder, "other", "1.1", requires=["base"]))
    assert repaired(scene, "import addon") == {"addon": "2.0"}


def test_explain_leaves_a_bound_on_a_shared_dependency_to_the_solver(scene):
    refusal = "def make(): raise TypeError('Descriptors cannot be created directly.')"
    releases(scene, "protobuf", {"3.0": "make = int", "4.0": refusal}, "4.0")
    releases(scene, "addon", {"1.0": "import protobuf\nprotobuf.make()", "1.1": "a = 1"}, "1.0", ["protobuf"])
    releases(scene, "other", {"1.0": ""}, "1.0", ["protobuf>=4"])
    error = scene.venv.run("import addon", check=False).stderr
    shown = scene.shell(f"abi-pin explain --json --python {scene.venv.prefix}", input=error).stdout
    scene.type(json.loads(shown)["causes"][0]["fix"], "y\n")
    assert scene.runs("import addon") and scene.versions()["protobuf"] == "4.0"


@pytest.mark.parametrize(("module", "version"), [("pkg_resources", "80.0"), ("setuptools", "82.0")])
def test_a_module_that_the_author_took_for_granted(scene, module, version):
    for offered, files in (("80.0", {"pkg_resources.py": "a = 1"}), ("82.0", {})):
        scene.offer("setuptools", offered, {"setuptools/__init__.py": "a = 1", **files}, tag=PURE)
    releases(scene, "addon", {"1.0": f"import {module}"}, "1.0")
    assert repaired(scene, "import addon", "--import") == {"setuptools": version}


@pytest.mark.parametrize("installed", [None, "82.0"])
def test_resolve_and_a_module_that_the_author_took_for_granted(scene, installed):
    """One that is absent is added. An installed one changes only by the Fix, and torch is not blamed."""
    for version, files in (("80.0", {"pkg_resources.py": "a = 1"}), ("82.0", {})):
        files = {"setuptools/__init__.py": "a = 1", **files}
        scene.offer("setuptools", version, files, tag=PURE, installed=version == installed)
    scene.extension("ext", "1.0", "2.7.1", code="\nimport pkg_resources")
    scene.extension("ext", "2.0", "2.13.0")
    words = "resolve", "ext", "--install", "--python", scene.venv.prefix
    (row,) = report(*words, env=scene.variables, status=1 if installed else 0)["resolutions"]
    if installed:
        assert scene.versions()["setuptools"] == installed and not (row["choice"] or row["would_work_with"])
        scene.type(row["fix"])
    assert scene.runs("import ext")


def test_a_framework_that_is_absent_is_not_imported_for_a_package_that_also_serves_it(scene):
    adapter = library(scene.folder / "tf.so", needs=["libtensorflow_framework.so.2"])
    binary = scene.built("2.7.1/_C.so", scene.toy.extension, "2.7.1", True)
    files = {
        "ext/__init__.py": "import torch\n" + LOADS.format("_C.so"),
        "ext/_C.so": binary,
        "ext/tf.so": adapter,
    }
    scene.offer("ext", "1.0", files, ["torch==2.7.1"])
    report("resolve", "ext", "--install", "--python", scene.venv.prefix, env=scene.variables)
    assert scene.runs("import ext") and not scene.doctor("--import")["warnings"]


def test_a_package_that_moves_along_may_fail_as_it_did_before(scene):
    scene.extension("ext", "1.0", "2.7.1")
    scene.extension("ext", "2.0", "2.13.0", installed=True)
    for version in ("1.0", "2.0"):
        releases(scene, "plugin", {version: "import optional"}, "2.0", [f"ext=={version}"])
    scene.doctor("--fix", "--yes")
    assert scene.runs("import ext") and scene.versions()["plugin"] == "1.0"


@pytest.mark.parametrize("route", ["resolve", "doctor"])
def test_a_driver_that_is_absent_hides_no_lacking_module(scene, route):
    needs_driver = "import os\nif 'HAS_DRIVER' not in os.environ: raise OSError('Found no NVIDIA driver')"
    releases(scene, "base", {"1.0": {"__init__": needs_driver, "old": ""}}, "1.0")
    codes = {"1.0": "import base.old", "2.0": "import base.old\nfrom base.new import work"}
    releases(scene, "addon", codes, "2.0" if route == "doctor" else None, ["base"])
    if route == "doctor":
        scene.doctor("--import", "--fix", "--yes")
    else:
        report("resolve", "addon", "--install", "--python", scene.venv.prefix, env=scene.variables)
    assert scene.runs("import os; os.environ['HAS_DRIVER'] = '1'; import addon")


def test_a_part_that_must_be_imported_after_its_whole(scene):
    releases(scene, "whole", {"1.0": ""}, "1.0", ["whole-binary; extra == 'binary'"])
    releases(scene, "whole_binary", {"1.0": "import sys\nassert 'whole' in sys.modules"}, "1.0")
    assert not scene.doctor("--import")["warnings"]


def test_a_provider_that_is_too_old_and_a_failure_inside_a_function(scene):
    releases(scene, "base", {"1.0": "", "1.1": "", "1.2": "new = 1", "2.0": "new = 1"}, "1.0")
    releases(scene, "addon", {"1.0": "import base\ndef work(): return base.new"}, "1.0", ["base"])
    scene.doctor("--import")
    assert repaired(scene, "import addon; addon.work()") == {"base": "1.2"}


def test_where_no_name_tells_the_release_of_the_importers_day_is_tried(scene):
    def offer(name, version, code, year):
        wheel = make_wheel(scene.folder, name, version, {f"{name}.py": code}, tag=PURE)
        scene.server.publish(wheel, form="json", uploaded=f"{year}-01-01T00:00:00Z")
        return wheel

    bases = [
        offer("base", f"{major}.0", f"def check(): assert {major} < 3", 2010 + major) for major in range(1, 9)
    ]
    scene.venv.unpack(bases[-1]).unpack(offer("addon", "1.0", "import base\nbase.check()", 2012))
    assert repaired(scene, "import addon") == {"base": "2.0"}


def test_a_release_is_not_judged_by_the_bytecode_of_the_one_that_it_replaced(scene):
    scene.offer("base", "1.0", {"base.py": "old = 1"}, tag=PURE)
    scene.offer("base", "2.0", {"base.py": "new = 1"}, tag=PURE, installed=True)
    releases(scene, "addon", {"1.0": "from base import old"}, "1.0", ["base"])
    # As stale as bytecode is whose source has the same size, and was written in the same second.
    py_compile.compile(scene.venv.site / "base.py", invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    assert repaired(scene, "import addon") == {"base": "1.0"}


def test_one_cure_leads_to_the_next_failure(scene):
    for name in ("one", "two"):
        releases(scene, name, {"1.0": "old = 1", "2.0": ""}, "2.0")
    releases(scene, "addon", {"1.0": "from one import old\nfrom two import old"}, "1.0", ["one", "two"])
    assert repaired(scene, "import addon") == {"one": "1.0", "two": "1.0"}


def test_a_cure_that_breaks_another_package_is_undone(scene):
    releases(scene, "base", {"1.0": "old = 1", "2.0": "new = 1"}, "2.0")
    releases(scene, "addon", {"1.0": "from base import old"}, "1.0", ["base"])
    releases(scene, "between", {"1.0": ""}, "1.0", ["base"])
    releases(scene, "other", {"1.0": "from base import new"}, "1.0", ["between"])
    before = scene.venv.contents()
    found = scene.doctor("--run", "import addon", "--fix", "--yes", status=1)
    assert "base<=1.0" in found["obstacles"][0]["detail"] and scene.venv.contents() == before
    assert scene.runs("import other")


def test_a_release_that_switches_the_framework_off_is_no_repair(scene):
    releases(scene, "addon", {"1.0": "import torch", "2.0": "import torch\ntorch.later"}, "2.0", ["torch"])
    releases(scene, "addon", {"3.0": "has_torch = False"}, None, ["torch>=9; extra == 'torch'"])
    assert repaired(scene, "import addon", "--import") == {"addon": "1.0"}


def test_an_importer_that_has_only_sdists(scene):
    releases(scene, "addon", {"1.0": "from torch import gone"}, "1.0")
    scene.server.publish(make_pure_sdist(scene.folder, "addon", "2.0", requires=["helper"]))
    assert repaired(scene, "import addon") == {"addon": "2.0"}


def test_what_only_another_release_of_a_pinned_part_has_is_a_choice(scene):
    for version, code in (("1.0", ""), ("2.0", "new = 1")):
        scene.offer("part", version, {"part.py": code}, installed=version == "1.0", tag=PURE)
    scene.uninstall("torch")
    scene.offer("torch", "2.7.1", scene.torch_files, [*scene.torch_requires, "part==1.0"], installed=True)
    releases(scene, "addon", {"1.0": "from part import new"}, "1.0")
    found = scene.doctor("--import", "--fix", "--yes", status=1)
    assert not found["applied"]
    scene.type(found["choices"][0]["fix"])
    assert scene.runs("import addon")


def test_symbols_that_only_a_later_library_of_the_frameworks_has(scene):
    later = library(scene.folder / "later/libnccl.so.2", ["ncclInit", "ncclRegister", "ncclLater"])
    scene.offer("nvidia-nccl-cu12", "2.31.0", {"nvidia/nccl/lib/libnccl.so.2": later})
    binary = library(
        scene.folder / "m.abi3.so",
        uses=["ncclLater"],
        needs=[later],
        options=["-Wl,-rpath,$ORIGIN/../nvidia/nccl/lib"],
    )
    scene.offer(
        "addon",
        "1.0",
        {"addon/__init__.py": LOADS.format("m.abi3.so"), "addon/m.abi3.so": binary},
        installed=True,
    )
    found = scene.doctor("--fix", "--yes", status=1)
    assert "nvidia-nccl-cu12 2.21.5" in found["problems"][0]["detail"] and not scene.runs("import addon")
    scene.type(found["choices"][0]["fix"])
    assert scene.runs("import addon")


def test_packages_that_are_released_together_move_together(scene):
    for version, built_for in (("1.0", "2.7.1"), ("2.0", "2.5.1")):
        is_installed = version == "2.0"
        scene.extension("core", version, built_for, f"version = {version}", installed=is_installed)
        code, extra = f"import core\nassert core.version == {version}", f"core=={version}; extra == 'core'"
        scene.offer("meta", version, {"meta.py": code}, [extra], installed=is_installed, tag=PURE)
    scene.doctor("--fix", "--yes")
    assert scene.runs("import meta")


def test_what_is_optional_or_the_machines_is_only_a_warning(scene):
    releases(scene, "plots", {"1.0": "import matplotlib"}, "1.0", ["matplotlib; extra == 'all'"])
    releases(scene, "gui", {"1.0": "raise RuntimeError('cannot open display')"}, "1.0")
    releases(scene, "fast", {"1.0": "raise RuntimeError('Found no NVIDIA driver')"}, "1.0", ["torch"])
    found = scene.doctor("--import")
    assert {each["package"] for each in found["warnings"]} == {"plots", "gui", "fast"}
    scene.doctor("--run", "import fast", status=1)
    releases(scene, "matplotlib", {"1.0": "", "2.0": ""})
    assert repaired(scene, "import plots") == {"matplotlib": "2.0"}


def test_the_users_own_line(scene):
    (scene.cwd / "mine.py").write_text("from base import old")
    releases(scene, "base", {"1.0": "old = 1", "2.0": ""}, "2.0")
    assert repaired(scene, "import mine") == {"base": "1.0"}
    for statement in ("assert 0", "raise SystemExit(3)", "import os; os.abort()", "import absent"):
        assert not scene.doctor("--run", statement, "--fix", "--yes", status=1)["applied"]
    assert scene.doctor("--run", "from torch import gone", "--fix", "--yes", status=1)["obstacles"]
    assert "line of Python" in scene.doctor("--run", "import", status=2)["error"]["message"]


def test_resolve_takes_the_dependency_that_the_release_works_with(scene):
    releases(scene, "base", {"1.0": "old = 1", "2.0": ""})
    releases(scene, "addon", {"1.0": "from base import old"}, None, ["base"])
    report("resolve", "addon", "--install", "--python", scene.venv.prefix, env=scene.variables)
    assert scene.runs("import addon")


@pytest.mark.parametrize("code", ["from base import old", "import base\ndef work(): base.old"])
def test_explain_confirms_it_from_the_files_and_its_fix_works(scene, code):
    releases(scene, "base", {"1.0": "old = 1", "2.0": ""}, "2.0")
    releases(scene, "addon", {"1.0": f"{code}\nwork = globals().get('work', int)"}, "1.0", ["base"])
    statement = "import addon; addon.work()"
    error = scene.shell(shlex.join([str(scene.venv.python), "-c", statement]), check=False).stderr

    def first():
        return json.loads(
            scene.shell(f"abi-pin explain --json --python {scene.venv.prefix}", input=error).stdout
        )["causes"][0]

    cause = first()
    assert cause["confirmed"] and "addon 1.0" in cause["detail"] and "base 2.0" in cause["detail"]
    scene.type(cause["fix"], "y\n")
    assert scene.runs(statement) and not first()["confirmed"]


def test_explains_fix_is_for_the_import_that_the_user_made(scene):
    """`addon` fails inside `middle`, and then by itself. A program that `-m` runs is not imported."""
    releases(scene, "base", {"1.0": "old = older = 1", "2.0": "old = 1", "3.0": ""}, "3.0")
    releases(scene, "middle", {"1.0": "from base import old"}, "1.0", ["base"])
    releases(scene, "addon", {"1.0": "import middle\nfrom base import older"}, "1.0", ["base", "middle"])
    (scene.venv.site / "program.py").write_text("import addon")
    error = scene.shell(f"{scene.venv.python} -m program", check=False).stderr
    shown = scene.shell(f"abi-pin explain --json --python {scene.venv.prefix}", input=error).stdout
    fix = json.loads(shown)["causes"][0]["fix"]
    assert "'import addon, middle'" in fix
    scene.type(f"{fix} --yes")
    assert scene.runs("import program")


@pytest.mark.parametrize("is_own", [True, False])
def test_a_library_that_the_code_loads_first_is_not_absent(scene, is_own):
    part = library(scene.folder / "libcudnn_adv.so.9", ["cudnnPart"])
    scene.offer("nvidia-cudnn-cu12", "9.5", {"nvidia/cudnn/lib/libcudnn_adv.so.9": part}, installed=True)
    code = "import ctypes, glob\nfor path in glob.glob(__path__[0] + '/../nvidia/cudnn/lib/*'):\n"
    code += "    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)\n" + LOADS.format("m.abi3.so")
    files = {"addon/m.abi3.so": library(scene.folder / "m.abi3.so", uses=["cudnnPart"], needs=[part])}
    scene.offer("addon", "1.0", {"addon/__init__.py": code} | (files if is_own else {}), installed=True)
    if not is_own:
        scene.offer("addon-cu12", "1.0", files, installed=True)
    assert scene.runs("import addon")
    scene.doctor(status=0 if is_own else 1)
    scene.doctor("--import")


@pytest.mark.parametrize(("major", "gpu", "status"), [(8, "sm_90", 1), (9, "sm_90", 0), (8, None, 0)])
def test_a_library_that_is_opened_by_name_on_a_gpu(scene, major, gpu, status):
    part = library(scene.folder / "libcudnn_ops.so.9")
    scene.offer("nvidia-cudnn-cu12", "9.5", {"nvidia/cudnn/lib/libcudnn_ops.so.9": part}, installed=True)
    source = "#include <dlfcn.h>\n"
    source += f'extern "C" bool work() {{ return dlopen("libcudnn_ops.so.{major}", RTLD_NOW); }}'
    binary = compile_library(scene.folder / "m.abi3.so", source, "-Wl,-rpath,$ORIGIN/../nvidia/cudnn/lib")
    scene.offer("addon", "1.0", {"addon/__init__.py": "", "addon/m.abi3.so": binary}, installed=True)
    assert scene.runs(
        f"import ctypes; assert ctypes.CDLL('{scene.venv.site}/addon/m.abi3.so').work() & 1"
    ) == (major == 9)
    scene.doctor(*(["--gpu", gpu] if gpu else []), status=status)
