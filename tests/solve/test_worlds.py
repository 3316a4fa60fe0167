"""Every route, asked about seeded worlds. After a yes the set works, and after a no there is none."""

import json
import shutil
import sys
from collections import Counter

import pytest

from abi_pin import api
from abi_pin.indexes import answers
from support.cli import abi_pin
from support.environments import UV, Venv, real, run
from support.server import Server
from support.worlds import NAMES, PLACEHOLDER, TORCHES, Parts, World, follow


def torch_in(venv):
    return next(venv.site.glob("torch-*.dist-info")).stem.removeprefix("torch-")


def by_guard(world):
    """A plain install, which would otherwise take the newest releases and their torch."""
    venv = world.environment(f"torch=={world.torch}")
    constraints = api.guard(*NAMES, python=venv.python).file
    done = venv.uv("install", *world.asked, env={"UV_CONSTRAINT": constraints}, check=False)
    assert torch_in(venv) == world.torch
    if done.returncode:
        assert not world.has_working_set(world.asked)
        return "no"
    world.require_working(venv, world.asked)
    return "yes"


def by_upgrade(world):
    """From the oldest torch on which the packages work."""
    usable = [
        torch for torch in TORCHES if torch in world.torches and world.has_working_set(world.asked, torch)
    ]
    if not usable:
        return "no such world"
    venv = world.environment(f"torch=={usable[0]}")
    assert api.resolve(*world.asked, python=venv.python, install=True).ok
    installed = [name for name in NAMES if (venv.site / name).is_dir()]
    result = api.upgrade(python=venv.python, yes=True)
    assert result.applied == (torch_in(venv) != usable[0])
    later = [torch for torch in TORCHES[TORCHES.index(torch_in(venv)) + 1 :] if torch in world.torches]
    assert not any(world.has_working_set(installed, torch) for torch in later)
    assert bool(result.blockers) == bool(later) and result.ok == (result.applied or not later)
    world.require_working(venv, installed)
    return "mended" if result.applied else "no" if later else "yes"


def by_resolve(world):
    venv = world.environment(f"torch=={world.torch}")
    result = api.resolve(*world.asked, python=venv.python, install=True)
    is_possible = world.has_working_set(world.asked)
    if result.ok:
        world.require_working(venv, world.asked, may_be_pure=not is_possible)
        return "yes"
    assert not is_possible
    if choice := next((each.choice for each in result.resolutions if each.choice), None):
        follow(choice, world.folder)
        is_possible = world.has_working_set(world.asked, torch_in(venv))
        world.require_working(venv, world.asked, may_be_pure=not is_possible)
        return "choice"
    return "no"


def by_doctor(world):
    """The newest releases are installed, whatever torch they ask for."""
    override = world.folder / "override.txt"
    override.write_text(f"torch=={world.torch}")
    venv = world.environment("torch")
    venv.uv("install", "--override", override, *world.asked, check=False)
    pins = venv.uv("freeze").stdout.split()
    if f"torch=={world.torch}" not in pins or any(pin.endswith(f"=={PLACEHOLDER}") for pin in pins):
        return "no such world"
    installed = [name for name in NAMES if any(pin.startswith(name) for pin in pins)]
    result = api.doctor(python=venv.python, fix=True, yes=True)
    assert f"torch=={world.torch}" in venv.uv("freeze").stdout.split()
    is_possible = world.has_working_set(installed)
    if result.ok:
        world.require_working(venv, installed, may_be_pure=not is_possible)
        return "mended" if result.applied else "yes"
    assert not is_possible
    if result.choices:
        follow(result.choices[0].fix, world.folder)
        world.require_working(venv, installed, may_be_pure=not is_possible)
        return "choice"
    return "no"


def by_lock(world):
    project = world.folder / "project"
    project.mkdir()
    python = "{}.{}".format(*sys.version_info)
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={python}.*"\n'
        f"dependencies = {json.dumps([f'torch=={world.torch}', *world.asked])}\n"
    )
    if run(UV, "lock", cwd=project, check=False).returncode:
        return "no such world"

    def install():
        run(UV, "sync", "--locked", cwd=project)
        return Venv(project / ".venv")

    return by_check(world, project / "uv.lock", install)


def by_requirements(world):
    """Each is pinned at its newest release, as after a bot's update. pip may well refuse the file."""
    path = world.folder / "requirements.txt"
    newest = [f"{each}=={world.releases[each.partition('[')[0]][-1].version}" for each in world.asked]
    path.write_text("\n".join([f"torch=={world.torch}", *newest]))
    return by_check(world, path, lambda: world.environment("-r", path))


def by_check(world, path, install):
    result, outcome, said = api.check(path), "yes", ""
    if not result.ok:
        (whole,) = result.wholes
        is_whole_fix = whole.fix and all(
            each.constraint for each in result.targets if each.verdict.verdict == "incompatible"
        )
        if whole.choice or not is_whole_fix:
            assert not world.has_working_set(world.asked)
        if not (whole.choice or whole.fix):
            return "no"
        follow(said := whole.choice or whole.fix, world.folder)
        outcome = "choice" if whole.choice else "mended"
        if not api.check(path).ok:
            assert not whole.choice and not world.has_working_set(world.asked)
            return "no"
    world.require_working(
        install(), world.asked, may_be_pure=" @ " in said and not world.has_working_set(world.asked)
    )
    return outcome


ROUTES = (by_resolve, by_doctor, by_lock, by_requirements, by_guard, by_upgrade)


@pytest.fixture(scope="module")
def parts(toy, tmp_path_factory):
    real("current-pip")  # Before a test's own settings hide this machine's index.
    return Parts(toy, tmp_path_factory.mktemp("parts"))


@pytest.mark.usefixtures("own_settings")
@pytest.mark.parametrize(
    "seeds",
    [
        *(range(start, start + 12) for start in range(0, 24, 12)),
        *(pytest.param(range(start, start + 34), marks=pytest.mark.slow) for start in range(24, 500, 34)),
    ],
    ids=lambda seeds: f"from-{seeds.start}",
)
def test_every_yes_is_true_and_every_no(parts, tmp_path, monkeypatch, home, seeds):
    abi_pin("db", "add", *parts.torches.values())
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    outcomes, faults = Counter(), []
    for seed in seeds:
        folder = tmp_path / str(seed)
        folder.mkdir()
        monkeypatch.chdir(folder)
        with Server() as server:
            for name in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
                monkeypatch.setenv(name, server.index)
            monkeypatch.setenv("UV_CACHE_DIR", str(folder / "cache"))
            world = World(seed, parts, folder, server)
            for route in ROUTES if seed % 3 == 0 else ROUTES[:4]:  # The last two are slow.
                try:
                    outcomes[route.__name__, route(world)] += 1
                except Exception as error:
                    faults.append(f"{route.__name__}, {world}\n{type(error).__name__}: {error}")
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(folder)
        # A later world may get this port, and has other wheels under the same names.
        shutil.rmtree(home / answers.FOLDER, ignore_errors=True)
    print(dict(outcomes), f"{len(faults)} faults")
    assert not faults, "\n\n".join(faults)
    for route in ROUTES:
        assert outcomes[route.__name__, "no such world"] < len(seeds)
        assert outcomes[route.__name__, "yes"] + outcomes[route.__name__, "mended"]
