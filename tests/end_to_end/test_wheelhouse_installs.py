"""From a wheelhouse to a running job, on real torch, with real pip and uv."""

import shutil

import pytest

from abi_pin.building.repacking import own_wheel
from support.cli import abi_pin, report
from support.environments import Venv, clone, real, run
from support.installing import ROOT, names_in, once
from support.jobs import finish
from support.toy import without_compiler

LABELS = {"torch-2.5.1": "torch2.5.cxx11abi0.cpu", "torch-2.13.0": "torch2.13.cxx11abi1.cpu"}
LOOPBACK = ("-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1")
TRAIN = ROOT / "src/distcore/examples/train.py"
SUMS = """
import sys, torch, distcore.torch as dc
dc.init()
total = dc.allreduce(torch.tensor([dc.rank() + 1.0]), op=dc.Sum).item()
sys.stdout.write(f"{dc.variant()} {dc.size()} {total:.0f}\\n")
"""


def wheelhouse(shared, *names):
    def make(out):
        pythons = [word for name in names for word in ("--python", real(name).python)]
        abi_pin(
            "build", ROOT / "src/distcore", "--out", out, *pythons, env={"ABI_PIN_HOME": shared / "real-home"}
        )

    return once(shared / "-".join(("wheelhouse", *names)), make)


@pytest.fixture
def bare(tmp_path):
    return without_compiler(tmp_path / "bin")


def launch(venv, ranks, *arguments, env=None, **options):
    variables = {"OMP_NUM_THREADS": 1, "UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", **(env or {})}
    command = (venv.prefix / "bin/mpiexec", *LOOPBACK, "-n", ranks, venv.python, *arguments)
    return finish(*command, env=variables, cwd=venv.prefix, **options)


def sums_are_right(venv, label, ranks, env):
    lines = launch(venv, ranks, "-c", SUMS, env=env).stdout.splitlines()
    assert lines == [f"{label} {ranks} {ranks * (ranks + 1) // 2}"] * ranks


def install(venv, installer, wheels, env):
    """As the README does it: what others publish comes from the index, and ours from the folder alone."""
    call = getattr(venv, installer)
    call("install", "mpich", env=env)
    call("install", "distcore[torch,mpich]", "--find-links", wheels, "--no-index", env=env)


def replace_torch(venv, name):
    for old in (*venv.site.glob("torch"), *venv.site.glob("torch-*.dist-info")):
        shutil.rmtree(old)
    for entry in real(name).site.iterdir():
        if entry.name.startswith(("torch", "nvidia")):
            run("cp", "-alf", entry, venv.site)


@pytest.mark.parametrize("installer", [pytest.param("pip", marks=pytest.mark.slow), "uv"])
def test_beside_torch_alone_it_installs_nothing_of_anyone_elses(shared, tmp_path, bare, installer):
    abi_pin("publish", wheelhouse(shared, "torch-2.13.0"), "--to", tmp_path / "site")
    venv = clone("torch-2.13.0", tmp_path / "env")
    before, index = names_in(venv), (tmp_path / "site/simple").as_uri()
    getattr(venv, installer)("install", "--no-cache-dir", "distcore[torch]", "--index-url", index, env=bare)
    assert names_in(venv) - before == {"distcore"}
    printed = venv.run(SUMS, env={**bare, "ABI_PIN_HOME": tmp_path / "empty"}).stdout
    assert printed == f"{LABELS['torch-2.13.0']} 1 1\n"


def test_pip_install_then_resolve_then_train(shared, tmp_path, bare):
    wheels = wheelhouse(shared, "torch-2.13.0")
    venv = clone("torch-2.13.0", tmp_path / "env")
    torch = venv.snapshot("torch")
    install(venv, "pip", wheels, bare)
    (resolution,) = report("resolve", "--python", venv.python, cwd=ROOT)["resolutions"]
    assert (resolution["name"], resolution["action"]) == ("distcore", "keep")
    assert resolution["variant"] == LABELS["torch-2.13.0"]
    lines = launch(venv, 2, TRAIN, env=bare).stdout.splitlines()
    assert len(lines) == 2
    assert all(LABELS["torch-2.13.0"] in line and "training matches one process" in line for line in lines)
    assert venv.snapshot("torch") == torch


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("name", LABELS)
def test_one_wheelhouse_serves_both_abis(shared, tmp_path, bare, name, installer):
    wheels = wheelhouse(shared, *LABELS)
    venv = clone(name, tmp_path / "env")
    torch = venv.snapshot("torch")
    install(venv, installer, wheels, bare)
    for ranks in (2, 4):
        sums_are_right(venv, LABELS[name], ranks, bare)
    install(venv, installer, wheels, bare)
    assert venv.snapshot("torch") == torch

    (other,) = set(LABELS) - {name}
    getattr(venv, installer)("uninstall", *(["--yes"] if installer == "pip" else []), "torch")
    replace_torch(venv, other)
    sums_are_right(venv, LABELS[other], 2, bare)
    torch = venv.snapshot("torch")
    # With the index on, so that the installer could fetch another torch if it wanted one.
    getattr(venv, installer)("install", "distcore[torch,mpich]", "--find-links", wheels, env=bare)
    abi_pin(
        "resolve",
        "distcore[torch,mpich]",
        "--find-links",
        wheels,
        "--install",
        "--python",
        venv.python,
        env=bare,
    )
    assert venv.snapshot("torch") == torch


@pytest.mark.slow
def test_a_torch_with_no_variant(shared, tmp_path, bare):
    venv = clone("torch-2.7.1", tmp_path / "env")
    torch, label = venv.snapshot("torch"), "torch2.7.cxx11abi1.cpu"
    install(venv, "pip", wheelhouse(shared, *LABELS), bare)

    error = venv.run("import distcore.torch", env=bare, check=False).stderr
    for part in ("LoadError", "no variant fits torch 2.7.1", "no C++ compiler", "Fix: "):
        assert part in error

    job = launch(venv, 4, "-c", SUMS, env={"ABI_PIN_HOME": tmp_path / "first-home"})
    assert (job.stdout.splitlines(), job.stderr.count("building")) == ([f"{label} 4 10"] * 4, 1)

    (resolution,) = report("resolve", "--install", "--python", venv.python, cwd=tmp_path)["resolutions"]
    assert (resolution["action"], resolution["variant"]) == ("build", label)
    sums_are_right(venv, label, 2, {**bare, "ABI_PIN_HOME": tmp_path / "empty-home"})
    assert venv.snapshot("torch") == torch


@pytest.mark.slow
def test_a_swapped_variant_file(shared, tmp_path, bare):
    venv = clone("torch-2.5.1", tmp_path / "env")
    install(venv, "pip", wheelhouse(shared, *LABELS), bare)
    own, other = (
        next(venv.site.glob(f"distcore.variants/*/torch-{label}/*.so")) for label in LABELS.values()
    )
    own.unlink()
    shutil.copy(other, own)
    error = venv.run("import distcore.torch", env=bare, check=False).stderr
    for part in ("LoadError", "has been replaced", "Fix: "):
        assert part in error
    assert "undefined symbol" not in error
    assert "AttributeError" not in error


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_abi_pin_works_away_from_the_checkout(tmp_path, source):
    url = f"git+file://{ROOT}"
    tool = Venv.create(tmp_path / "tool", pip=True)
    tool.pip("install", url if source == "git" else own_wheel().write(tmp_path))
    command = tool.prefix / "bin/abi-pin"
    assert "2.5.1" in run(command, "db", "list", cwd=tmp_path).stdout

    distcore = f"{url}#subdirectory=src/distcore"
    run(command, "build", distcore, "--python", real("torch-2.13.0").python, "--out", "out", cwd=tmp_path)
    assert len(list((tmp_path / "out").glob(".variants/*-torch2.13.*.whl"))) == 1

    venv = clone("torch-2.13.0", tmp_path / "env")
    torch = venv.snapshot("torch")
    run(
        command,
        "resolve",
        f"distcore[torch,mpich] @ {distcore}",
        "--install",
        "--python",
        venv.python,
        cwd=tmp_path,
    )
    sums_are_right(
        venv, LABELS["torch-2.13.0"], 2, {"ABI_PIN_NO_BUILD": 1, "ABI_PIN_HOME": tmp_path / "empty"}
    )
    assert venv.snapshot("torch") == torch
