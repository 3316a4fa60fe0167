"""`check` on requirements, and what a whole set adds to a single wheel: NumPy, JAX, suppliers and the GPU."""

import pytest

from support.cli import abi_pin, refusal, report
from support.judging import NUMPY_1, array_module, library, numpy_2
from support.wheels import PLATFORM, make_wheel

MANYLINUX = PLATFORM.replace("linux", "manylinux_2_28")


def test_a_requirement_is_judged_against_the_framework_that_is_meant(index, app, make_venv):
    assert app.verdicts("audio==1.5", status=0) == {"torch 2.13.0": "compatible", "audio 1.5": "compatible"}
    old = ("--python", make_venv("2.5.1").prefix)
    assert app.verdicts("audio==1.5", *old, status=1) == {"audio 1.5": "incompatible"}
    assert app.verdicts("audio==1.5", "torch==2.13.0", *old, status=0)["audio 1.5"] == "compatible"
    assert app.verdicts("audio==1.5", "--against", "torch==2.7", status=1)["audio 1.5"] == "incompatible"
    row = app.check("torch==2.5.1", "audio", status=1)["targets"][1]
    assert (row["target"], row["version"], row["constraint"]) == ("audio", "2.0", "audio==1.0")


def test_the_fix_for_a_recorded_build_leaves_this_environment_alone(index, app, make_venv):
    venv = make_venv("2.13.0")
    before = venv.contents()
    abi_pin("db", "add", "--python", make_venv("2.5.1").prefix)
    (build,) = report("db", "list", "--local")["builds"]
    found = app.check("audio==1.5", "--against", build["id"], "--python", venv.prefix, status=1)
    app.run(found["wholes"][0]["fix"])
    assert venv.contents() == before


def test_the_fix_of_requirements_installs_a_pair_that_imports(index, app, make_venv):
    venv = make_venv(pip=True)
    app.run(app.check("torch==2.5.1", "audio==2.0", "--python", venv.prefix, status=1)["wholes"][0]["fix"])
    assert venv.run("import audio; print(audio.version)").stdout == "1.0\n"


def test_the_fix_of_requirements_keeps_their_extras(index, app):
    assert "audio[io]==1.0" in app.check("torch==2.5.1", "audio[io]==2.0", status=1)["wholes"][0]["fix"]


def test_pins_that_contradict_each_other_get_a_verdict_and_a_fix(index, app, pure):
    index.publish(pure("six", "1.0"))
    for version, torch in (("1.0", "2.5.1"), ("2.0", "2.13.0")):
        index.publish(pure("trainer", version, [f"torch=={torch}"]))
    app.write("r.txt", "torch==2.5.1\naudio==1.5\ntrainer==2.0\nsix\n")
    assert (
        app.mended("-r", "r.txt")
        == "change line 2 of r.txt to `audio==1.0`; change line 3 of r.txt to `trainer==1.0`"
    )


def test_a_pin_of_another_patch_release_is_refused_as_pip_would(index, app, release):
    index.publish(release("audio", "0.9", "2.5.1", ["torch==2.5.0"]))
    assert (
        app.write("r.txt", "torch==2.5.1\naudio==0.9").mended("r.txt")
        == "change line 2 of r.txt to `audio==1.0`"
    )


def test_a_dependency_that_the_file_does_not_name_is_added_to_it(index, app, pure):
    index.publish(pure("speech", "1.0", ["audio"]))
    app.write("base.txt", "torch==2.5.1").write("r.txt", "-r base.txt\nspeech==1.0")
    assert app.mended("-r", "r.txt") == "add `audio==1.0` to r.txt"


def test_what_is_unpinned_follows_the_index_the_constraints_and_an_editable_project(index, app, release):
    app.requires("torch==2.5.1", "audio").write("r.txt", "-c c.txt\n-e .").write("c.txt", "audio<1.5")
    assert app.verdicts("-r", "r.txt", status=0)["audio 1.0"] == "compatible"
    index.publish(release("audio", "1.2", "2.13.0"))
    assert app.verdicts("-r", "r.txt", status=1)["audio 1.2"] == "incompatible"
    index.faults.update({path: [503] * 9 for path in index.content})
    assert "cannot be reached" in app.check("-r", "r.txt", status=1)["assumptions"][0]


def test_the_files_own_places_and_addresses_are_followed(index, app, links, monkeypatch):
    wheel = links / f"audio-2.0-{PLATFORM}.whl"
    for text in (
        "--no-index\n-f ../links\ntorch==2.5.1\naudio",
        f"torch==2.5.1\n{wheel}",
        f"torch==2.5.1\naudio @ {index.url}/files/{wheel.name}",
    ):
        assert app.write("r.txt", text).verdicts("-r", "r.txt", status=1)["audio 2.0"] == "incompatible"
    assert app.mended("-r", "r.txt") == "change line 2 of r.txt to `audio==1.0`"


def test_a_file_in_utf_16_gets_the_same_fix(index, app):
    (app.folder / "r.txt").write_bytes("torch==2.5.1\r\naudio==2.0\r\n".encode("utf-16"))
    assert app.check("-r", "r.txt", status=1)["wholes"][0]["fix"] == "change line 2 of r.txt to `audio==1.0`"


def test_numpy_is_the_sets_own(server, app, links, pure, tmp_path):
    for version in ("1.26.4", "2.1.0"):
        server.publish(pure("numpy", version))
    for name, version, messages in (("a", "1", NUMPY_1), ("a", "2", numpy_2("1.23")), ("b", "1", NUMPY_1)):
        files = {f"{name}/m.so": array_module(tmp_path / name / version / "m.so", messages)}
        server.publish(make_wheel(links, name, version, files, requires=["numpy"]))
    assert app.requires("a==1").run("uv lock").mended("uv.lock") == "uv add a==2 --no-sync"
    assert app.requires("b").run("uv lock").mended("uv.lock") == "uv add 'numpy<2' --no-sync"
    server.publish(make_wheel(links, "torch", "2.2.2", {}, tag=MANYLINUX))
    assert app.write("r.txt", "torch==2.2.2\nnumpy").mended("r.txt") == "change line 2 of r.txt to `numpy<2`"


@pytest.mark.parametrize("lock", ["true", "uv lock"])
def test_a_package_that_a_framework_pins_must_fit_numpy_too(server, app, links, pure, tmp_path, lock):
    for version in ("1.26.4", "2.1.0"):
        server.publish(pure("numpy", version))
    files = {"dtypes/m.so": array_module(tmp_path / "m.so", NUMPY_1)}
    server.publish(make_wheel(links, "dtypes", "1", files, requires=["numpy"]))
    server.publish(make_wheel(links, "torch", "2.7.1", {}, requires=["dtypes==1"], tag=MANYLINUX))
    name = "pyproject.toml" if lock == "true" else "uv.lock"
    assert app.requires("torch==2.7.1", "numpy").run(lock).verdicts(status=1)["dtypes 1"] == "incompatible"
    assert "numpy<2" in app.mended(name)


def test_a_plugin_of_jax_must_match_the_sets_jaxlib(server, app, links, pure, tmp_path):
    server.publish(pure("jax", "0.6.2", ["jaxlib>=0.6.2,<=0.6.2"]))
    for version in ("0.5.3", "0.6.2"):
        files = {
            "jax_plugins/x/p.so": library(tmp_path / "p.so"),
            "jax_plugins/x/version.py": "_minimum_jaxlib_version",
        }
        server.publish(make_wheel(links, "plugin", version, files))
        server.publish(make_wheel(links, "jaxlib", version, {"jaxlib/x.so": library(tmp_path / "x.so")}))
    app.write("r.txt", "jax==0.6.2\nplugin==0.5.3")
    assert app.mended("r.txt") == "change line 2 of r.txt to `plugin==0.6.2`"
    assert app.write("r.txt", "jax==0.6.2\njaxlib==0.5.3").mended("r.txt").endswith("`jaxlib==0.6.2`")


def test_the_version_that_a_plugin_already_has_is_no_fix(server, app, links, pure, tmp_path):
    server.publish(pure("jax", "0.6.2", ["jaxlib>=0.6.2,<=0.6.2"]))
    server.publish(make_wheel(links, "jaxlib", "0.6.2", {"jaxlib/x.so": library(tmp_path / "x.so")}))
    files = {
        "jax_plugins/x/p.so": library(tmp_path / "p.so", uses=["absent"]),
        "jax_plugins/x/version.py": "_minimum_jaxlib_version",
    }
    server.publish(make_wheel(links, "plugin", "0.6.2", files))
    row = app.check("jax==0.6.2", "plugin==0.6.2", status=1)["targets"][-1]
    assert (row["constraint"], row["fix"]) == (None, None)


def test_a_library_may_come_from_another_package_or_from_the_system(server, app, links, tmp_path):
    supplied = library(tmp_path / "libsupplied.so.1", defines=["f"])
    server.publish(make_wheel(links, "nvidia-supplier", "1", {"nvidia/lib/libsupplied.so.1": supplied}))
    module = library(tmp_path / "libuser.so", uses=["f"], needs=[supplied])
    for name, requires in (("user", ["nvidia-supplier"]), ("loner", [])):
        server.publish(make_wheel(links, name, "1", {f"{name}/libuser.so": module}, requires=requires))
    assert app.verdicts("user==1", status=0) == {"user 1": "compatible"}
    assert app.verdicts("loner==1", status=0) == {"loner 1": "unproven"}
    assert app.verdicts("loner==1", "--strict", status=1)


def test_the_fix_names_a_release_whose_best_wheel_fits_whatever_this_system_lacks(
    index, app, links, toy, pure
):
    """An installer takes 2.0's native wheel, and not its pure one. 1.8 needs FFmpeg, which is not here."""
    index.publish(pure("audio", "2.0"))
    needs = ["-Wl,--no-as-needed", library(links / "libavabsent.so.1")]
    files = {"audio/_C.so": toy.extension(links / "_C.so", "2.5.1", arguments=needs)}
    index.publish(make_wheel(links, "audio", "1.8", files, requires=["torch==2.5.1"]))
    assert app.check("torch==2.5.1", "audio==2.0", status=1)["targets"][1]["constraint"] == "audio==1.8"


def test_a_missing_system_library_does_not_hide_which_torch_a_release_is_for(server, app, links, toy):
    """Each of these lacks FFmpeg here. Only the oldest shows that it is for the locked torch."""
    server.publish(toy.wheel(links, "2.5.1"))
    needs = ["-Wl,--no-as-needed", library(links / "libavabsent.so.1")]
    files = {"codec/_C.so": toy.extension(links / "_C.so", "2.5.1", arguments=needs)}
    for version in ("1.0+torch2.5", "2.0", "3.0+torch2.6"):
        server.publish(make_wheel(links, "codec", version, files))
    row = app.check("torch==2.5.1", "codec", "--strict", status=1)["targets"][1]
    assert (row["verdict"], row["constraint"]) == ("unproven", "codec==1.0+torch2.5")


def test_a_framework_that_lacks_the_gpu_gives_way_with_what_pins_it(server, app, links, pure):
    for torch in ("2.7.1", "2.8.0"):
        server.publish(make_wheel(links, "torch", torch, {}, tag=MANYLINUX))
        server.publish(pure("trainer", torch, [f"torch=={torch}"]))
    app.requires("torch==2.7.1", "trainer==2.7.1").run("uv lock")
    assert (
        app.verdicts("uv.lock", "--gpu", "sm_89", "--driver", "560", status=0)["torch 2.7.1"] == "compatible"
    )
    assert app.check("uv.lock", "--gpu", "sm_120", status=1)["targets"][0]["reasons"][0]["kind"] == "gpu-arch"
    assert abi_pin("check", "uv.lock", cwd=app.folder).stdout.count("\nAssumed: the GPU and the driver") == 1
    choice = app.mended("uv.lock", "--gpu", "sm_120", by="choice")
    assert choice == "uv add torch==2.8.0 trainer==2.8.0 --no-sync"


@pytest.mark.parametrize("obstacle", ["no wheel", "another label", "an extension"])
def test_no_framework_is_offered_after_which_the_check_would_still_fail(server, app, links, pure, obstacle):
    version = "2.8.0+cu126" if obstacle == "another label" else "2.8.0"
    tag = "cp36-cp36m-manylinux1_x86_64" if obstacle == "no wheel" else MANYLINUX
    server.publish(make_wheel(links, "torch", "2.7.1", {}, tag=MANYLINUX))
    server.publish(make_wheel(links, "torch", version, {}, tag=tag))
    server.publish(pure("trainer", "1", ["torch<2.8" if obstacle == "an extension" else "torch"]))
    result = app.check("torch==2.7.1", "trainer", "--gpu", "sm_120", status=1)
    assert {each[key] for each in result["wholes"] for key in ("fix", "choice")} == {None}
    assert {each["fix"] for each in result["targets"]} == {None}


def test_a_framework_brings_the_numpy_that_it_needs(server, app, links, pure):
    for version in ("2.0.1", "2.7.1"):
        server.publish(make_wheel(links, "torch", version, {}, tag=MANYLINUX))
    for version in ("1.26.4", "2.1.0"):
        server.publish(pure("numpy", version))
    app.requires("torch==2.7.1", "numpy").run("uv lock")
    assert app.mended("uv.lock", "--driver", "470", by="choice") == "uv add torch==2.0.1 'numpy<2' --no-sync"


def test_a_framework_without_the_nvidia_wheels_that_it_pins_is_not_compatible(server, app, links, pure):
    nccl = "nvidia-nccl-cu12"
    server.publish(make_wheel(links, "torch", "2.7.1", {}, requires=[f"{nccl}==2.26.2"], tag=MANYLINUX))
    for version in ("2.18.1", "2.26.2"):
        server.publish(pure(nccl.replace("-", "_"), version))
    for override in ("==2.18.1", "; sys_platform == 'never'"):
        more = f'[tool.uv]\noverride-dependencies = ["{nccl}{override}"]'
        app.requires("torch==2.7.1", more=more).run("uv export -o r.txt")
        for name in ("uv.lock", "r.txt"):
            assert app.verdicts(name, "--strict", status=1) == {"torch 2.7.1": "unproven"}
    app.write("r.txt", f"torch==2.7.1\n{nccl}==2.18.1")
    assert app.mended("r.txt") == f"change line 2 of r.txt to `{nccl}==2.26.2`"


def test_no_requirement_is_lost_beside_an_installed_framework(index, app, make_venv):
    old = ("--python", make_venv("2.5.1").prefix)
    assert app.check(f"x @ git+{index.url}/x.git", *old, status=0)["wholes"][0]["unread"] == ["x"]
    assert "names no package" in refusal("check", "audio==1.5; python_version < '3'", *old)
    app.requires("audio==1.5")
    assert "audio 1.5" in app.verdicts(f"app @ {app.folder.as_uri()}", *old, status=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["audio==9"], "there is no audio==9 in"),
        (["audio=2"], "'audio=2' is not a requirement"),
        (["-r", "absent.txt"], "cannot read the requirements file absent.txt"),
        (["uv.lock"], "cannot read the lock file uv.lock"),
        (["pyproject.toml"], "pyproject.toml names no package"),
        (["hashed.txt"], "has none of the hashes"),
        (["audio==1.0", "--smoke", "pass"], "--smoke runs code"),
    ],
)
def test_bad_input_is_refused_with_its_cause(index, app, arguments, cause):
    app.requires().write("hashed.txt", f"audio==1.0 --hash=sha256:{'0' * 64}")
    assert cause in refusal("check", *arguments, cwd=app.folder)


def test_a_set_with_no_framework_says_so(server, app, pure):
    server.publish(pure("six", "1.0"))
    printed = abi_pin("check", "r.txt", "--strict", cwd=app.write("r.txt", "six").folder).stdout
    assert printed.startswith("Checked r.txt: 1 package\nNo problem. Every binary that was read fits")


@pytest.mark.parametrize("name", ["requirements.in", "uv.lock"])
def test_where_only_a_pure_twin_fits_its_address_is_the_fix(index, app, links, release, name):
    for version in ("1.0", "2.0"):
        index.publish(release("fused", version, "2.13.0"))
        index.publish(
            make_wheel(links, "fused", version, {"fused.py": "x = 1"}, requires=["torch"], tag="py3-none-any")
        )
    app.requires("torch==2.5.1", "fused==1.0 ; python_version > '3'").run("uv lock")
    assert "It lacks the compiled code" in abi_pin("check", name, status=1, cwd=app.folder).stdout
    assert "/fused-1.0-py3-none-any.whl" in app.mended(name)


@pytest.mark.parametrize(
    ("more", "edit"), [("", "1 of r.txt to `top==1.0`"), ("base<2", "2 of r.txt to `base==2.0`")]
)
def test_a_pin_whose_requirement_cannot_be_met_gets_a_verdict_and_a_fix(index, app, pure, more, edit):
    for wheel in (pure("base", "1.0"), pure("base", "2.0"), pure("top", "1.0", ["base"])):
        index.publish(wheel)
    index.publish(pure("top", "2.0", ["base>=2" if more else "base>=3"]))
    assert app.write("r.txt", f"top==2.0\n{more}").mended("r.txt") == f"change line {edit}"
