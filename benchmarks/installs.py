"""`resolve` beside pip and uv, and at ten times the usual size. And `check -r` beside uv."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import ABI_PIN, Command, Row, race
from support.environments import UV, Venv, clone, real
from support.server import Server
from support.wheels import make_wheel

TORCH, NAMES = "torch-2.5.1", ("torchvision", "torchaudio")
RELEASES = (("0.20.1", "2.5.1"), ("0.21.0", "2.6.0"), ("0.22.1", "2.7.1"))
"""Of each name. The first fit the framework."""


def beside_installers(scratch: Path, rounds: int) -> Iterator[Row]:
    """pip and uv are told the versions, or they would replace torch."""
    files, environment = scratch / "served", clone(TORCH, scratch / "beside")
    for each in (*environment.site.glob("pip"), *environment.site.glob("pip-*")):
        shutil.rmtree(each)
    environment.adopt(real("current-pip"))
    pinned = [[f"{name}=={version}" for name, version in zip(NAMES, row, strict=True)] for row in RELEASES]
    for row in (*pinned, ["pillow"]):
        real(TORCH).pip("download", "--quiet", "--no-deps", "--dest", files, *row)
    before = set(environment.site.iterdir())

    def uninstall() -> None:
        for added in set(environment.site.iterdir()) - before:
            shutil.rmtree(added)

    with Server() as server:
        for file in files.iterdir():
            server.publish(file)
        alone = _without_settings(scratch)
        python, index = ("--python", environment.python), ("--index-url", server.index)
        ours = [*alone, ABI_PIN, "resolve", *NAMES, *index, *python]
        pip = [*alone, environment.python, "-m", "pip", "install", *pinned[0], *index]
        uv = [*alone, UV, "pip", "install", *pinned[0], *index, *python]
        for job, own, theirs, rival, target in (
            ("`resolve torchvision torchaudio`", [], ["--dry-run"], "{}'s dry run", 0.5),
            ("the same with `--install --no-import`", ["--install", "--no-import"], [], "{}'s install", 1.2),
        ):
            words = {"abi-pin": [*ours, *own], "pip": [*pip, *theirs], "uv": [*uv, *theirs]}
            costs = race(
                {name: Command(each, prints="0.20.1", after=uninstall) for name, each in words.items()},
                rounds,
            )
            yield Row(job, costs["abi-pin"], rival.format("pip"), costs["pip"], target)
            yield Row(job, costs["abi-pin"], rival.format("uv"), costs["uv"], None)


def at_ten_times(scratch: Path, rounds: int) -> Iterator[Row]:
    python = ("--python", Venv.create(scratch / "empty", pip=True).python)
    with Server() as server:
        resolve = [*_without_settings(scratch), ABI_PIN, "resolve", "--index-url", server.index, *python]

        def publish(name: str, version: str, *requires: str) -> str:
            server.publish(
                make_wheel(scratch / "pure", name, version, {}, requires=requires, tag="py3-none-any")
            )
            return name

        def page(count: int) -> Command:
            name = publish(f"page{count}", "9.0")
            older = (f"{name}-1.{number}-py3-none-any.whl" for number in range(count - 1))
            links = "".join(f'<a href="/files/{each}">{each}</a><br>' for each in older)
            server.content[f"/simple/{name}/"] += links.encode()
            return Command([*resolve, name], prints="9.0")

        def requirements(count: int) -> Command:
            names = [
                publish(f"of{count}n{each}", "1.0", publish(f"of{count}d{each}", "1.0"))
                for each in range(count)
            ]
            return Command([*resolve, *names], prints=f"would install {count} dependencies")

        def log(megabytes: int) -> Command:
            line, path = "epoch 1, step 12345: loss 0.123456, 1234 it/s ...\n", scratch / f"{megabytes}.log"
            error = "ImportError: _C.so: undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs\n"
            path.write_text(line * (megabytes * 10**6 // len(line)) + error)
            return Command([ABI_PIN, "explain", path, "--no-env"], prints="c10::Error")

        for job, size, few, command in (
            ("`resolve`, a page of", "{:,} files", 5000, page),
            ("`resolve`,", "{} requirements", 10, requirements),
            ("`explain`, a log of", "{} MB", 10, log),
        ):
            costs = race({"few": command(few), "many": command(10 * few)}, rounds)
            yield Row(f"{job} {size.format(10 * few)}", costs["many"], size.format(few), costs["few"], 10)

        for version in range(1, 21):
            free = [publish(f"free{each}", f"{version}.0") for each in range(8)]
            opposed = [
                publish("left", f"{version}.0", "shared<2"),
                publish("right", f"{version}.0", "shared>=2"),
            ]
            publish("shared", f"{version}.0")
        both = {
            "no": Command([*resolve, *free, *opposed], 1, "shared<2"),
            "yes": Command([*resolve, *free, "left"]),
        }
        costs = race(both, rounds)
        yield Row("`resolve`, 10 names of which 2 conflict", costs["no"], "9 that do not", costs["yes"], None)


def of_requirements(scratch: Path, rounds: int) -> Iterator[Row]:
    """Both ask the index that this machine is set to use. uv keeps no cache, even beside a warm `check`."""
    path, python = Path(__file__).with_name("requirements.txt"), Venv.create(scratch / "bare").python

    def check(home: str) -> list[object]:
        return ["env", f"ABI_PIN_HOME={scratch / home}", ABI_PIN, "check", "-r", path, "--python", python]

    commands = {
        "uv": Command([UV, "pip", "compile", "--no-cache", path, "--python", python], prints="torch==2.8.0"),
        "cold": Command(check("cold"), prints="No problem", after=lambda: shutil.rmtree(scratch / "cold")),
        "warm": Command(check("warm"), prints="No problem"),
    }
    costs = race(commands, rounds)
    for state, target in (("cold", 6), ("warm", 2)):
        job = f"`check -r`, 30 requirements, {state}"
        yield Row(job, costs[state], "`uv pip compile`", costs["uv"], target, 200, is_cpu_only=True)


def _without_settings(scratch: Path) -> list[str]:
    """A command's first words, which hide this machine's own indexes."""
    unset = [f"--unset={name}" for name in os.environ if name.startswith(("PIP_", "UV_"))]
    caches = [f"PIP_CACHE_DIR={scratch}/pip-cache", f"UV_CACHE_DIR={scratch}/uv-cache"]
    return [
        "env",
        *unset,
        *caches,
        f"PIP_CONFIG_FILE={os.devnull}",
        "PIP_DISABLE_PIP_VERSION_CHECK=1",
        "UV_NO_CONFIG=1",
    ]
