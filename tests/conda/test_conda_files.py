"""`check` of `environment.yml`, `conda-lock.yml` and explicit lists."""

import json

import pytest

from support.cli import abi_pin, refusal, report
from support.conda_packages import SUBDIR, publish_in
from support.environments import Venv, run
from support.judging import library
from support.wheels import make_wheel
from support.worlds import follow

RUNS = "import vision; assert vision.apply(20) == 41"


def write(stack, *pip, name="environment.yml"):
    lines = [
        "name: app",
        f"channels: [{stack.channel.as_uri()}]",
        "dependencies:",
        "  - python",
        "  - pytorch=2.7",
    ]
    lines += ["  - pip:"] * bool(pip) + [f"    - {line}" for line in pip]
    (stack.folder / name).write_text("\n".join(lines) + "\n")
    return stack.folder / name


def outcome(*arguments, status):
    found = report("check", *arguments, status=status)
    return [(each["name"], each["verdict"]) for each in found["targets"]], found["wholes"][0]


def test_it_fails_and_after_its_fix_micromamba_makes_what_was_judged(stack):
    path = write(stack, "vision")
    verdicts, whole = outcome(status=1)
    assert ("vision", "incompatible") in verdicts
    follow(whole["fix"], path.parent)
    _, whole = outcome("--strict", status=0)
    run("micromamba", "create", "-qy", "-p", stack.folder / "env", "-f", path)
    Venv(stack.folder / "env").run(RUNS)
    made = (record.stem.rsplit("-", 2) for record in stack.folder.glob("env/conda-meta/*.json"))
    assert sorted(f"{name}=={version}={build}" for name, version, build in made) == whole["contents"]


def test_a_file_as_people_save_it_reads_like_a_clean_one(stack):
    path = write(stack, "vision")
    clean, text = outcome(path, status=1), path.read_text()
    commented = text.replace("- pytorch=2.7", "- 'pytorch=2.7'  # caf\xe9").replace(
        "- vision", "- vision # x"
    )
    for content in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        commented.rstrip().encode("cp1252"),
        (text + "prefix: C:\\Users\\me\\envs\\app\n").encode(),
        (text + "  - pywin32  # [win]\n  - sel(osx): clang\n").encode(),
    ):
        path.write_bytes(content)
        assert outcome(path, status=1) == clean
    (stack.folder / "requirements.txt").write_text("vision\n")
    for other in (
        text.replace("- vision", "- -r requirements.txt"),
        text.replace(":\n    - vision", ": [vision, imaging]"),
    ):
        path.write_text(other)
        assert outcome(path, status=1)[0] == clean[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no dependencies"),
        ("dependencies:\n\t- python", "not valid YAML"),
        ("dependencies: python", "expects a list"),
        ("dependencies:\n  - [python]", "one package"),
        ("dependencies:\n<<<<<<< HEAD\n  - python", "unfinished merge"),
        ("dependencies:\n  - python >=>3", "not a conda requirement"),
    ],
)
def test_bad_input_names_its_cause(stack, text, said):
    (stack.folder / "environment.yml").write_text(text)
    assert said in refusal("check")


def test_a_wheel_that_would_replace_condas_framework_fails(stack):
    stack.wheel("trainer", "1", "", requires=["torch>=2.7"])
    stack.wheel("trainer", "2", "", requires=["torch>=2.13"])
    path = write(stack, "trainer")
    verdicts, whole = outcome(status=1)
    assert ("trainer", "incompatible") in verdicts
    follow(whole["fix"].replace("to `", "to `    - "), stack.folder)
    assert "trainer==1" in path.read_text()
    abi_pin("check")


def test_a_library_of_a_conda_package_counts(stack, toy):
    folder = stack.folder
    (folder / "codec.c").write_text("int decode() { return 1; }")
    run(
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcodec.so.7",
        "-o",
        folder / "libcodec.so.7",
        folder / "codec.c",
    )
    (folder / "use.c").write_text("int decode(); int use() { return decode(); }")
    run("gcc", "-shared", "-fPIC", "-o", folder / "_use.so", folder / "use.c", folder / "libcodec.so.7")
    files = {"player/__init__.py": "from . import _use", "player/_use.so": folder / "_use.so"}
    stack.index.publish(make_wheel(folder, "player", "1", files))
    publish_in(stack.channel, "codec", "7", {"lib/libcodec.so.7": folder / "libcodec.so.7"})
    path = write(stack, "player")
    abi_pin("check", "--strict", status=1)
    path.write_text(path.read_text().replace("  - python\n", "  - python\n  - codec\n"))
    abi_pin("check", "--strict")


@pytest.mark.parametrize(("symbol", "loads"), [("omp_get_num_threads", True), ("cudaMalloc", False)])
def test_an_extension_may_use_the_openmp_that_condas_torch_links(tmp_path, symbol, loads):
    """Its record names libomp.so, which is another package's. fbgemm's wheels load only through that."""
    binary = library(tmp_path / "ops.so", uses=[symbol], needs=["libtorch_cpu.so"])
    (target,) = report("check", binary, "--against", "torch==2.7.1@conda", status=None)["targets"]
    assert target["binaries"][0]["loads"] == loads


def test_the_locks_of_conda_and_of_conda_lock(stack):
    environment = stack.environment("imaging")
    explicit = run("micromamba", "env", "export", "--explicit", "--md5", "-p", environment.prefix).stdout
    (stack.folder / "spec.txt").write_text(explicit)
    assert outcome("spec.txt", status=0)[0] == [("torch", "compatible")]
    wheel = next(stack.folder.glob("vision-*.whl"))
    (stack.folder / "spec.txt").write_text(f"{explicit}\n# pip vision @ {wheel.as_uri()}\n")
    verdicts, whole = outcome("spec.txt", status=1)
    assert "conda's vision=1.0" in whole["fix"]
    packages = [{"name": "vision", "version": "1.0", "manager": "pip", "url": wheel.as_uri()}]
    for record in (json.loads(path.read_text()) for path in environment.prefix.glob("conda-meta/*.json")):
        own = {key: record[key] for key in ("name", "version", "url")}
        packages.append(own | {"manager": "conda", "dependencies": dict.fromkeys(record["depends"], "")})
    write(stack, "vision", name="source.yml")
    metadata = {"channels": [{"url": stack.channel.as_uri()}], "sources": ["source.yml"]}
    lock = {"version": 1, "metadata": metadata, "package": [each | {"platform": SUBDIR} for each in packages]}
    (stack.folder / "conda-lock.yml").write_text("".join(f"{key}: {json.dumps(lock[key])}\n" for key in lock))
    found, whole = outcome(status=1)
    assert found == verdicts and "source.yml" in whole["fix"] and "conda-lock lock" in whole["fix"]
    other = "aarch64" if SUBDIR == "linux-64" else "x86_64"
    assert "nothing to check" in refusal("check", "--platform", f"linux_{other}")
