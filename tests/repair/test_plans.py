"""What `doctor --fix` chooses, asks and refuses."""

import json
import shutil

import pytest

from abi_pin import api
from support import breakage
from support.cli import abi_pin, refusal, report
from support.environments import UV, run
from support.judging import library
from support.server import Server
from support.wheels import make_pure_sdist, make_wheel


def rows(found):
    return {row["package"]: (row["action"], row["version"]) for row in found["plan"]}


def typed(scene, *arguments, **options):
    where = ("--python", scene.venv.prefix)
    return abi_pin("doctor", *arguments, *where, env=scene.variables, cwd=scene.cwd, **options).stdout


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_five_faults_at_once(scene):
    faults = (
        breakage.extension_for_another_torch,
        breakage.numpy_1_build,
        breakage.jaxlib_too_old,
        breakage.smaller_build_over_a_larger,
        breakage.another_major_over_the_frameworks_library,
    )
    culprits, statements = zip(*(fault(scene) for fault in faults), strict=True)
    found = scene.doctor(status=1)
    assert {each["package"] for each in found["problems"]} >= set(culprits) and rows(found).keys() >= set(
        culprits
    )
    torch = scene.venv.snapshot("torch")
    scene.doctor("--fix", "--yes")
    assert scene.runs("; ".join(statements)) and scene.venv.snapshot("torch") == torch
    assert scene.versions().items() >= {"numpy": "2.3.5", "jax": "0.4.23", "jaxlib": "0.4.23"}.items()


def test_it_asks(scene):
    _, statement = breakage.extension_for_another_torch(scene)
    before = scene.venv.contents()
    for answer in ("", "n\n"):
        said = typed(scene, "--fix", input=answer, status=1)
        assert "replace audio 2.0 -> 1.0" in said and "Nothing was changed" in said
    assert rows(scene.doctor("--fix", input="", status=1)) == {"audio": ("replace", "1.0")}
    assert not api.doctor(python=scene.venv.prefix, fix=True, index_url=scene.server.index).applied
    assert scene.venv.contents() == before
    assert "No problem" in typed(scene, "--fix", input="y\n") and scene.runs(statement)
    assert "add --fix" in refusal("doctor", "--yes")


def test_numpy_stays_if_any_release_of_the_extension_fits(scene):
    breakage.numpy_1_build(scene)
    scene.arrays("stats", "3.0", 2, ["numpy>=2.4"])
    scene.arrays("jit", "1.0", 2, ["numpy<2.3"], installed=True)
    scene.arrays("jit", "1.1", 2, ["numpy<2.4"])
    scene.arrays("jit", "2.0", 2, ["numpy<2.4"])
    assert rows(scene.doctor("--fix", "--yes")) == {"stats": ("replace", "2.0"), "jit": ("replace", "1.1")}


def test_resolve_too_keeps_numpy_though_a_dependency_would_lower_it(scene):
    scene.numpy("2.3.5")
    scene.offer("base", "1.0", {"base.py": "x = 1"}, ["numpy<2"], installed=True)
    scene.arrays("stats", "1.0", 1, ["base"], installed=True)
    scene.arrays("stats", "2.0", 2)
    abi_pin("resolve", "stats", "--install", "--python", scene.venv.prefix, env=scene.variables)
    assert scene.versions().items() >= {"numpy": "2.3.5", "stats": "2.0"}.items()


def test_numpy_is_not_changed_under_a_package_that_needs_it(scene):
    breakage.numpy_1_build_with_no_successor(scene)
    breakage.extension_for_another_torch(scene)
    scene.offer("modern", "1.0", {"modern.py": ""}, ["numpy>=2"], installed=True)
    done = scene.doctor("--fix", "--yes", status=1)
    assert rows(done) == {"audio": ("replace", "1.0")} and scene.runs("import audio")
    assert [each["package"] for each in done["problems"]] == ["stats"]
    assert "modern 1.0 requires numpy>=2" in done["obstacles"][0]["detail"]


def test_a_new_install_gets_the_numpy_that_its_binaries_need(scene):
    scene.numpy(None)
    scene.arrays("stats", "1.0", 1)
    abi_pin("resolve", "stats", "--install", "--python", scene.venv.prefix, env=scene.variables)
    assert scene.versions()["numpy"] == "1.26.4"


def test_another_framework_is_a_choice_and_is_never_made(scene, tmp_path):
    scene.extension("audio", "2.0", "2.5.1", installed=True)
    scene.server.publish(scene.toy.wheel(tmp_path, "2.5.1", True))
    before = scene.venv.contents()
    done = scene.doctor("--fix", "--yes", status=1)
    assert not done["plan"] and not done["obstacles"][0]["fix"] and scene.venv.contents() == before
    (tmp_path / "constraints.txt").write_text("torch>=2.7\n")
    scene.variables["UV_CONSTRAINT"] = str(tmp_path / "constraints.txt")
    assert not scene.doctor("--fix", "--yes", status=1)["choices"]
    del scene.variables["UV_CONSTRAINT"]
    scene.type(done["choices"][0]["fix"])
    assert scene.runs("import audio")


def test_nothing_is_removed_for_what_cannot_be_had(scene):
    breakage.smaller_build_over_a_larger(scene)
    breakage.package_for_another_cuda(scene)
    for name in ("runtime-training", "arrays-cuda12x"):
        del scene.server.content[f"/simple/{name}/"]
    before = scene.venv.contents()
    done = scene.doctor("--fix", "--yes", status=1)
    assert len(done["obstacles"]) == 2 and not done["plan"] and scene.venv.contents() == before


def test_a_failure_in_the_last_step_undoes_the_first(scene):
    breakage.another_major_over_the_frameworks_library(scene)
    breakage.interrupted_upgrade(scene)
    breakage.extension_for_another_torch(scene)
    scene.server.faults["/simple/audio/"] = [500] * 99
    scene.variables["UV_HTTP_RETRIES"] = "0"
    before = scene.venv.contents()
    assert "500" in scene.doctor("--fix", "--yes", status=3)["error"]["message"]
    assert scene.venv.contents() == before


def test_a_release_that_fails_its_import_gives_way_and_the_groundwork_stays(scene):
    breakage.another_major_over_the_frameworks_library(scene)
    breakage.extension_for_another_torch(scene)
    scene.extension("audio", "1.5", "2.7.1", "torch.absent")
    assert rows(scene.doctor("--fix", "--yes"))["audio"] == ("replace", "1.0")
    assert scene.runs("import audio")


def test_a_plan_that_would_break_another_package_is_undone(scene):
    breakage.smaller_build_over_a_larger(scene)
    own = library(scene.venv.site / "runtime/libonly.so")
    with open(scene.venv.site / "runtime-1.0.dist-info/RECORD", "a") as record:
        record.write("runtime/libonly.so,,\n")
    user = library(scene.folder / "u.abi3.so", needs=[own], options=["-Wl,-rpath,$ORIGIN/../runtime"])
    scene.offer(
        "user",
        "1.0",
        {"user/__init__.py": breakage.LOADS.format(user.name), "user/u.abi3.so": user},
        installed=True,
    )
    before = scene.venv.contents()
    assert "would have broken user" in scene.doctor("--fix", "--yes", status=1)["error"]["message"]
    assert scene.venv.contents() == before


def test_import_finds_what_files_cannot_show_and_blames_one_package(scene):
    scene.extension("audio", "1.0", "2.7.1")
    scene.extension("audio", "2.0", "2.7.1", "torch.absent", installed=True)
    scene.extension("speech", "1.0", "2.7.1", "import audio", installed=True)
    scene.extension(
        "lonely", "1.0", "2.7.1", "import friend", requires=["torch==2.7.1", "friend"], installed=True
    )
    scene.offer("friend", "1.0", {"friend.py": ""})
    scene.doctor()
    assert {each["package"] for each in scene.doctor("--import", status=1)["problems"]} == {"audio", "lonely"}
    done = scene.doctor("--import", "--fix", "--yes")
    assert rows(done) == {"audio": ("replace", "1.0"), "friend": ("install", "1.0")}
    assert scene.runs("import speech, lonely")


def test_a_labelled_framework_keeps_its_origin(scene):
    scene.uninstall("torch")
    files = scene.torch_files | {"torch/version.py": "__version__ = '2.7.1+cu124'\ncuda = '12.4'\n"}
    wheel = make_wheel(scene.folder / "pytorch", "torch", "2.7.1+cu124", files, requires=scene.torch_requires)
    scene.venv.unpack(wheel)
    for name in ("torchvision", "torch_scatter", "flash_attn"):
        scene.extension(name, "2.0", "2.5.1", installed=True)
    fixes = {each["package"]: each["fix"] for each in scene.doctor(status=1)["problems"]}
    assert "--extra-index-url https://download.pytorch.org/whl/cu124 " in fixes["torchvision"]
    assert "--find-links https://data.pyg.org/whl/torch-2.7.0+cu124.html " in fixes["torch-scatter"]
    assert "/flash-attention/releases/expanded_assets/v2.0 " in fixes["flash-attn"]
    for name in fixes:
        scene.uninstall(name)

    breakage.truncated_framework(scene)
    done = scene.doctor("--fix", "--yes", status=1)
    assert (
        "torch==2.7.1+cu124 --index-url https://download.pytorch.org/whl/cu124" in done["problems"][0]["fix"]
    )
    assert (
        not done["plan"] and "doctor --fix --extra-index-url https://download." in done["obstacles"][0]["fix"]
    )
    scene.doctor("--fix", "--yes", "--find-links", wheel.parent)
    assert scene.versions()["torch"] == "2.7.1+cu124"


def test_a_reinstall_does_not_take_a_labelled_build_for_a_plain_one(scene):
    scene.offer("torch", "2.7.1+cpu", scene.torch_files)
    breakage.truncated_framework(scene)
    scene.doctor("--fix", "--yes")
    assert scene.versions()["torch"] == "2.7.1"


def test_a_package_from_a_folder_is_not_looked_up_by_its_name(scene):
    breakage.extension_for_another_torch(scene)
    origin = {"url": scene.cwd.as_uri(), "dir_info": {}}
    (scene.venv.site / "audio-2.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    assert f"resolve {scene.cwd} --install" in scene.doctor(status=1)["problems"][0]["fix"]


@pytest.mark.parametrize("how", ["printed", "repair", "--find-links", "--extra-index-url"])
def test_a_uv_project_stays_repaired(scene, how):
    _, statement = breakage.extension_for_another_torch(scene)
    breakage.smaller_build_over_a_larger(scene)
    wanted = ["torch==2.7.1", "runtime-training"]
    (scene.cwd / "pyproject.toml").write_text(
        f'[project]\nname = "job"\nversion = "0"\ndependencies = {wanted}\n'
        "[dependency-groups]\ndev = [\"audio ; python_version > '3'\"]\n"
    )

    def uv(*words):
        return run(
            UV,
            *words,
            cwd=scene.cwd,
            env=scene.variables | {"UV_PYTHON": scene.venv.python.resolve()},
            check=False,
        )

    uv("sync")
    uv("add", "runtime", "--optional", "more")
    uv("sync", "--extra", "more")
    scene.venv = type(scene.venv)(scene.cwd / ".venv")
    statement += "; import runtime.training"
    assert uv("run", "python", "-c", statement).returncode
    if how.startswith("--"):
        files = {"audio/__init__.py": ""}
        wheel = make_wheel(scene.folder / "links", "audio", "2.0+pt27", files, requires=["torch==2.7.1"])
        with Server() as other:
            other.publish(wheel)
            scene.doctor("--fix", "--yes", how, wheel.parent if how == "--find-links" else other.index)
            assert uv("sync", "--locked").returncode == 0 and scene.versions()["audio"] == "2.0+pt27"
        return
    if how == "repair":
        lock = scene.cwd / "uv.lock"
        lock.write_bytes(lock.read_bytes().replace(b"\n", b"\r\n"))
        assert "uv.lock" in rows(scene.doctor("--fix", "--yes"))
    else:
        for problem in scene.doctor(status=1)["problems"]:
            scene.type(problem["fix"])
    assert uv("sync", "--locked").returncode == 0 and uv("run", "python", "-c", statement).returncode == 0
    group = (scene.cwd / "pyproject.toml").read_text().partition("[dependency-groups]")[2]
    assert "audio==1.0 ; python" in group and group.count("audio") == 1
    scene.doctor()


def test_an_install_that_was_cut_off_is_undone_first(scene):
    code = f"""import os
from abi_pin.core.environment import Environment
from abi_pin.transaction.changes import transaction
environment = Environment.locate({str(scene.venv.prefix)!r})
with transaction(environment, print) as outer, transaction(environment, print) as inner:
    inner.install((), remove=["nvidia-nccl-cu12"])
    os._exit(0)
"""
    run(UV.replace("/uv", "/python"), "-c", code)
    assert not scene.runs("import torch")
    assert rows(scene.doctor("--fix", "--yes")) == {"abi-pin": ("restore", None)}
    assert scene.runs("import torch") and not scene.server.requests


def record_origin(scene, stem, **origin):
    (scene.venv.site / f"{stem}.dist-info/direct_url.json").write_text(json.dumps(origin))


def test_what_was_built_elsewhere_is_not_replaced_by_the_indexs(scene):
    scene.offer("private", "1.0", {"private/__init__.py": "", "private/part.py": "#"}, installed=True)
    (scene.venv.site / "private/part.py").unlink()
    record_origin(scene, "private-1.0", url="file:///absent/private", dir_info={})
    scene.offer("audio", "3.0", {"audio/__init__.py": "", "audio/other.py": ""})
    scene.venv.unpack(
        make_wheel(
            scene.folder,
            "audio",
            "2.0",
            {"audio/_C.so": scene.built("2.5.1/_C.so", scene.toy.extension, "2.5.1", True)},
        )
    )
    record_origin(scene, "audio-2.0", url="--target=x", dir_info={})
    before = scene.venv.contents()
    done = scene.doctor("--fix", "--yes", status=1)
    assert not done["plan"] and "--target" not in str([each["fix"] for each in done["problems"]])
    assert scene.venv.contents() == before

    own = scene.torch_files | {"torch/patched.py": "# mine"}
    scene.venv.unpack(make_wheel(scene.folder / "own", "torch", "2.7.1", own, requires=scene.torch_requires))
    breakage.truncated_framework(scene)
    assert "is another build" in scene.doctor("--fix", "--yes", status=1)["obstacles"][0]["detail"]


def test_a_repository_keeps_its_ssh_user_and_loses_its_token(scene):
    breakage.extension_for_another_torch(scene)
    for url, shown in (
        ("ssh://git@localhost/a", "ssh://git@"),
        ("https://token@localhost/a", "https://****@"),
    ):
        record_origin(scene, "audio-2.0", url=url, vcs_info={"vcs": "git", "commit_id": "abc"})
        assert f"git+{shown}localhost/a@abc" in scene.doctor(status=1)["problems"][0]["fix"]


def test_one_packages_odd_metadata_does_not_stop_the_rest(scene):
    breakage.numpy_1_build(scene)
    breakage.extension_for_another_torch(scene)
    record_origin(scene, "audio-2.0", url=scene.cwd.as_uri(), dir_info={})
    (scene.venv.site / "helper-1.0.dist-info/RECORD").write_text("x" * 200_000)
    done = scene.doctor("--fix", "--yes", status=1)
    assert [each["package"] for each in done["problems"]] == ["audio"] and scene.runs("import stats, helper")
    assert "is not a project" in done["obstacles"][0]["detail"]


def test_it_asks_again_about_what_a_broken_framework_hid(scene):
    breakage.extension_for_another_torch(scene)
    breakage.truncated_framework(scene)
    said = typed(scene, "--fix", input="y\nn\n", status=1)
    assert (
        "replace audio 2.0 -> 1.0" in said.partition("Done:")[0]
        and "replace" not in said.partition("Done:")[2]
    )
    assert scene.runs("import torch") and scene.versions()["audio"] == "2.0"


def test_another_numpy_is_tried_after_a_release_fails_its_import(scene):
    breakage.numpy_1_build_with_no_successor(scene)
    scene.offer("stats", "1.5", {"stats.py": "import numpy; numpy.absent"}, ["numpy"])
    assert rows(scene.doctor("--fix", "--yes")) == {"numpy": ("replace", "1.26.4")}


def test_packages_that_only_share_a_file_both_stay(scene):
    for name in ("alpha", "beta"):
        binary = library(scene.folder / f"{name}/libshared.so", [name])
        scene.offer(
            name,
            "1.0",
            {f"{name}.py": "", "common/libshared.so": binary, "tests/a.so": binary},
            installed=True,
        )
    done = scene.doctor("--fix", "--yes")
    assert not done["plan"] and [each["fix"] for each in done["warnings"]] == [None]


def test_nothing_outside_the_environment_is_touched(scene, make_venv):
    breakage.another_major_over_the_frameworks_library(scene)
    base, scene.venv = scene.venv, make_venv()
    (scene.venv.site / "base.pth").write_text(str(base.site))
    before = base.contents(), scene.venv.contents()
    assert not scene.doctor("--fix", "--yes", status=1)["plan"]
    assert (base.contents(), scene.venv.contents()) == before


class TestConda:
    @pytest.fixture
    def scene(self, conda, publish, toy, tmp_path, own_settings, shared):
        """conda's pytorch, with an extension in its channel that fits it, and one from PyPI that does not."""
        for path in list(conda.site.glob("torch*")):
            shutil.rmtree(path)
        tree = toy.tree("2.7.1")
        publish("main", "pytorch", "2.8.0")
        publish(
            "main",
            "pytorch",
            "2.7.1",
            files={str(p.relative_to(tree)): p for p in tree.rglob("*") if p.is_file()},
        )
        code = "import torch\n" + breakage.LOADS.format("_C.so")
        files = {"vision/_C.so": toy.extension(tmp_path / "new/_C.so", "2.7.1")}
        channel = publish("main", "vision", "1.0", ["pytorch 2.7.*"], code=code, files=files)
        run("micromamba", "install", "-qy", "-p", conda.prefix, "-c", channel, "pytorch=2.7.1")
        files = {
            "vision/__init__.py": code,
            "vision/_C.so": toy.extension(tmp_path / "old/_C.so", "2.7.1", False),
        }
        conda.wheel = make_wheel(
            tmp_path, "vision", "1.0", files | {"vision/extra.py": ""}, requires=["torch"]
        )
        conda.channel = channel
        return conda

    def mend(self, conda, how):
        where = ("--python", conda.prefix)
        assert conda.run("import vision", check=False).returncode
        if how == "repair":
            report("doctor", "--fix", "--yes", "--no-index", *where)
        else:
            (fix,) = {each["fix"] for each in report("doctor", *where, status=1)["problems"]}
            assert "conda " not in fix and (str(conda.channel) in fix or "doctor --fix" in fix)
            command = f"PATH={UV.removesuffix('/uv')}:$PATH; {fix}"
            run("bash", "-ec", command, env={"MAMBA_ALWAYS_YES": "true"}, input="y\n")
        conda.run("import vision")
        report("doctor", *where)
        assert {path.stem for path in conda.prefix.glob("conda-meta/*.json")} == {
            "pytorch-2.7.1-0",
            "vision-1.0-0",
        }

    @pytest.mark.parametrize("how", ["printed", "repair"])
    @pytest.mark.parametrize("over_condas", [False, True])
    def test_pypis_extension_gives_way_to_the_channels(self, scene, how, over_condas):
        if over_condas:
            run("micromamba", "install", "-qy", "-p", scene.prefix, "-c", scene.channel, "vision")
            shutil.rmtree(scene.site / "vision")
        scene.uv("install", "--no-deps", scene.wheel)
        self.mend(scene, how)
        assert not (scene.site / "vision/extra.py").exists()

    def test_a_channels_namesake_does_not_replace_a_package_from_a_file(self, scene, publish):
        publish("main", "vision", "9.0")
        scene.uv("install", "--no-deps", scene.wheel)
        self.mend(scene, "repair")

    @pytest.mark.parametrize("how", ["printed", "repair"])
    def test_a_damaged_framework_comes_back_from_its_channel(self, scene, how):
        run("micromamba", "install", "-qy", "-p", scene.prefix, "-c", scene.channel, "vision")
        (scene.site / "torch/lib/libc10.so").unlink()
        self.mend(scene, how)


def test_a_build_that_fails_does_not_stop_the_other_repairs(scene):
    for name in ("ext", "other"):
        scene.extension(name, "2.0", "2.13.0", installed=True)
    scene.extension("ext", "1.0", "2.7.1")
    files = {"backend.py": "raise SystemExit('no')", "ops.cc": "#include <torch/extension.h>"}
    scene.server.publish(make_pure_sdist(scene.folder, "other", "1.0", more=files))
    found = scene.doctor("--fix", "--yes", status=1)
    assert scene.runs("import ext") and scene.versions()["other"] == "2.0"
    (obstacle,) = found["obstacles"]
    assert obstacle["package"] == "other" and "(log: " in obstacle["detail"]
