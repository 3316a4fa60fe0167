"""After `guard`, what the real pip, uv and micromamba do."""

import io
import os
import tarfile

import pytest

from support.cli import abi_pin, refusal, report
from support.environments import UV, Venv, clone, real, run
from support.installing import versions_in
from support.wheels import make_wheel

RUNS = "import audio; assert audio.apply(20) == 41"


def guard(venv, *arguments, **options):
    return report("guard", *arguments, "--python", venv.python, **options)


def notices(venv, **options):
    found = report("doctor", "--python", venv.python, status=None, **options)
    return [each for each in found["warnings"] if each["package"] == "guard"]


def typed(steps, command, **options):
    """Run a command in a shell in which the user has done as they were told."""
    return run("sh", "-ec", "; ".join([*(step["fix"] for step in steps), command]), **options)


@pytest.mark.parametrize("tool", [pytest.param("old pip", marks=pytest.mark.slow), "new pip", "uv"])
def test_a_plain_install_keeps_torch_and_takes_what_fits(index, toy, tmp_path, tool):
    venv = Venv.create(tmp_path / "with space", pip=tool == "old pip")
    toy.install(venv.adopt(real("current-pip")) if tool == "new pip" else venv, "2.5.1")
    install = (
        f"uv pip install --python '{venv.python}'" if tool == "uv" else f"'{venv.python}' -m pip install"
    )
    steps = guard(venv, "audio")["steps"] if tool == "uv" else guard(venv, "audio") and []
    typed(steps, f"{install} --upgrade audio torch")
    assert (versions_in(venv)["torch"], versions_in(venv)["audio"]) == ("2.5.1", "1.0")
    venv.run(RUNS)
    assert typed(steps, f"{install} audio==1.2", check=False).returncode
    guard(venv, "--remove")
    typed([], f"{install} audio==1.2")
    assert versions_in(venv)["torch"] == "2.7.1"


@pytest.mark.parametrize(
    "place", ["env0/pip.conf", pytest.param("user-configuration/pip/pip.conf", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("section", ["global", pytest.param("install", marks=pytest.mark.slow)])
def test_the_users_own_constraints_stay_in_force(index, make_venv, pure, tmp_path, place, section):
    venv = make_venv("2.5.1", pip=True)
    for version in ("1.0", "2.0"):
        index.publish(pure("helper", version))
    (tmp_path / "own.txt").write_text("helper<2\n")
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_text(f"# ours\n[{section}]\n  constraint: {tmp_path}/own.txt\n  retries = 1")
    before = venv.contents()
    guard(venv, "audio")
    taken = venv.pip("install", "--dry-run", "helper", "audio", env={"PYTHONDONTWRITEBYTECODE": 1}).stdout
    assert "Would install audio-1.0 helper-1.0" in taken
    (resolution,) = report("resolve", "helper", "--python", venv.python)["resolutions"]
    assert resolution["version"] == "1.0"
    index.requests.clear()
    assert guard(venv)["changed"] == [] and not index.requests
    guard(venv, "--remove")
    assert venv.contents() == before


@pytest.mark.parametrize("then", [[], ["--remove"]])
def test_pip_config_set_drops_the_marks_and_its_setting_still_counts(index, make_venv, pure, tmp_path, then):
    venv = make_venv("2.5.1", pip=True)
    for version in ("1.0", "2.0"):
        index.publish(pure("helper", version))
    (tmp_path / "user-configuration/pip").mkdir(parents=True)
    (tmp_path / "user-configuration/pip/pip.conf").write_text(f"[global]\nconstraint = {os.devnull}\n")
    (tmp_path / "own.txt").write_text("helper<2\n")
    guard(venv)
    venv.pip("config", "set", "--site", "global.constraint", tmp_path / "own.txt")
    guard(venv, *then)
    taken = venv.pip("install", "--dry-run", "--upgrade", "helper", "torch").stdout
    assert "helper-1.0" in taken and ("torch-2.13.0" in taken) == bool(then)


def test_jax_alone_is_held(index, make_venv, pure):
    for version in ("0.4.30", "0.5.0"):
        index.publish(pure("jax", version, [f"jaxlib=={version}"]))
        index.publish(pure("jaxlib", version))
    venv = make_venv(pip=True)
    venv.uv("install", "jax==0.4.30")
    guard(venv)
    venv.pip("install", "--upgrade", "jax", "jaxlib")
    assert versions_in(venv)["jax"] == versions_in(venv)["jaxlib"] == "0.4.30"


@pytest.mark.parametrize(
    "variable", ["PIP_CONSTRAINT", pytest.param("PIP_CONFIG_FILE", marks=pytest.mark.slow)]
)
def test_where_pip_cannot_be_told_it_says_what_to_type(index, make_venv, variable):
    venv, env = make_venv("2.5.1", pip=True), {variable: "/dev/null"}
    guard(venv, "audio")
    assert not notices(venv)
    assert "torch-2.7.1" in venv.pip("install", "--dry-run", "audio==1.2", env=env).stdout
    for steps in (notices(venv, env=env), guard(venv, env=env)["steps"]):
        assert "audio-1.0" in typed(steps, f"{venv.python} -m pip install --dry-run audio", env=env).stdout


@pytest.mark.parametrize(
    "damage",
    [
        "torch",
        pytest.param("pip.conf", marks=pytest.mark.slow),
        pytest.param("abi-pin-guard.txt", marks=pytest.mark.slow),
        pytest.param("new constraint", marks=pytest.mark.slow),
    ],
)
def test_doctor_notices_a_stale_guard_and_its_fix_renews_that(index, make_venv, tmp_path, damage):
    venv = make_venv("2.5.1", pip=True)
    guard(venv, "audio")
    if damage == "torch":
        venv.uv("install", "torch==2.7.1")
    elif damage == "new constraint":
        (tmp_path / "own.txt").write_text("")
        (tmp_path / "user-configuration/pip").mkdir(parents=True)
        (tmp_path / "user-configuration/pip/pip.conf").write_text(f"[global]\nconstraint={tmp_path}/own.txt")
    else:
        (venv.prefix / damage).unlink()
    (notice,) = notices(venv)
    typed([notice], "true")
    assert not notices(venv)
    torch = versions_in(venv)["torch"]
    venv.pip("install", "--upgrade", "torch")
    assert versions_in(venv)["torch"] == torch


def test_out_only_writes_a_file_that_both_installers_take(index, make_venv, tmp_path):
    venv = make_venv("2.7.1", pip=True)
    before = venv.contents()
    guard(venv, "audio", "--out", "bounds.txt")
    assert venv.contents() == before
    assert all(
        "  # " in line for line in (tmp_path / "bounds.txt").read_text().splitlines() if line[0] != "#"
    )
    assert "audio-1.2" in venv.pip("install", "--dry-run", "-c", "bounds.txt", "audio").stdout
    venv.uv("install", "-c", "bounds.txt", "audio")
    venv.run(RUNS)


@pytest.mark.slow
def test_numpy_is_bounded_where_a_binary_needs_it(tmp_path):
    venv = clone("torch-2.13.0", tmp_path / "env")
    venv.uv("install", "numpy==1.26.4", "fast-histogram==0.12")
    bounds = {(each["package"], each["specifier"]) for each in guard(venv)["bounds"]}
    assert {("numpy", "<2"), ("torch", f"=={versions_in(venv)['torch']}")} <= bounds
    venv.pip("install", "--upgrade", "numpy")
    venv.run("import fast_histogram")


@pytest.mark.parametrize("pip", [pytest.param("old", marks=pytest.mark.slow), "new"])
def test_an_sdist_that_builds_with_another_torch_installs_or_is_warned_of(index, make_venv, pure, links, pip):
    venv = make_venv("2.5.1", pip=pip == "old").adopt(real("current-pip"))
    wheel = pure("addon", "1.0")
    files = {
        wheel.name: wheel.read_bytes(),
        "PKG-INFO": b"Metadata-Version: 2.2\nName: addon\nVersion: 1.0\n",
        "pyproject.toml": b'[build-system]\nrequires = ["torch>=2.7"]\n'
        b'build-backend = "own"\nbackend-path = ["."]',
        "own.py": f"import shutil\ndef build_wheel(out, *_, **__):\n  shutil.copy({wheel.name!r}, out)\n"
        f"  return {wheel.name!r}".encode(),
    }
    with tarfile.open(links / "addon-1.0.tar.gz", "w:gz") as sdist:
        for name, content in files.items():
            member = tarfile.TarInfo(f"addon-1.0/{name}")
            member.size = len(content)
            sdist.addfile(member, io.BytesIO(content))
    index.publish(links / "addon-1.0.tar.gz")
    is_warned = "abi-pin resolve" in str(guard(venv)["warnings"])
    assert bool(venv.pip("install", "addon", check=False).returncode) == is_warned == (pip == "old")
    abi_pin("resolve", "addon", "--install", "--python", venv.python)
    assert (versions_in(venv)["torch"], versions_in(venv)["addon"]) == ("2.5.1", "1.0")


def test_what_resolve_installs_is_admitted_from_then_on(index, make_venv, release):
    index.publish(release("audio", "3.0", "2.5.1"))
    venv = make_venv("2.5.1", pip=True)
    guard(venv, "audio")
    assert venv.pip("install", "audio==3.0", check=False).returncode
    abi_pin("resolve", "audio==3.0", "--allow-unproven", "--install", "--python", venv.python)
    venv.pip("install", "audio==3.0")
    assert not notices(venv)


@pytest.mark.parametrize(
    "more", [pytest.param("", marks=pytest.mark.slow), "[tool.uv]\nconstraint-dependencies = ['audio!=1.1']"]
)
def test_a_uv_project_is_guarded_in_its_own_file(uv_project, index, links, more):
    folder, venv = uv_project("torch<2.6", more=more)
    pyproject = folder / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("torch<2.6", "torch"))
    before = pyproject.read_bytes()
    typed(guard(venv, "audio")["steps"], "uv sync --locked", cwd=folder)
    assert not notices(venv) and not list(folder.rglob("uv.toml"))
    typed(guard(venv, "--remove")["steps"], "uv sync --locked", cwd=folder)
    assert pyproject.read_bytes() == before
    guard(venv, "audio")
    run(UV, "add", "audio", "--upgrade", cwd=folder)
    venv.run(RUNS)
    assert versions_in(venv)["torch"] == "2.5.1"
    for platform, version in (("linux", "2.5.1"), ("macos", "2.13.0")):
        compile_ = (UV, "pip", "compile", "-", "--python-platform", platform)
        index.publish(make_wheel(links / "any", "torch", version, {}, tag="py3-none-macosx_11_0_arm64"))
        assert f"torch=={version}" in run(*compile_, input="torch", cwd=folder).stdout
    guard(venv, "--remove")
    assert "abi-pin" not in pyproject.read_text() and "audio>=1.0" in pyproject.read_text()


def test_a_project_whose_extras_choose_the_framework_keeps_working(uv_project):
    more = '[project.optional-dependencies]\nold = ["torch==2.5.1"]\nnew = ["torch==2.7.1"]\n'
    folder, venv = uv_project(more=more + '[tool.uv]\nconflicts = [[{extra = "old"}, {extra = "new"}]]')
    run(UV, "sync", "--extra", "old", cwd=folder)
    assert "cannot take the guard" in guard(venv)["steps"][0]["detail"]
    run(UV, "sync", "--locked", "--extra", "new", cwd=folder)


def test_a_uv_toml_further_up_is_not_silenced(uv_project, tmp_path, monkeypatch, index):
    (tmp_path / "uv.toml").write_text(f'index-url = "{index.index}"')
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    folder, venv = uv_project("torch==2.5.1")
    before = (folder / "pyproject.toml").read_text()
    steps = guard(venv, "audio")["steps"]
    assert (folder / "pyproject.toml").read_text() == before
    typed(steps, "uv add audio", cwd=folder)
    venv.run(RUNS)


def test_a_guarded_project_does_not_bind_the_work_on_another_environment(uv_project, make_venv):
    folder, venv = uv_project("torch==2.5.1")
    constraints = guard(venv, "audio")["file"]
    other = make_venv("2.7.1")
    abi_pin(
        "resolve",
        "audio",
        "--install",
        "--python",
        other.python,
        cwd=folder,
        env={"UV_CONSTRAINT": constraints},
    )
    assert versions_in(other)["audio"] == "1.2"


@pytest.mark.parametrize("pinned", [None, "", "other 1.*"])
def test_conda_is_held_to_its_build(conda, publish, pinned):
    install = ["micromamba", "install", "-qy", "-p", conda.prefix, "--override-channels", "-c"]
    run(*install, publish("own", "pytorch", "2.5.1"), "pytorch")
    channel = publish("own", "pytorch", "2.7.1")
    publish("own", "vision", "1.0", ["pytorch 2.5.1"])
    publish("own", "vision", "2.0", ["pytorch 2.7.1"])
    if pinned is not None:
        (conda.prefix / "conda-meta/pinned").write_text(pinned)
    before = conda.contents()
    guard(conda)
    assert run(*install, channel, "--dry-run", "vision=2.0", check=False).returncode
    guard(conda, "--remove")
    assert conda.contents() == before
    run(*install, channel, "--dry-run", "vision=2.0")


def test_bad_input_changes_nothing(index, make_venv):
    venv, empty = make_venv("2.5.1"), make_venv()
    before = venv.contents()
    assert "no framework" in refusal("guard", "--python", empty.python, status=1)
    assert "no version" in refusal("guard", "audio>=1", "--python", venv.python)
    assert "absent has no wheel" in refusal("guard", "absent", "--python", venv.python, status=1)
    assert "nowhere" in refusal("guard", "--out", "nowhere/bounds.txt", "--python", venv.python)
    assert venv.contents() == before
    (venv.prefix / "pip.conf").write_text("no section")
    assert "pip.conf is invalid" in refusal("guard", "--python", venv.python)
    assert not (venv.prefix / "abi-pin-guard.txt").exists()
