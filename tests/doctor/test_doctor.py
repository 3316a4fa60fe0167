"""`abi-pin doctor` on environments that are broken in one way each."""

import json
import shlex
import shutil

import pytest

from support.cli import abi_pin, report
from support.environments import real, run
from support.judging import diagnosis, library
from support.wheels import make_wheel


def problems(environment, folder=None):
    return diagnosis(environment, folder and str(folder)).problems


def install(environment, name, files, version="1", **more):
    return environment.unpack(make_wheel(environment.prefix, name, version, files, **more))


def test_a_healthy_environment():
    found = report("doctor", "--python", real("torch-2.13.0").prefix, cwd="/")
    assert (
        found["frameworks"][0].startswith("torch 2.13.0") and not found["problems"] and not found["warnings"]
    )


def test_every_extension_is_judged(toy, make_venv, tmp_path):
    environment = make_venv("2.7.1")
    fitting, older = (toy.extension(tmp_path / f"{each}.so", each, True) for each in ("2.7.1", "2.5.1"))
    install(environment, "good", {"good/_C.so": fitting}, requires=["torch==2.7.1"])
    install(environment, "unpinned", {"unpinned/_C.so": fitting})
    install(environment, "mispinned", {"mispinned/_C.so": fitting}, requires=["torch==2.8.0"])
    install(environment, "old", {"old/_C.so": older})
    install(environment, "gutted", {"gutted/_C.so": fitting}, requires=["torch"])
    install(environment, "unrelated", {"unrelated/_m.so": library(tmp_path / "m.so", needs=["libtbb.so.12"])})
    (environment.site / "gutted/_C.so").unlink()
    found = report("doctor", "--python", environment.prefix, status=1)
    kinds = {each["package"]: each["kind"] for each in found["problems"]}
    assert kinds == {"old": "framework-version", "mispinned": "framework-version", "gutted": "not-built"}
    assert [each["package"] for each in found["warnings"]] == ["unpinned"]
    assert "3 problems in " in abi_pin("doctor", "--python", environment.prefix, status=1).stdout


def test_an_editable_install_is_a_stale_build(toy, make_venv, tmp_path):
    environment = install(make_venv("2.7.1"), "mine", {})
    toy.extension(tmp_path / "project/src/mine/_C.so", "2.5.1", True)
    origin = {"url": (tmp_path / "project").as_uri(), "dir_info": {"editable": True}}
    (environment.site / "mine-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    (problem,) = problems(environment)
    assert (
        problem.kind == "stale-build"
        and f"--no-build-isolation --no-deps -e {tmp_path}/project" in problem.fix
    )


@pytest.fixture
def cuda(make_venv, tmp_path):
    """A framework that stands on an NVIDIA wheel, and an older release of that wheel's library."""
    environment = make_venv("2.7.1", cuda="12.4")
    new = library(tmp_path / "new/libnccl.so.2", ["ncclInit", "ncclRegister"])
    install(environment, "nvidia-nccl-cu12", {"nvidia/nccl/lib/libnccl.so.2": new}, "2.21.5")
    rpath = ["-Wl,-rpath,$ORIGIN/../../nvidia/nccl/lib", "-Wl,--enable-new-dtags"]
    library(
        environment.site / "torch/lib/libtorch_cuda.so", uses=["ncclRegister"], needs=[new], options=rpath
    )
    with open(next(environment.site.glob("torch-*/METADATA")), "a") as metadata:
        metadata.write("Requires-Dist: nvidia-nccl-cu12==2.21.5\n")
    assert not problems(environment) and environment.run("import torch")
    return environment, library(tmp_path / "old/libnccl.so.2", ["ncclInit"])


def test_an_older_library_beneath_the_framework(cuda):
    environment, old = cuda
    shutil.rmtree(environment.site / "nvidia_nccl_cu12-2.21.5.dist-info")
    install(environment, "nvidia-nccl-cu12", {"nvidia/nccl/lib/libnccl.so.2": old}, "2.18.1")
    assert "ncclRegister" in environment.run("import torch", check=False).stderr
    (problem,) = problems(environment)
    assert (problem.subject, problem.kind) == ("torch", "dependency-skew")
    assert "install nvidia-nccl-cu12==2.21.5" in problem.fix
    assert "through the RUNPATH of libtorch_cuda.so" in problem.detail


def test_another_copy_wins(cuda, monkeypatch):
    environment, old = cuda
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old.parent))
    assert "ncclRegister" in environment.run("import torch", check=False).stderr
    (problem,) = problems(environment)
    assert problem.fix == "unset LD_LIBRARY_PATH" and f"wins is {old}" in problem.detail


def test_a_missing_nvidia_wheel(cuda):
    environment, _ = cuda
    for folder in list(environment.site.glob("nvidia*")):
        shutil.rmtree(folder)
    (problem,) = problems(environment)
    assert problem.kind == "dependency-skew" and "install nvidia-nccl-cu12==2.21.5" in problem.fix


def test_two_distributions_own_one_library(cuda):
    environment, old = cuda
    path = "nvidia/nccl/lib/libnccl.so.2"
    install(environment, "nvidia-nccl-cu11", {path: environment.site / path})
    harmless = diagnosis(environment)
    assert harmless.ok and [each.subject for each in harmless.warnings] == ["nvidia-nccl-cu11"]
    problem, of_torch = problems(install(environment, "nvidia-nccl-cu11", {path: old}))
    assert (of_torch.subject, of_torch.fix) == ("torch", problem.fix)
    assert (problem.subject, problem.kind) == (
        "nvidia-nccl-cu11",
        "dependency-skew",
    ) and path in problem.detail
    assert "uninstall nvidia-nccl-cu11" in problem.fix and "nvidia-nccl-cu12==2.21.5" in problem.fix


def test_eggs_that_share_a_namespace_do_not_own_each_others_libraries(make_venv):
    environment = make_venv()
    library(environment.site / "space/one/_m.so")
    for name in ("one", "two"):
        (environment.site / f"{name}-1.egg-info").mkdir()
        (environment.site / f"{name}-1.egg-info/top_level.txt").write_text("space\n")
    assert not problems(environment)


def test_a_damaged_framework_is_a_problem_and_not_an_error(make_venv):
    environment = make_venv("2.7.1")
    (environment.site / "torch/lib/libc10.so").write_bytes(b"")
    (problem,) = problems(environment)
    assert problem.subject == "torch" and "libc10.so" in problem.detail and "--force-reinstall" in problem.fix


def test_shadowing_of_any_package(make_venv, tmp_path, monkeypatch):
    environment, folder = make_venv(), tmp_path / "checkout"
    install(
        environment, "native-dist", {"native/__init__.py": "", "native/_C.so": library(tmp_path / "_C.so")}
    )
    install(environment, "pure", {"pure.py": "", "data/__init__.py": "", "tests/__init__.py": ""})
    for name in (
        "native/__init__.py",
        "pure.py",
        "data/only_a_namespace.py",
        "tests/__init__.py",
        "mine/__init__.py",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    found = report("doctor", "--python", environment.prefix, cwd=folder, status=1)["problems"]
    assert [(each["package"], each["kind"]) for each in found] == [
        ("native-dist", "shadowed"),
        ("pure", "shadowed"),
    ]
    assert "has none of its compiled libraries" in found[0]["detail"]
    assert not problems(environment, environment.site)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    assert [each.fix for each in problems(environment, "/")] == ["unset PYTHONPATH"]


def test_an_editable_project_does_not_shadow_itself(make_venv, tmp_path):
    environment, folder = make_venv(), tmp_path / "checkout"
    (folder / "mine").mkdir(parents=True)
    (folder / "mine/__init__.py").touch()
    (environment.site / "mine.pth").write_text(f"{folder}\n")
    assert not problems(environment, folder)


def test_drift_from_a_pin_file(make_venv, tmp_path):
    (tmp_path / "pins.txt").write_text("# abi-pin: format 1\ntorch==2.5.1\n")
    (problem,) = report(
        "doctor", "--pin", tmp_path / "pins.txt", "--python", make_venv("2.7.1").prefix, status=1
    )["problems"]
    assert (problem["package"], problem["kind"]) == ("torch", "framework-version")


def test_what_people_strip_from_an_image_is_not_missed(make_venv):
    files = ("space/__init__.py", "space/one/__init__.py", "space/one/tests/helper.py", "space/one/fast.py")
    environment = install(make_venv(), "one", dict.fromkeys(files, "# code"))
    shutil.rmtree(environment.site / "space/one/tests")
    (environment.site / "space/__init__.py").unlink()
    (environment.site / "space/one/fast.py").rename(environment.site / "space/one/fast.pyc")
    assert not diagnosis(environment).warnings
    (environment.site / "space/one/fast.pyc").unlink()
    assert "has lost 1 file: space/one/fast.py" in diagnosis(environment).warnings[0].detail


def test_leftovers_beside_a_whole_package_are_warnings(make_venv):
    environment = install(make_venv(), "one", {"one.py": "old"}, "1")
    shutil.copytree(environment.site / "one-1.dist-info", environment.site / "~ne-1.dist-info")
    found = diagnosis(install(environment, "one", {"one.py": "newer"}, "2"))
    assert found.ok and {each.fix for each in found.warnings} == {
        shlex.join(["rm", "-r", f"{environment.site}/{name}-1.dist-info"]) for name in ("one", "~ne")
    }


def test_a_system_library_that_an_import_needs(make_venv, tmp_path):
    module = library(tmp_path / "_gui.abi3.so", needs=["libOSMesa.so.99"])
    files = {"gui/__init__.py": "from . import _gui", "gui/_gui.abi3.so": module}
    environment = install(make_venv(), "gui", files)
    assert "libOSMesa.so.99" in environment.run("import gui", check=False).stderr
    (problem,) = problems(environment)
    assert problem.subject == "gui" and problem.fix.endswith("apt-get install libosmesa6")


def test_a_tool_that_was_deleted_whole_is_a_warning(make_venv):
    environment = make_venv(pip=True)
    shutil.rmtree(environment.site / "pip")
    found = diagnosis(environment)
    assert found.ok and [each.subject for each in found.warnings] == ["pip"]


def test_pips_record_of_what_conda_has_overwritten(conda, publish, tmp_path):
    install(conda, "lib", {"lib/__init__.py": "", "lib/m.abi3.so": library(tmp_path / "pip/m.abi3.so")})
    files = {"lib/m.abi3.so": library(tmp_path / "m.abi3.so", ["newer"])}
    files |= {"lib-2.dist-info/METADATA": "Name: lib\nVersion: 2\n", "lib-2.dist-info/INSTALLER": "conda"}
    run(
        "micromamba",
        "install",
        "-qy",
        "-p",
        conda.prefix,
        "-c",
        publish("main", "lib", "2", files=files),
        "lib",
    )
    found = diagnosis(conda)
    assert found.ok and [each.fix for each in found.warnings] == [f"rm -r {conda.site}/lib-1.dist-info"]
