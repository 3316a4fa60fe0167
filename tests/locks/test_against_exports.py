"""Generated projects, locks and requirements files. uv and pip say which packages each would install."""

import itertools
import json
import random
import re
import sys

import pytest

from support.environments import run
from support.wheels import make_wheel

NAMES = [f"lib{letter}" for letter in "abcdefgh"]
MARKERS = ["", "", "", "; sys_platform == 'linux'", "; sys_platform == 'win32'", "; python_version < '3'"]
SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]


def requirements(rng, count, names=NAMES):
    return [
        name + rng.choice(["", "", "[more]"]) + rng.choice(["", "", "<3", ">=2"]) + rng.choice(MARKERS)
        for name in rng.sample(names, min(count, len(names)))
    ]


@pytest.fixture
def rng(server, links, pure, seed):
    """It has filled the index. Release 2 of each package meets every bound, so all has one solution."""
    made = random.Random(seed)
    for at, name in enumerate(NAMES):
        later = NAMES[at + 1 :]
        requires = [re.sub(r"[<>]=?\d", "", line) for line in requirements(made, 1, later)]
        requires += [f"{other}; extra == 'more'" for other in made.sample(later, min(1, len(later)))]
        for version in "123":
            about = {"requires": requires, "tag": "py3-none-any", "headers": ["Provides-Extra: more"]}
            server.publish(make_wheel(links, name, version, {f"{name}.py": ""}, **about))
    for name, version in itertools.product(("left", "right"), "12"):
        server.publish(pure(name, version))
    return made


def printed(folder, command):
    """Return the releases in what uv prints, or None if it refuses."""
    done = run("sh", "-c", command, cwd=folder, check=False)
    found = re.findall(r"(?m)^(?: \+ )?([\w-]+==[\d.]+)", done.stdout + done.stderr)
    return None if done.returncode else {line for line in found if not line.startswith(("app=", "member="))}


def judged(app, *arguments):
    return [set(whole["contents"]) for whole in app.check(*arguments, status=0)["wholes"]]


def write_project(app, rng):
    """Return its extras. Two pairs of them conflict, and one may come through a member of the workspace."""
    extras = {"a1": ["left==1"], "a2": ["left==2"], "b1": ["right==1"], "b2": ["right==2"], "free": []}
    for lines in extras.values():
        lines += requirements(rng, rng.randint(0, 2))
    extras["free"].append(rng.choice(["member", "member[own]", "liba"]))
    tables = "\n".join(f"{name} = {json.dumps(lines)}" for name, lines in extras.items())
    more = f"""[project.optional-dependencies]\n{tables}
[dependency-groups]
base = {json.dumps(requirements(rng, 1))}
dev = [{{include-group = "base"}}, "{rng.choice(NAMES)}"]
docs = {json.dumps(requirements(rng, 1))}
[tool.uv]
package = false
default-groups = {json.dumps(rng.choice([["dev"], ["docs"], []]))}
conflicts = [[{{extra = "a1"}}, {{extra = "a2"}}], [{{extra = "b1"}}, {{extra = "b2"}}]]
workspace.members = ["member"]
sources.member.workspace = true
"""
    app.requires(rng.choice(NAMES), *requirements(rng, 2), *rng.choice([[], ["member"]]), more=more)
    (app.folder / "member").mkdir()
    app.write(
        "member/pyproject.toml",
        f'[project]\nname = "member"\nversion = "1"\ndependencies = {json.dumps(requirements(rng, 1))}\n'
        f"optional-dependencies.own = {json.dumps(requirements(rng, 1))}\n",
    )
    return list(extras)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lock_gives_what_uv_would_sync(app, rng):
    write_project(app, rng)
    default, *others = judged(app.run("uv lock"))
    sync = "uv sync --frozen --dry-run --no-install-workspace"
    assert default == printed(app.folder, sync)
    fullest = []
    for pair in itertools.product(("", "a1", "a2"), ("", "b1", "b2")):
        options = "".join(f" --extra {name}" for name in pair if name)
        assert any(printed(app.folder, sync + options) <= each for each in (default, *others)), pair
        fullest.append(
            printed(app.folder, f"{sync}{options} --extra free --extra own --all-groups --all-packages")
        )
    assert all(each in fullest for each in others)
    assert all(any(each <= other for other in others) for each in fullest)

    app.run("uv export --frozen --no-emit-workspace --extra a1 -o pylock.toml -q")
    assert judged(app, "-r", "pylock.toml") == [printed(app.folder, f"{sync} --extra a1")]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_project_with_no_lock_gives_what_uv_would_compile(app, rng):
    extras = write_project(app, rng)
    default, *others = judged(app)
    command = "uv pip compile pyproject.toml"
    assert default == printed(app.folder, command)
    options = [
        *(f"--extra {name}" for name in extras),
        *(f"--group {name}" for name in ("base", "dev", "docs")),
    ]
    installs = [printed(app.folder, f"{command} {option}") for option in options]
    assert all(any(each <= other for other in (default, *others)) for each in installs)

    def names(releases):  # A lock's versions also suit its other platforms and conflicting extras.
        return {release.partition("=")[0] for release in releases}

    locked = list(map(names, judged(app.run("uv lock"))))
    assert all(each in installs or any(names(each) <= other for other in locked) for each in others)
    assert all(any(each <= names(other) for other in (default, *others)) for each in locked)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_requirements_file_gives_what_pip_and_uv_would_install(app, rng, server):
    app.write("inner.txt", "\n".join(requirements(rng, 2)))
    app.write("limits.txt", f"{rng.choice(NAMES)}==2")
    lines = [rng.choice(NAMES), *requirements(rng, 2), "-r inner.txt", "--constraint=limits.txt", "# libh"]
    lines += [f"{rng.choice(NAMES)} >=1  # remark", f"--extra-index-url {server.index}"]
    rng.shuffle(lines)
    (found,) = judged(app.write("requirements.txt", rng.choice(["\n", "\r\n"]).join(lines)))
    assert found == printed(app.folder, "uv pip compile requirements.txt")
    app.run("pip install -q --dry-run --ignore-installed --report report.json -r requirements.txt")
    planned = (each["metadata"] for each in json.loads(app.read("report.json"))["install"])
    assert found == {f"{each['name']}=={each['version']}" for each in planned}


@pytest.mark.parametrize(
    "table",
    [
        'override-dependencies = [{package = {name = "top"}, dependencies = ["low==1", "other"]}, "low==2"]',
        'override-dependencies = [{package = {name = "top", version = "9"}, dependencies = ["other"]}]',
        'override-dependencies = ["top==1"]',
        'exclude-dependencies = [{package = {name = "top"}, dependencies = ["low"]}]',
        'dependency-metadata = [{name = "top", requires-dist = ["other"]}]',
        f'build-constraint-dependencies = [{{requirement = "low==1", hashes = ["sha256:{"0" * 64}"]}}]',
    ],
)
def test_uvs_rewrites_are_followed(app, server, pure, make_venv, table):
    for wheel in (*(pure("low", version) for version in "123"), pure("other", "1"), pure("top", "1")):
        server.publish(wheel)
    server.publish(pure("top", "2", ["low>=3"]))
    app.requires("top==2", more=f"[tool.uv]\n{table}")
    expected = printed(app.folder, "uv pip compile pyproject.toml")
    assert judged(app) == [expected]
    assert judged(app.run("uv lock")) == [expected]
    python = make_venv().python
    app.run(f"{sys.executable} -m abi_pin resolve top==2 --install --python {python}")
    assert printed(app.folder, f"uv pip freeze --python {python}") == expected


@pytest.mark.parametrize("resolution", ["lowest", "lowest-direct"])
def test_uv_may_be_set_to_take_the_lowest(app, server, pure, resolution):
    for version in "123":
        server.publish(pure("low", version)), server.publish(pure("top", version, ["low"]))
    app.requires("top>=2", more=f'[tool.uv]\nresolution = "{resolution}"')
    assert judged(app) == [printed(app.folder, "uv pip compile pyproject.toml")]
