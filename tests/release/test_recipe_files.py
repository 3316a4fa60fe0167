import json
import re
import shlex
import shutil
import sys
from importlib.resources import files

import jsonschema
import pytest
import rattler_build
import tomli

from abi_pin import InputError
from abi_pin.building.repacking import own_wheel
from abi_pin.core.variants.table import read_project
from abi_pin.release import portable, recipes
from abi_pin.release.conda import plan
from support.cli import abi_pin, refusal, report
from support.environments import run
from support.installing import ROOT
from support.programs import program
from support.releases import NEW, edit, one, tree, with_matrix
from support.toy import without_compiler

CONFIGURATIONS = sorted(ROOT.glob("recipes/cibuildwheel/*.toml"))


def rendered(path):
    (variant,) = rattler_build.Stage0Recipe.from_file(path).render()
    return variant.recipe.to_dict()


def test_the_committed_recipes_are_up_to_date():
    assert report("recipes", "--check", cwd=ROOT)["changes"] == []


def test_check_tells_what_is_out_of_date_and_a_run_mends_it(project):
    abi_pin("recipes", with_matrix(project, "0.7.1"))
    (project / "recipes/notes.txt").write_text("Not generated.")
    edit(project / "pyproject.toml", "0.7.1", "0.13.0")
    edit(project / "pyproject.toml", "A tiny extension", "An extension")
    before = tree(project)
    changes = report("recipes", project, "--check", status=1)["changes"]
    states = {each["path"].partition("/recipes/")[2]: each["state"] for each in changes}
    assert tree(project) == before
    assert states["conda-build/toyext/meta.yaml"] == "stale"
    assert states["cibuildwheel/torch-0.7.1.toml"] == "obsolete"
    assert states["rattler-build/toyext-torch-torch0_13_cpu/recipe.yaml"] == "missing"
    abi_pin("recipes", project)
    assert not list(project.glob("recipes/*/*0?7*")) and (project / "recipes/notes.txt").exists()
    (project / "recipes/conda-build/toyext/meta.yaml").write_text("Written by hand.")
    assert "would be overwritten" in refusal("recipes", project)


def test_rattler_build_reads_each_recipe_and_each_adapter_is_constrained():
    constraints = {}
    for path in ROOT.glob("recipes/rattler-build/*/recipe.yaml"):
        recipe = rendered(path)
        assert recipe["tests"] and (path.parent / recipe["source"][0]["path"]).samefile(ROOT / "src/distcore")
        constraints[path.parent.name] = recipe["requirements"].get("run_constraints")
    assert constraints["distcore-torch-torch2_4_cpu"] == ["pytorch 2.4.*"]
    assert constraints["distcore-tensorflow-tensorflow2_19_cpu"] == ["tensorflow 2.19.*"]
    assert not constraints["distcore"] and not constraints["distcore-mpi-mpich"]


def test_a_projects_text_stays_text(project):
    summary = 'a: "b" ${{ env.get("HOME") }} {% raw %} # [win]'
    edit(project / "pyproject.toml", '"A tiny extension of the tiny framework"', json.dumps(summary))
    abi_pin("recipes", project)
    found = rendered(project / "recipes/rattler-build/toyext/recipe.yaml")["about"]["summary"]
    assert found == 'a: "b" $(( env.get("HOME") )) (% raw %)  [win]'


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('matrix = ["torch==2.5.1", "torch==2.5.0", "torch~=2.13.0"]', ["pytorch 2.5.*", "pytorch 2.13.*"]),
        ('matrix = ["torch==2.5.1"]\nconda-matrix = []', []),
        (
            'conda-matrix = ["2.4.1", ["pytorch=2.13 cpu_*", "numpy"]]',
            ["pytorch 2.4.1.*", "pytorch 2.13.* cpu_*"],
        ),
        ('matrix = ["torch"]', "needs the major.minor"),
        ('conda-matrix = ["2.4", "2.4.1"]', "two entries"),
        ('conda-matrix = ["numpy 2.1"]', "must name torch first"),
        ('conda-matrix = ["pytorch ${{ x }}"]', "is not a conda requirement"),
    ],
)
def test_the_conda_matrix(project, lines, expected):
    edit(project / "pyproject.toml", 'extra = "torch"', f'extra = "torch"\n{lines}')
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            plan.builds(read_project(project))
    else:
        assert [each.specs[0] for each in plan.builds(read_project(project)) if each.specs] == expected


def test_two_cuda_builds_of_one_release_stay_two_and_each_has_its_index(project):
    matrix = (
        '["torch==2.9.1+cu126", { requires = "torch==2.9.1+cu130", index-url = "http://127.0.0.1/cu130" }]'
    )
    edit(
        project / "pyproject.toml",
        'extra = "torch"',
        f'extra = "torch"\naccelerator = "auto"\nmatrix = {matrix}',
    )
    builds = {each.line: each.specs[1:] for each in plan.builds(read_project(project)) if each.specs}
    assert builds == {
        "torch2_9_cpu": [],
        "torch2_9_cuda12": ["cuda-version 12.*"],
        "torch2_9_cuda13": ["cuda-version 13.*"],
    }
    texts = recipes.generate(read_project(project), project / "recipes")
    assert re.search(r"--extra-index-url https://\S+/cu126", texts["cibuildwheel/torch-2.9.1-cu126.toml"])
    assert "--extra-index-url http://127.0.0.1/cu130" in texts["cibuildwheel/torch-2.9.1-cu130.toml"]


def test_a_conda_build_starts_only_if_every_variant_can_be_solved(project, upstream, tmp_path):
    arguments = ("build", with_matrix(project, "0.7.1"), "--format", "conda", "-c", upstream)
    line = abi_pin(*arguments, "--out", tmp_path / "out", status=1).stderr.splitlines()[-1]
    assert (
        "nothing was built" in line
        and "toyext-torch-torch0_7_cpu:" in line
        and not (tmp_path / "out").exists()
    )


@pytest.mark.parametrize("path", CONFIGURATIONS, ids=lambda path: path.stem)
def test_cibuildwheel_accepts_the_configuration(path):
    schema = json.loads((files("cibuildwheel") / "resources/cibuildwheel.schema.json").read_text())
    jsonschema.validate(tomli.loads(path.read_text())["tool"]["cibuildwheel"], schema)
    options = ("--config-file", path, "--platform", "linux", "--print-build-identifiers")
    # It exits 0 for a selector that matches nothing.
    (identifier,) = run(sys.executable, "-m", "cibuildwheel", *options, ROOT / "src/distcore").stdout.split()
    assert identifier.startswith("cp311-manylinux_")


def test_there_is_a_configuration_for_each_variant():
    components = read_project(ROOT).components.values()
    assert len(CONFIGURATIONS) == sum(max(len(c.matrix), 1) + bool(c.stable_since) for c in components)


def test_cibuildwheel_without_an_engine_says_what_works_instead(project, tmp_path):
    arguments = ("build", project, "--builder", "cibuildwheel", "--out", tmp_path / "out")
    assert "--manylinux" in refusal(*arguments, env=without_compiler(tmp_path / "bin"), status=3)


@pytest.mark.slow
def test_the_hooks_that_cibuildwheel_calls_give_a_release(
    project, toy, make_venv, build_requirements, tmp_path
):
    """The commands are the configuration's own, in cibuildwheel's order. Only the container is missing."""
    texts = recipes.generate(read_project(with_matrix(project, "0.13.0")), project / "recipes")
    (project / "wheels").mkdir()
    own_wheel().write(project / "wheels")
    toy.wheel(tmp_path / "links", "0.13.0")
    environment = make_venv(pip=True)
    variables = {
        "PATH": f"{environment.prefix}/bin:{shutil.which('gcc').rpartition('/')[0]}:/bin",
        "PIP_NO_INDEX": "1",
        "PIP_NO_COMPILE": "0",
        "PIP_FIND_LINKS": f"{tmp_path / 'links'} {build_requirements}",
        "AUDITWHEEL_PLAT": portable.platform(),
    }
    for name in ("core", "torch-0.13.0"):
        settings = tomli.loads(texts[f"cibuildwheel/{name}.toml"])["tool"]["cibuildwheel"]
        places = {"project": project, "package": project, "dest_dir": tmp_path / "jobs" / name}
        frontend = ["python", "-m", "pip", "wheel", "{package}", "--no-deps", "-w", str(tmp_path / name)]
        frontend += [
            *settings["build-frontend"]["args"],
            *(f"-C{k}={v}" for k, v in settings["config-settings"].items()),
        ]
        for command in (settings["before-build"], shlex.join(frontend), settings["repair-wheel-command"]):
            run("sh", "-c", command.format(**places), env=variables, cwd=project)
        assert not one(tmp_path / name, "*.whl").name.endswith("-any.whl")  # cibuildwheel refuses a pure one.
        assert "manylinux_2_28" in one(places["dest_dir"], "*").name
    abi_pin("build", project, "--merge", tmp_path / "jobs", "--out", tmp_path / "out")
    environment.unpack(one(tmp_path, "out/toyext-*manylinux*"))
    variables = {"ABI_PIN_NO_BUILD": "1", "ABI_PIN_HOME": tmp_path / "empty"}
    assert environment.run("import toyext.torch as t; print(t.variant)", env=variables).stdout == f"{NEW}\n"


def test_the_actions_example_passes_actionlint():
    assert run(program("actionlint", "actionlint"), ROOT / "examples/github-actions.yml").stdout == ""
