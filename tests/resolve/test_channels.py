"""`resolve --channel`, with real micromamba and a channel in a folder."""

import hashlib
import json
import sys

import pytest

from support.cli import report
from support.conda_packages import SUBDIR, make_conda_package
from support.environments import Venv, run

SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)


@pytest.fixture
def channel(tmp_path, toy):
    root, packages = tmp_path / "channel", {}
    for subdir in (SUBDIR, "noarch"):
        (root / subdir).mkdir(parents=True)

    def publish(name, version, files, depends):
        placed = {f"{SITE}/{path}": content for path, content in files.items()}
        path = make_conda_package(root / SUBDIR, name, version, placed, depends=depends, suffix=".tar.bz2")
        about = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": depends}
        content = path.read_bytes()
        packages[path.name] = {
            **about,
            "subdir": SUBDIR,
            "size": len(content),
            "sha256": hashlib.sha256(content).hexdigest(),
        }

    for version in ("2.5.1", "2.7.1"):
        tree = toy.tree(version)
        publish(
            "pytorch",
            version,
            {str(p.relative_to(tree)): p for p in tree.rglob("*") if p.is_file()},
            ["python"],
        )
    code = "import ctypes, torch; apply = ctypes.CDLL(__path__[0] + '/_C.so').apply"
    for version, built_for, pinned in (
        ("3.0", "2.7.1", "2.7"),
        ("2.0", "2.7.1", "2.5"),
        ("1.0", "2.5.1", "2.5"),
    ):
        library = toy.extension(tmp_path / built_for / "_C.so", built_for)
        publish(
            "vision", version, {"vision/__init__.py": code, "vision/_C.so": library}, [f"pytorch {pinned}.*"]
        )
    publish("audio", "1.0", {"audio/__init__.py": ""}, ["pytorch 2.7.*"])
    for subdir, listed in ((SUBDIR, packages), ("noarch", {})):
        (root / subdir / "repodata.json").write_text(
            json.dumps({"info": {"subdir": subdir}, "packages": listed})
        )
    return root


@pytest.mark.slow
def test_symbols_overrule_the_solver_and_the_framework_is_held(channel, tmp_path):
    conda = Venv(tmp_path / "env")
    python = "python={}.{}".format(*sys.version_info)
    cache = {"CONDA_PKGS_DIRS": tmp_path / "packages"}  # The toy's "pytorch" must not reach the user's cache.
    run("micromamba", "create", "-qy", "-p", conda.prefix, "-c", "conda-forge", python)
    run(
        "micromamba",
        "install",
        "-qy",
        "-p",
        conda.prefix,
        "-c",
        channel,
        "--override-channels",
        "pytorch=2.5.1",
        env=cache,
    )
    torch = conda.snapshot("torch")
    arguments = ["--channel", channel, "--no-index", "--install", "--python", conda.prefix]

    (vision,) = report("resolve", "vision", *arguments, env=cache)["resolutions"]
    assert (vision["action"], vision["version"]) == ("pick", "1.0")
    reasons = {each["candidate"]: each["reason"] for each in vision["rejected"]}
    assert "requires pytorch 2.7.*" in reasons["vision-3.0-0.tar.bz2"]
    assert reasons["vision-2.0-0.tar.bz2"].startswith("incompatible")
    assert conda.run("import vision; print(vision.apply(20))").stdout == "41\n"

    assert report("resolve", "vision", *arguments)["resolutions"][0]["action"] == "keep"
    assert report("resolve", "audio", *arguments, status=1)["resolutions"][0]["action"] == "none"
    assert conda.snapshot("torch") == torch
