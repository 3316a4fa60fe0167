"""Which of a project's files reach its artifacts."""

import shutil
import tarfile

import pytest

from abi_pin.core.variants.table import read_project
from support.cli import abi_pin, refusal, report
from support.environments import run
from support.installing import without_abi_pin
from support.releases import edit, members, one

SECRET = b"s3cr3t-t0ken"
BACKEND = """[project]
name = "scaler"
version = "1.0"

[tool.abi-pin.components.torch]
framework = "torch"
builder = "pep517"
"""


def checkout(folder, ignore, *secrets):
    folder.mkdir(parents=True, exist_ok=True)
    run("git", "init", "--quiet", folder)
    (folder / ".gitignore").write_text(ignore)
    for name in secrets:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"// " + SECRET)
    return folder


def contents(artifact):
    if artifact.suffix == ".whl":
        return members(artifact)
    with tarfile.open(artifact) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def test_an_ignored_file_is_in_no_artifact(project, pythons, tmp_path):
    secrets = ("src/toyext/token.txt", "src/toyext/local/settings.py", "native/token.h", "native/token.cc")
    checkout(project, "token.*\nlocal/\n*.key\n", *secrets, "LICENSE.key")
    (project / "LICENSE").write_text("Free.")
    edit(project / "pyproject.toml", "dependencies = []", 'dependencies = []\nlicense-files = ["LICENSE*"]')
    (project / "src/toyext/link.txt").symlink_to("token.txt")
    edit(project / "pyproject.toml", "native/adapter.cc", "native/*.cc")
    abi_pin("build", project, "--python", pythons[0], "--out", tmp_path / "out")
    artifacts = [*tmp_path.glob("out/**/*.whl"), *tmp_path.glob("out/*.tar.gz")]
    assert len(artifacts) == 3
    assert not [name for each in artifacts for name, data in contents(each).items() if SECRET in data]
    packed = {name.partition("/")[2] for name in contents(one(tmp_path, "out/toyext-*.tar.gz"))}
    packed = {name for name in packed if not name.startswith("_abi_pin_backend/")}
    assert set(abi_pin("build", project, "--list").stdout.splitlines()) == packed - {"PKG-INFO"}
    assert "LICENSE" in packed


def test_git_decides_for_a_project_with_its_own_backend(tmp_path):
    top = checkout(
        tmp_path / "top",
        "*.key\ngenerated/\n",
        "scaler/a.key",
        "scaler/generated/a.h",
        "scaler/generated/b.txt",
    )
    project = top / "scaler"
    checkout(project / "vendor", "inner\n", "inner", "kept.c")
    (project / "pyproject.toml").write_text(BACKEND)
    (project / "tracked.key").touch()
    run("git", "add", "--force", "tracked.key", cwd=project)
    shipped = ["pyproject.toml", "tracked.key", "vendor/kept.c"]
    assert report("build", project, "--list")["files"] == shipped
    edit(project / "pyproject.toml", "[tool", '[tool.abi-pin]\nship-ignored = ["generated/*.h"]\n[tool')
    assert report("build", project, "--list")["files"] == ["generated/a.h", *shipped]
    # A checkout that ignores the whole project has nothing to say of its files.
    (top / ".gitignore").write_text("scaler\n")
    run("git", "rm", "--quiet", "--cached", "tracked.key", cwd=project)
    assert "a.key" in report("build", project, "--list")["files"]
    (project / ".gitignore").write_text("a.key\n")
    files = report("build", project, "--list")["files"]
    assert "a.key" not in files and "tracked.key" in files


@pytest.mark.parametrize(
    ("file", "rules"), [(".gitignore", "/new/*\n!/new/*.toml\n"), ("new/.gitignore", "*\n!*.toml\n")]
)
def test_a_list_of_exceptions_holds_before_the_first_commit(tmp_path, file, rules):
    top = checkout(tmp_path / "top", "", "new/token")
    (top / "new/pyproject.toml").write_text(BACKEND)
    (top / file).write_text(rules)
    assert report("build", top / "new", "--list")["files"] == ["pyproject.toml"]


@pytest.mark.parametrize("place", [".", "scaler", "scaler/inner"])
def test_ignore_files_hold_with_no_checkout(tmp_path, place):
    top = checkout(tmp_path / "top", "", "scaler/inner/a.key", "scaler/inner/public.key", "scaler/kept.c")
    shutil.rmtree(top / ".git")
    if place == "scaler":
        (top / "scaler/.git").write_text("gitdir: ../.git/modules/scaler\n")  # It was a submodule.
    (top / place / ".gitignore").write_text("*.key\n!public.key\n")
    (top / "scaler/pyproject.toml").write_text(BACKEND)
    shipped = ["inner/public.key", "kept.c", "pyproject.toml"]
    assert report("build", top / "scaler", "--list")["files"] == shipped
    assert "cannot run git" in refusal("build", top / "scaler", "--list", env={"PATH": tmp_path}, status=3)
    (top / "scaler/.git").unlink(missing_ok=True)
    (top / "scaler/PKG-INFO").touch()
    assert report("build", top / "scaler", "--list")["files"] == ["inner/a.key", *shipped]


def test_nothing_ships_if_git_cannot_answer(project, tmp_path):
    checkout(project, "token.*\n", "src/toyext/token.txt")
    said = refusal("build", project, "--out", tmp_path / "out", env={"PATH": tmp_path}, status=3)
    assert "cannot tell what git ignores" in said and not (tmp_path / "out").exists()
    said = refusal("recipes", project, "--run-conda", "toyext", env={"PATH": tmp_path}, status=3)
    assert "cannot tell what git ignores" in said


@pytest.mark.parametrize("fence", ["PKG-INFO", ".git"])
def test_a_project_inside_an_sdist_or_uvs_cache_is_in_no_checkout(tmp_path, fence):
    project = checkout(tmp_path / "top", "*.h\n", "unpacked/source/generated.h") / "unpacked/source"
    (project / "pyproject.toml").write_text(BACKEND)
    (project.parent / fence).touch()
    assert "generated.h" in report("build", project, "--list")["files"]


def test_a_source_that_git_ignores_is_named(project):
    checkout(project, "adapter.cc\n")
    assert "'native/adapter.cc', which git ignores" in refusal("build", project, "--list")


@pytest.mark.parametrize(
    ("path", "counts"),
    [("README.md", False), ("docs/use.rst", False), ("scaler/prompt.md", True), ("history.cpp", True)],
)
def test_documentation_outdates_no_variant(tmp_path, path, counts):
    (tmp_path / "pyproject.toml").write_text(BACKEND)
    before = read_project(tmp_path).whole.sources_sha256
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text("New.")
    assert (read_project(tmp_path).whole.sources_sha256 != before) == counts


def test_without_sources_it_loads_and_says_why_it_cannot_build(project, pythons, make_venv, toy, tmp_path):
    edit(
        project / "pyproject.toml",
        "[tool.abi-pin.components.core]",
        "[tool.abi-pin]\nship-sources = false\n[tool.abi-pin.components.core]",
    )
    out = tmp_path / "out"
    abi_pin("build", project, "--python", pythons[0], "--out", out)
    assert not list(out.glob("*.tar.gz"))
    assert not [name for name in members(one(out, "toyext-*.whl")) if name.endswith((".c", ".cc", ".h"))]
    assert report("build", project, "--list")["files"] == ["src/toyext/__init__.py", "src/toyext/torch.py"]
    environment = make_venv("0.7.1")
    environment.uv("install", "--no-cache", "--no-index", "--find-links", out, "toyext[torch]")
    assert environment.run("import toyext.torch as t; print(t.apply(20))").stdout == "41\n"
    toy.install(environment, "0.13.0")
    said = environment.run("import toyext.torch", check=False, env=without_abi_pin()).stderr
    assert "it ships no sources" in said and " install 'torch==0.7.*'" in said
    options = ("--python", environment.python, "--no-index", "--find-links", out)
    (answer,) = report("resolve", "toyext[torch]", *options, status=1)["resolutions"]
    assert "it ships no sources" in answer["reason"] and answer["would_work_with"] == ["torch 0.7"]
