"""Each kind of Fix, typed as it is printed and carried out by `doctor --fix`. The problem must be gone."""

import json
import re
import shlex
from pathlib import Path
from urllib.parse import quote

import pytest

from support import breakage
from support.breakage import LEFT_TO_THE_USER, REPAIRED, extension_without_its_framework
from support.cli import abi_pin, report
from support.environments import UV, Venv, run
from support.fix_kinds import kinds_in_the_code
from support.installing import without_abi_pin
from support.judging import library
from support.server import Server
from support.wheels import make_pure_sdist, make_wheel

PIP = pytest.param("pip", marks=pytest.mark.slow)


@pytest.mark.parametrize("tool", ["uv", PIP])
@pytest.mark.parametrize("fault", [*REPAIRED, *LEFT_TO_THE_USER])
def test_the_printed_fix(scene, fault, tool):
    culprit, statement = fault(scene)
    assert not scene.runs(statement)
    problems = scene.doctor(status=1)["problems"]
    assert culprit in [each["package"] for each in problems]
    assert not scene.server.requests
    for fix in dict.fromkeys(each["fix"] for each in problems):
        assert ("uv pip" if tool == "pip" else "-m pip") not in fix
        scene.type(fix)
    assert scene.runs(statement)
    assert scene.versions()["torch"] == "2.7.1"
    scene.doctor()


@pytest.mark.parametrize("tool", ["uv", PIP])
@pytest.mark.parametrize("fault", REPAIRED)
def test_the_repair(scene, fault):
    culprit, statement = fault(scene)
    torch = scene.venv.snapshot("torch")
    done = scene.doctor("--fix", "--yes")
    assert done["applied"] and culprit in [each["package"] for each in done["repaired"]]
    assert scene.runs(statement)
    assert scene.versions()["torch"] == "2.7.1"
    if fault is not extension_without_its_framework and "torch" not in [
        row["package"] for row in done["plan"]
    ]:
        assert scene.venv.snapshot("torch") == torch


@pytest.mark.parametrize("fault", LEFT_TO_THE_USER)
def test_what_only_the_user_can_do_is_left(scene, fault):
    fault(scene)
    before = scene.venv.contents()
    done = scene.doctor("--fix", "--yes", status=1)
    assert [(row["action"], row["detail"]) for row in done["plan"]] == [
        ("manual", done["problems"][0]["fix"])
    ]
    assert not done["applied"] and scene.venv.contents() == before


def fix_of(scene, command, *arguments, **options):
    found = report(
        command, *arguments, "--python", scene.venv.prefix, env=scene.variables, status=None, **options
    )
    (rows,) = (found[key] for key in ("targets", "resolutions", "causes", "problems") if key in found)
    return rows[0]["fix"]


def test_the_fixes_of_check_and_explain(scene):
    _, audio = breakage.extension_for_another_torch(scene)
    scene.type(fix_of(scene, "check", "audio"))
    assert scene.runs(audio)
    _, stats = breakage.numpy_1_build(scene)
    error = scene.venv.run(stats, check=False).stderr
    (cause,) = report("explain", "--no-env", input=error)["causes"]
    scene.type(f"VIRTUAL_ENV={scene.venv.prefix} uv {cause['fix']}")
    assert scene.runs(stats)


def test_the_fixes_of_resolve(scene):
    scene.extension("unpinned", "1.0", "2.7.1", requires=[])
    scene.type(fix_of(scene, "resolve", "unpinned"))
    scene.server.publish(make_pure_sdist(scene.folder, "source", "1.0"))
    scene.type(fix_of(scene, "resolve", "source", "--no-build"))
    assert scene.runs("import unpinned, source")
    scene.uninstall("torch")
    scene.extension("vision", "1.0", "2.7.1")
    scene.extension("bare", "1.0", "2.7.1", requires=[])
    assert "bare 1.0: installed" in scene.shell(fix_of(scene, "resolve", "bare", "torch")).stdout
    scene.uninstall("bare"), scene.uninstall("torch")
    scene.type(fix_of(scene, "resolve", "vision", "--install"))
    assert scene.runs("import vision")


@pytest.mark.parametrize("command", ["check", "doctor", "resolve"])
def test_a_fix_for_a_recorded_build_is_for_that_build_and_installs_nothing(scene, command):
    """`resolve` has a Fix only where the release that fits is unproven."""
    scene.extension("vision", "1.0", "2.13.0", requires=[] if command == "resolve" else ["torch==2.13.0"])
    scene.extension("vision", "2.0", "2.7.1", installed=True)
    abi_pin("db", "add", scene.toy.wheel(scene.folder, "2.13.0"))
    (build,) = (each["id"] for each in report("db", "list", "--local")["builds"])
    words = ["--with", build] if command == "doctor" else ["vision", "--against", build]
    fix, before = fix_of(scene, command, *words), scene.versions()
    assert "vision 1.0" in scene.shell(fix).stdout
    assert scene.versions() == before


def fix_in_the_system(scene, *words):
    words = ["abi-pin", *words, "--json", "--python", str(scene.venv.prefix)]
    found = json.loads(scene.shell(shlex.join(words), check=False).stdout)
    return (found.get("problems") or found["resolutions"])[0]["fix"]


@pytest.mark.parametrize(
    ("manager", "is_updated", "start"),
    [
        ("apt-get", True, "apt-get install"),
        ("apt-get", False, "apt-get update && apt-get install"),
        pytest.param("dnf", False, "dnf install", marks=pytest.mark.slow),
    ],
)
def test_a_library_of_the_system(scene, manager, is_updated, start):
    statement = breakage.library_of_the_system(scene, manager)
    if is_updated:
        scene.system.run("apt-get", "update")
    assert not scene.runs(statement)
    fix = fix_in_the_system(scene, "doctor")
    assert fix.startswith(start)
    scene.type(fix, answer="y\n")
    assert scene.runs(statement)
    scene.shell(f"abi-pin doctor --python {scene.venv.prefix}")


def test_a_release_that_lacks_only_a_system_library(scene):
    """On a Debian that has a dnf too."""
    statement = breakage.library_of_the_system(scene, installed=False)
    scene.system.run("ln", "-sf", "false", "/usr/bin/dnf")
    scene.type(fix_in_the_system(scene, "resolve", "gui"))
    assert scene.runs(statement)


def test_the_fix_for_drift(scene):
    pins = scene.folder / "pins.txt"
    scene.extension("vision", "1.0", "2.7.1")
    report("resolve", "vision", "--pin", pins, "--python", scene.venv.prefix, env=scene.variables)
    scene.type(fix_of(scene, "doctor", "--pin", pins))
    scene.doctor("--pin", pins)
    scene.uninstall("torch")
    scene.toy.install(scene.venv, "2.7.1", False)
    assert not scene.runs("import vision")
    problems = scene.doctor("--pin", pins, status=1)["problems"]
    scene.type(next(each["fix"] for each in problems if "was resolved for" in each["detail"]))
    assert scene.runs("import vision")
    scene.doctor("--pin", pins)


def test_a_variable_that_names_no_framework(scene):
    scene.variables["ABI_PIN_NCCL_HOME"] = str(scene.cwd)
    command = ("probe", "--python", scene.venv.prefix)
    scene.type(report(*command, env=scene.variables, status=2)["error"]["fix"])
    assert report(*command, env=scene.variables)["frameworks"]


def test_a_smoke_test_gives_the_evidence_that_was_lacking(scene):
    scene.extension("unpinned", "1.0", "2.7.1", requires=[], installed=True)
    fix = fix_of(scene, "check", "unpinned")
    operation = "import ctypes, unpinned; assert ctypes.CDLL(unpinned.__path__[0] + '/_C.so').apply(20) == 41"
    scene.type(fix.replace("CODE_THAT_RUNS_AN_OPERATION", shlex.quote(operation)))
    report("check", "unpinned", "--strict", "--python", scene.venv.prefix)


def test_a_uv_project_gains_the_framework_that_it_lacks(scene):
    scene.extension("vision", "1.0", "2.7.1", requires=scene.torch_requires)
    project = '[project]\nname = "job"\nversion = "0"\ndependencies = ["vision"]\n'
    (scene.cwd / "pyproject.toml").write_text(project)
    scene.variables["UV_PYTHON"] = str(scene.venv.python.resolve())
    scene.shell(f"{UV} sync")
    scene.venv = Venv(scene.cwd / ".venv")
    assert not scene.runs("import vision")
    (fix,) = {each["fix"] for each in scene.doctor(status=1)["problems"]}
    assert fix.startswith("uv add")
    scene.type(fix)
    scene.shell("uv run --locked python -c 'import vision'")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        pytest.param("ABI_PIN_NO_BUILD", "1", marks=pytest.mark.slow),
        pytest.param("CXX", "absent", marks=pytest.mark.slow),
        ("ABI_PIN_VARIANT", "torch=torch2.13.cxx11abi1.cpu"),
    ],
)
def test_a_variable_that_stops_the_loader(scene, wheelhouse, name, value):
    if name == "ABI_PIN_VARIANT":
        scene.toy.install(scene.venv, "2.5.1")
    scene.venv.unpack(next(wheelhouse.glob("toyext-1.0-*.whl")))
    scene.variables |= {name: value, **without_abi_pin()}
    error = scene.venv.run("import toyext.torch", check=False, env=scene.variables).stderr
    scene.type(error.rpartition("Fix: ")[2].strip())
    assert scene.runs("import toyext.torch")


@pytest.mark.parametrize(
    ("name", "label", "page"),
    [
        ("torchvision", "cu124", "/whl/cu124/torchvision/"),
        ("torch_scatter", "pt27cu124", "/whl/torch-2.7.0+cu124.html"),
        ("mmcv", "cu124", "/mmcv/dist/cu124/torch2.7.0/index.html"),
        (
            "flash_attn",
            "cu12torch2.7cxx11abiTRUE",
            "/Dao-AILab/flash-attention/releases/expanded_assets/v2.0",
        ),
        ("deepspeed", "cu.12.4.torch.2.7", "/simple/cu124/deepspeed/"),
    ],
)
def test_a_fix_that_names_a_page(scene, name, label, page):
    """The page is a copy of the project's, on loopback."""
    scene.label_torch("cu124")
    scene.extension(name, "2.0", "2.5.1", installed=True)
    code = {f"{name}/__init__.py": "fits = True"}
    wheel = make_wheel(scene.folder / "page", name, f"2.0+{label}", code, requires=["torch==2.7.1"])
    with Server() as copy:
        copy.content[f"/files/{wheel.name}"] = wheel.read_bytes()
        copy.content[page], copy.types[page] = (
            f'<a href="/files/{quote(wheel.name)}">it</a>'.encode(),
            "text/html",
        )
        fix = fix_of(scene, "doctor")
        assert fix_of(scene, "resolve", name).split("https://")[1] == fix.split("https://")[1]
        scene.type(re.sub(r"https://[^/]+", copy.url, fix))
    assert scene.runs(f"from {name} import fits")


@pytest.mark.parametrize("how", ["printed", "repair"])
@pytest.mark.parametrize(
    ("name", "soname", "is_there"),
    [("libstdcxx", "libstdc++-toy.so.6", True), ("libabsent", "libabsent.so.1", False)],
)
def test_a_library_from_conda(conda, publish, tmp_path, how, name, soname, is_there):
    """One that is too old is updated, and one that is absent is installed."""
    old, new = (breakage.versioned(tmp_path / each / soname, each) for each in ("GLIBCXX_1", "GLIBCXX_2"))
    binary = library(
        tmp_path / "m.abi3.so", uses=["work"], needs=[new], options=[f"-Wl,-rpath,$ORIGIN/../{name}"]
    )
    publish("main", name, "1", files={f"{name}/{soname}": old})
    publish("main", name, "2", files={f"{name}/{soname}": new})
    channel = publish(
        "main", "job", "1", [name], code=breakage.LOADS.format(binary.name), files={"job/m.abi3.so": binary}
    )
    run("micromamba", "install", "-qy", "-p", conda.prefix, "-c", channel, "job", f"{name}=1")
    (conda.prefix / "conda-meta/history").write_text("")
    if not is_there:
        run("micromamba", "remove", "-qy", "--force", "-p", conda.prefix, name)
    assert conda.run("import job", check=False).returncode
    if how == "repair":
        report("doctor", "--fix", "--yes", "--no-index", "--python", conda.prefix)
    else:
        (problem,) = report("doctor", "--python", conda.prefix, status=1)["problems"]
        run("bash", "-c", problem["fix"], env={"MAMBA_ALWAYS_YES": "true"})
    conda.run("import job")


def test_a_package_of_conda_over_the_frameworks_library(scene, publish):
    (scene.venv.prefix / "conda-meta").mkdir()
    (scene.venv.prefix / "conda-meta/history").touch()
    scene.variables |= {"HOME": str(scene.folder), "MAMBA_ROOT_PREFIX": str(scene.folder / "root")}
    channel = publish("main", "nvidia", "1", files={breakage.NCCL: scene.old_nccl})
    scene.shell(f"micromamba install -qy -p {scene.venv.prefix} -c {channel} nvidia")
    assert not scene.runs("import torch")
    (fix,) = {each["fix"] for each in scene.doctor(status=1)["problems"]}
    assert " remove " in fix
    scene.type(fix, answer="y\n")
    assert scene.runs("import torch")
    scene.doctor()


RUN_BY = {
    "test_the_printed_fix": {
        "abi-pin resolve --install",
        "pip install",
        "pip install --force-reinstall --no-deps",
        "pip install --no-build-isolation --no-deps -e",
        "pip uninstall -y",
        *(f"export {name}" for name in ("GLIBC_TUNABLES", "LD_PRELOAD", "PYTHONSAFEPATH")),
        *(f"{verb} {name}" for verb in ("export", "unset") for name in ("LD_LIBRARY_PATH", "PYTHONPATH")),
    },
    "test_the_fix_takes_the_post_release_that_a_pin_does_not": {"pip install --upgrade"},
    "test_the_repair": {"abi-pin doctor --fix"},
    "test_the_fixes_of_resolve": {"abi-pin resolve --allow-unproven --install"},
    "test_a_lock_of_poetry_1_that_is_ambiguous_is_locked_again": {"poetry lock"},
    "test_the_fix_for_drift": {"pip install -r", "pip install --force-reinstall -r"},
    "test_a_smoke_test_gives_the_evidence_that_was_lacking": {
        "abi-pin check --smoke CODE_THAT_RUNS_AN_OPERATION"
    },
    "test_a_variable_that_stops_the_loader": {"unset", "unset ABI_PIN_NO_BUILD", "unset ABI_PIN_VARIANT"},
    "test_a_uv_project_gains_the_framework_that_it_lacks": {"uv add"},
    "test_a_uv_project_stays_repaired": {"uv remove --no-sync"},
    "test_a_library_from_conda": {"conda install", "conda update"},
    "test_a_package_of_conda_over_the_frameworks_library": {"conda remove --force"},
    "test_a_damaged_framework_comes_back_from_its_channel": {"conda install --force-reinstall --no-deps"},
    "test_after_kill_9_each_command_offers_to_restore": {"abi-pin restore"},
    "test_later_changes_are_not_restored_over": {"abi-pin restore --keep"},
    "test_a_variable_that_names_no_framework": {"unset ABI_PIN_NCCL_HOME"},
    "test_the_fix_for_a_missing_cuda_12_takes_nvcc_from_conda_forge": {"conda create"},
    "test_no_name_is_taken_while_an_index_cannot_be_read": {"add --skip-index"},
    "test_a_python_that_is_only_on_the_path_is_not_changed": {"add --python"},
    "test_doctor_notices_a_stale_guard_and_its_fix_renews_that": {"abi-pin guard"},
    "test_a_broken_environment_is_repaired_and_guarded": {"pip install --no-deps", "abi-pin guard --remove"},
    "test_a_damaged_package_comes_back_by_pixi": {"pixi install"},
    "test_another_framework_is_a_choice_and_is_never_made": {"abi-pin upgrade --yes"},
    "test_it_asks_then_moves_all_and_the_guard_too": {"abi-pin upgrade"},
    "test_a_uv_project_changes_with_it": {"uv sync --inexact"},
    "build_that_sees_no_gpu": {"export TORCH_CUDA_ARCH_LIST"},
    "toolkit_that_is_elsewhere": {"export CUDA_HOME"},
}
NOT_RUN = {
    "It only looks, or is the command that the user meant": {
        *(f"abi-pin {words}" for words in ("doctor", "doctor --import", "probe", "resolve PACKAGE")),
        *(f"abi-pin {words}" for words in ("init", "recipes", "build", "build --matrix --manylinux")),
        *(f"abi-pin db {words}" for words in ("add", "add ==", "list", "list --local")),
        "-n 2 python YOUR_SCRIPT",
        "nvidia-smi --query-gpu=compute_cap,driver_version --format=csv",
    },
    "It fetches a tool that abi-pin itself lacks": {
        "-m ensurepip",
        "conda install -c conda-forge conda-build",
        "uv python install",
    },
}


def test_each_kind_of_fix_is_run_or_is_said_not_to_be():
    """A new kind needs a test that types it. Those of `explain` are in test_fixes_of_explain.py."""
    assert kinds_in_the_code() == set().union(*RUN_BY.values(), *NOT_RUN.values())
    tests = "".join(path.read_text() for path in Path(__file__).parents[1].glob("*/test_*.py"))
    assert [name for name in RUN_BY if f"def {name}(" not in tests] == []
