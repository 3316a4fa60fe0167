"""`upgrade`, with the tiny torch. The seeded worlds ask it more."""

import os
import signal
import subprocess
import sys
import time

import pytest

from support.cli import abi_pin, refusal, report
from support.environments import UV, run
from support.installing import versions_in
from support.wheels import make_wheel

RUNS = "import audio; assert audio.apply(20) == 41"


@pytest.fixture(params=["uv"])
def venv(index, make_venv, request):
    made = make_venv(pip=request.param == "pip")
    made.uv("install", "audio==1.0")
    return made


def upgrade(venv, *arguments, **options):
    return report("upgrade", *arguments, "--python", venv.python, **options)


def held(venv):
    return versions_in(venv)["torch"], versions_in(venv)["audio"]


@pytest.mark.parametrize("venv", [pytest.param("pip", marks=pytest.mark.slow), "uv"], indirect=True)
def test_it_asks_then_moves_all_and_the_guard_too(venv):
    constraints = report("guard", "audio", "--python", venv.python)["file"]
    env, before = {"UV_CONSTRAINT": constraints}, venv.contents()
    planned = upgrade(venv, "torch<2.8", status=1, input="n\n", env=env)
    assert [(row["package"], row["version"]) for row in planned["plan"]][:2] == [
        ("torch", "2.7.1"),
        ("audio", "1.2"),
    ]
    assert not planned["applied"] and venv.contents() == before
    assert upgrade(venv, "torch<2.8", input="y\n", env=env)["applied"] and held(venv) == ("2.7.1", "1.2")
    venv.uv("install", "--upgrade", "audio", "torch", env=env)
    assert held(venv) == ("2.7.1", "1.2")
    assert upgrade(venv, "torch<2.8", "--yes")["plan"] == []
    assert upgrade(venv, "--yes", env=env)["blockers"] == [] and held(venv) == ("2.13.0", "1.5")
    venv.run(RUNS)
    upgrade(venv, "torch==2.5.1", "--yes")
    assert held(venv) == ("2.5.1", "1.0")


def test_each_package_that_stops_a_newer_one_is_named(index, venv, release, pure):
    index.publish(release("text", "1.0", "2.5.1", ["torch==2.5.1"]))
    index.publish(release("text", "1.1", "2.7.1", ["torch==2.7.1"]))
    index.publish(pure("trainer", "1.0", ["torch<2.6"]))
    index.publish(pure("trainer", "2.0", ["torch<2.9"]))
    venv.uv("install", "text==1.0", "trainer==1.0")
    done = upgrade(venv, "--yes")
    assert {each["package"] for each in done["blockers"]} == {"text", "trainer"}
    assert held(venv) == ("2.7.1", "1.2")
    venv.uv("check")
    again = upgrade(venv, "--yes", status=1)
    assert not again["plan"] and {each["package"] for each in again["blockers"]} == {"text", "trainer"}


def test_an_extension_that_merely_links_is_not_taken_along_unasked(index, make_venv, release):
    index.publish(release("plain", "1.0", "2.7.1", ["torch"]))
    venv = make_venv()
    venv.uv("install", "torch==2.7.1", "plain")
    (blocker,) = upgrade(venv, "--yes", status=1)["blockers"]
    assert blocker["package"] == "plain" and "--allow-unproven" in blocker["detail"]
    assert upgrade(venv, "--yes", "--allow-unproven")["applied"]
    venv.run("import plain; assert plain.apply(20) == 41")


def test_compiled_code_does_not_give_way_to_an_empty_package(index, venv, release, pure, links):
    index.publish(release("formers", "1.0", "2.5.1", ["torch==2.5.1"]))
    index.publish(pure("formers", "2.0", ["torch", "kernels"]))
    index.publish(make_wheel(links, "kernels", "0.0.0", {}, tag="py3-none-any"))
    venv.uv("install", "formers==1.0")
    assert [each["package"] for each in upgrade(venv, "--yes", status=1)["blockers"]] == ["formers"]
    index.publish(pure("kernels", "1.0"))
    assert upgrade(venv, "--yes")["applied"]


def test_a_new_dependency_does_not_come_as_its_pure_twin(index, venv, release, pure):
    index.publish(release("formers", "1.0", "2.5.1", ["torch==2.5.1"]))
    index.publish(release("formers", "2.0", "2.7.1", ["torch==2.7.1", "kernels"]))
    index.publish(release("kernels", "1.0", "2.13.0", ["torch"]))
    index.publish(pure("kernels", "1.0", ["torch"]))
    venv.uv("install", "formers==1.0")
    assert [each["package"] for each in upgrade(venv, "--yes", status=1)["blockers"]] == ["formers"]


def test_only_the_old_frameworks_own_wheels_go(index, make_venv, toy, links, pure):
    old = ["nvidia-blas-cu12==1.0", "nvidia-fft-cu12==1.0"]
    for version, requires in (("2.5.0", old), ("2.14.1", ["nvidia-blas-cu13==1.0"])):
        index.publish(toy.wheel(links, version, requires=requires))
    for name in ("blas-cu12", "blas-cu13", "fft-cu12"):  # Two CUDA releases share their paths.
        index.publish(make_wheel(links, f"nvidia-{name}", "1.0", {f"nvidia/{name[:-5]}/data.py": f"#{name}"}))
    index.publish(pure("user", "1.0", ["nvidia-fft-cu12"]))
    venv = make_venv()
    venv.uv("install", "torch==2.5.0", "user")
    upgrade(venv, "--yes")
    assert set(versions_in(venv)) == {"torch", "user", "nvidia_blas_cu13", "nvidia_fft_cu12"}
    assert (venv.site / "nvidia/blas/data.py").read_text() == "#blas-cu13"


def test_a_release_that_does_not_import_gives_way_or_undoes_it_all(index, venv, links, toy, tmp_path):
    library = toy.extension(tmp_path / "_C.so", "2.7.1")
    files = {"audio/__init__.py": "raise ImportError('broken')", "audio/_C.so": library}
    index.publish(make_wheel(links, "audio", "1.3", files, requires=["torch==2.7.1"]))
    before = venv.contents()
    abi_pin("upgrade", "torch<2.8", "--python", venv.python, input="y\nn\n", status=1)
    assert venv.contents() == before
    upgrade(venv, "torch<2.8", "--yes")
    assert held(venv) == ("2.7.1", "1.2")


def test_an_import_that_failed_before_or_of_a_stray_script_undoes_nothing(index, venv, links, toy, tmp_path):
    for version, torch in (("1.0", "2.5.1"), ("1.1", "2.7.1")):
        library, requires = toy.extension(tmp_path / f"{torch}.so", torch), [f"torch=={torch}"]
        files = {"plugin/__init__.py": "raise RuntimeError('already registered')", "plugin/_C.so": library}
        index.publish(make_wheel(links, "plugin", version, files, requires=requires))
        files = {"gemm/__init__.py": "", "gemm/_C.so": library, "chores/__init__.py": f"import v{torch[2]}"}
        index.publish(make_wheel(links, "gemm-cpu", version, files, requires=requires))
    venv.uv("install", "plugin==1.0", "gemm-cpu==1.0")
    (warning,) = upgrade(venv, "torch<2.8", "--yes")["warnings"]
    assert warning["package"] == "plugin" and "before" in warning["detail"]
    assert versions_in(venv)["plugin"] == versions_in(venv)["gemm_cpu"] == "1.1"


def test_the_blame_goes_to_the_newest_release_of_the_package_at_fault(index, venv, release, pure):
    index.publish(release("text", "1.0", "2.5.1", ["torch"]))
    index.publish(release("text", "1.1", "2.7.1", ["torch"]))
    index.publish(pure("trainer", "1.0", ["torch<2.6", "text"]))
    index.publish(pure("trainer", "2.0", ["torch", "text"]))
    venv.uv("install", "text==1.0", "trainer==1.0")
    (blocker,) = upgrade(venv, "torch==2.13.0", status=1)["blockers"]
    assert blocker["package"] == "text" and "text-1.1" in blocker["detail"]


def test_one_that_is_killed_is_undone_by_restore(index, venv, links, toy, tmp_path):
    code = f"import time; open({str(tmp_path / 'reached')!r}, 'w'); time.sleep(99)"
    files = {"audio/__init__.py": code, "audio/_C.so": toy.extension(tmp_path / "_C.so", "2.13.0")}
    index.publish(make_wheel(links, "audio", "1.9", files, requires=["torch==2.13.0"]))
    abi_pin("guard", "--python", venv.python)
    before = venv.contents()
    command = [sys.executable, "-m", "abi_pin", "upgrade", "--yes", "--python", venv.python]
    with subprocess.Popen(command, start_new_session=True) as running:
        while not (tmp_path / "reached").exists():
            assert running.poll() is None
            time.sleep(0.05)
        os.killpg(running.pid, signal.SIGKILL)
    assert held(venv) == ("2.13.0", "1.9")
    assert "restore" in refusal("upgrade", "--python", venv.python, status=1)
    abi_pin("restore", "--python", venv.python)
    assert venv.contents() == before


@pytest.mark.parametrize("is_packaged", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_uv_project_changes_with_it(uv_project, tmp_path, is_packaged):
    more = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n' * is_packaged
    (tmp_path / "app/src/app").mkdir(parents=True)
    (tmp_path / "app/src/app/__init__.py").touch()
    folder, venv = uv_project("torch==2.5.1", "audio<1.1", more=more)
    abi_pin("guard", "audio", "--python", venv.python)
    warnings = upgrade(venv, "torch<2.8", "--yes", cwd=folder)["warnings"]
    assert len(warnings) == is_packaged
    for warning in warnings:
        run("sh", "-ec", warning["fix"], cwd=folder)
        venv.uv("check")
    run(UV, "run", "--locked", "python", "-c", RUNS, cwd=folder)
    assert held(venv) == ("2.7.1", "1.2") and "# ours" in (folder / "pyproject.toml").read_text()
    assert report("doctor", "--python", venv.python)["warnings"] == []


def test_a_release_that_the_lock_has_for_another_python_is_locked_for_this_one_too(
    index, uv_project, release, pure
):
    older = f"3.{sys.version_info.minor - 1}"
    index.publish(release("arrow", "1.0", "2.5.1", ["torch==2.5.1"]))
    index.publish(release("arrow", "2.0", "2.13.0", ["torch"]))
    index.publish(
        pure("sets", "1.0", [f"arrow<2; python_version == '{older}'", f"arrow; python_version > '{older}'"])
    )
    forks = [f"python_version {operator} '{older}'" for operator in ("==", ">")]
    folder, venv = uv_project(
        "torch==2.5.1", "sets", python=older, more=f"[tool.uv]\nenvironments = {forks}\n"
    )
    report("doctor", "--fix", "--yes", "--python", venv.python)
    run(UV, "sync", "--locked", cwd=folder)
    venv.run("import arrow; assert arrow.apply(20) == 41")


def test_bad_input_is_refused(venv, make_venv):
    for text, cause in (("audio", "takes torch"), ("torch<", "not a requirement")):
        assert cause in refusal("upgrade", text, "--python", venv.python)
    assert "nothing to upgrade" in refusal("upgrade", "--python", make_venv().python, status=1)
    assert "No torch==9" in upgrade(venv, "torch==9", "--yes", status=1)["blockers"][0]["detail"]
