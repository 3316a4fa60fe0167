"""CPU and CUDA variants in one release, with labels that the binaries bear out."""

import json
import shutil

import pytest

from abi_pin import InputError
from abi_pin.core.compile.architectures import gpu_architectures
from abi_pin.core.compile.cuda import find_cuda
from abi_pin.core.environment import Environment
from abi_pin.core.target import Target
from abi_pin.core.variants import stamp
from abi_pin.core.variants.table import read_project
from abi_pin.release import recipes
from abi_pin.release.conda import plan
from abi_pin.release.conda.recipes import needs
from support.cli import abi_pin, refusal, report
from support.cuda_projects import CPU, CUDA, KERNEL, cuda_home, unpacked, with_kernel
from support.environments import Venv
from support.gpus import cuobjdump
from support.installing import once
from support.releases import (
    adapter,
    edit,
    payload,
    slim,
    with_library,
)
from support.scaler import SETUP, write
from support.toy import copy_project
from support.wheels import make_wheel

MATRIX = """accelerator = "auto"
matrix = [
    { requires = "torch==0.13.0", accelerator = "cpu" },
    { requires = ["torch==0.13.0"], cuda-archs = ["8.0", "9.0+PTX"], environment = { CXXFLAGS = "-DMARK" } },
]
"""
AS_THE_VARIABLES_SAY = """if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    assert (os.environ["FORCE_CUDA"], os.environ["TORCH_CUDA_ARCH_LIST"]) == ("1", "8.0")
    linking["extra_link_args"] = {}
setup(
"""
USE = "import toyext.torch as t; print(t.variant, t._loaded.handle.toyext_has_cuda(), t.apply(20))"


@pytest.fixture(scope="session")
def release(shared, toy):
    def make(folder):
        toy.wheel(folder / "links", "0.13.0", cuda="13.0")
        project = with_kernel(copy_project(folder / "toyext"), MATRIX)
        with open(project / "native/adapter.cc", "a") as file:
            file.write("#if defined(WITH_CUDA) != defined(MARK)\n#error another entry's variables\n#endif\n")
        own = {"ABI_PIN_HOME": folder / "home", **cuda_home()}
        options = ("--matrix", "--no-index", "--find-links", folder / "links", "--out", folder / "dist")
        (folder / "said").write_text(abi_pin("build", project, *options, env=own).stdout)
        abi_pin("db", "add", toy.install(Venv.create(folder / "env"), "0.13.0", cuda="13.0").python, env=own)

    return once(shared / "cuda-release", make)


def test_the_loader_takes_cuda_where_the_framework_has_it(release, make_venv):
    for cuda, expected in (("13.0", f"{CUDA} 1"), ("12.6", f"{CPU} 0"), (None, f"{CPU} 0")):
        environment = make_venv("0.13.0", cuda=cuda)
        environment.uv("install", "--no-cache", "--no-index", "-f", release / "dist", "toyext[torch]")
        assert environment.run(USE, env={"ABI_PIN_NO_BUILD": 1}).stdout == f"{expected} 41\n"


def test_the_manifest_has_the_architectures_that_cuobjdump_finds(release, tmp_path):
    for label, expected in ((CUDA, ["compute_90", "sm_80", "sm_90"]), (CPU, [])):
        wheel = slim(release / "dist", label)
        manifest = json.loads(unpacked(wheel, "variant.json", tmp_path).read_text())
        assert manifest.get("gpu_architectures", []) == expected and manifest["format"] == 1
    assert cuobjdump(unpacked(slim(release / "dist", CUDA), ".so", tmp_path)) == [
        "compute_90",
        "sm_80",
        "sm_90",
    ]
    assert f"{CUDA} (compute_90, sm_80, sm_90)" in (release / "said").read_text()


@pytest.mark.slow
def test_another_architecture_list_gives_another_binary(project, release, tmp_path):
    with_kernel(project, 'accelerator = "cuda"')
    for stated, expected, status in (
        ("8.0", "sm_80", "built"),
        ("9.0", "sm_90", "built"),
        ("sm_80", "sm_80", "cached"),
    ):
        variables = {**cuda_home(), "TORCH_CUDA_ARCH_LIST": stated}
        built = report(
            "build", project, "--python", release / "env", "--out", tmp_path / stated, env=variables
        )
        assert built["builds"][-1]["status"] == status
        assert cuobjdump(unpacked(slim(tmp_path / stated, CUDA), ".so", tmp_path)) == [expected]


def test_build_refuses_kernels_under_a_cpu_label(project, release, nvcc, tmp_path, home):
    linked = json.dumps([str(each) for each in nvcc.arguments("sm_80")])
    edit(project / "pyproject.toml", 'links = ["core"]', f'links = ["core"]\nlink-args = {linked}')
    said = abi_pin("build", project, "--python", release / "env", "--out", tmp_path / "out", status=2).stderr
    assert (
        f"({CPU}) was built, but its label would be false: libtoyext_torch.so has GPU code for sm_80" in said
    )
    assert not (tmp_path / "out").exists() and not list(home.rglob("libtoyext_torch.so"))


def test_a_library_with_no_cuda_is_refused_as_cuda_and_is_cpu_with_auto(project, release, tmp_path):
    edit(project / "pyproject.toml", 'links = ["core"]', 'links = ["core"]\naccelerator = "cuda"')
    build = ("build", project, "--python", release / "env", "--out", tmp_path / "out")
    said = abi_pin(*build, env=cuda_home(), status=2).stderr
    assert "it has no GPU code, and links no CUDA library" in said and not (tmp_path / "out").exists()
    edit(project / "pyproject.toml", '"cuda"', '"auto"')
    assert "is a CPU variant" in abi_pin(*build, env=cuda_home()).stderr
    assert stamp.read(unpacked(slim(tmp_path / "out", CPU), ".so", tmp_path).read_bytes()) == CPU


@pytest.mark.parametrize(
    ("label", "kernels", "complaint"),
    [
        (CPU, ["sm_80"], "has GPU code for sm_80"),
        (CUDA, [], "it has no GPU code, and links no CUDA library"),
        (CUDA, ["sm_80"], "its manifest names compute_90, sm_80, sm_90, and its code is for sm_80"),
    ],
)
def test_publish_refuses_a_label_that_the_binary_contradicts(
    release, toy, nvcc, tmp_path, label, kernels, complaint
):
    """As 0.1.0 would have built it: the stamp, the hash and the name all agree with the label."""
    library = toy.extension(tmp_path / "lib.so", "0.13.0", arguments=nvcc.arguments(*kernels))
    stamp.write(library, label)
    files = adapter(release / "dist", label)
    files = with_library(files, next(name for name in files if name.endswith(".so")), library.read_bytes())
    wheel = make_wheel(tmp_path, f"toyext-{label}".replace(".", "-"), "1.0", files)
    said = abi_pin("publish", wheel, "--to", tmp_path / "site", "--allow-unproven", status=1).stderr
    assert complaint in said and not (tmp_path / "site").exists()


def test_the_honest_release_is_published_and_no_post_release_drops_a_gpu(release, toy, nvcc, tmp_path):
    own = {"ABI_PIN_HOME": release / "home"}
    assert report("publish", release / "dist", "--to", tmp_path / "site", env=own)["verified"]
    library = toy.extension(tmp_path / "lib.so", "0.13.0", arguments=nvcc.arguments("sm_80"))
    stamp.write(library, CUDA)
    files = adapter(release / "dist", CUDA)
    files = with_library(files, next(name for name in files if name.endswith(".so")), library.read_bytes())
    manifest = next(name for name in files if name.endswith("variant.json"))
    files[manifest] = json.dumps({**json.loads(files[manifest]), "gpu_architectures": ["sm_80"]})
    files |= payload(slim(release / "dist", CPU))
    fewer = make_wheel(tmp_path, "toyext", "1.0.post1", files)
    said = abi_pin("publish", fewer, "--to", tmp_path / "site", env=own, status=1).stderr
    assert f"it would drop the code for compute_90 and sm_90 in {CUDA}" in said


def test_two_entries_for_one_label_must_agree(release, tmp_path):
    project = shutil.copytree(release / "toyext", tmp_path / "toyext")
    edit(
        project / "pyproject.toml",
        '"cpu" },',
        '"cpu" },\n{ requires = "torch", accelerator = "cpu", environment = { A = "1" } },',
    )
    edit(
        project / "pyproject.toml",
        'cuda-archs = ["8.0", "9.0+PTX"], environment = { CXXFLAGS = "-DMARK" }',
        'accelerator = "cpu"',
    )
    said = abi_pin("build", project, "--python", release / "env", "--out", tmp_path / "out", status=2).stderr
    assert f"both give {CPU}, with different settings" in said


@pytest.mark.parametrize(
    ("stated", "variables", "gpus", "expected"),
    [
        (["8.9"], {"TORCH_CUDA_ARCH_LIST": "8.0"}, ("sm_90",), "8.9"),
        ([], {"TORCH_CUDA_ARCH_LIST": "Ampere 9.0a", "CUDAARCHS": "75"}, ("sm_90",), "8.0;8.6+PTX;9.0a"),
        ([], {"CUDAARCHS": "80-real;90"}, None, "8.0;9.0+PTX"),
        ([], {"TORCH_CUDA_ARCH_LIST": "native"}, ("sm_86", "sm_150"), "8.6;12.1+PTX"),
        ([], {}, None, "7.5;8.0;9.0;10.0;11.0;12.0+PTX"),
        (["7.0"], {}, None, "cuda-archs asks for 7.0, but CUDA 13.0 compiles only for 7.5, "),
        ([], {"TORCH_CUDA_ARCH_LIST": "8.0;fast"}, None, "TORCH_CUDA_ARCH_LIST must list .* not 'fast'"),
        ([], {}, ("sm_61",), "cannot compile for sm_61"),
    ],
)
def test_who_chooses_the_architectures(release, monkeypatch, stated, variables, gpus, expected):
    for name, value in {**cuda_home(), **variables}.items():
        monkeypatch.setenv(name, str(value))
    environment = Environment.locate(release / "env")
    environment.platform = environment.platform._replace(gpus=gpus)
    abi = Target(environment).abi("torch")
    arguments = (environment, abi, find_cuda(environment, abi, needs_nvcc=True), stated)
    if expected[0].isdigit():
        assert gpu_architectures(*arguments).variables["TORCH_CUDA_ARCH_LIST"] == expected
    else:
        with pytest.raises(InputError, match=expected):
            gpu_architectures(*arguments)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('cuda-archs = ["8.0"]', 'has cuda-archs, and so needs accelerator = "auto"'),
        ('accelerator = "auto"\ncuda-archs = ["eight"]', "must list GPU architectures"),
        ('matrix = [{ accelerator = "cuda" }]', "tables with requires"),
        ('matrix = [{ requires = "torch", acelerator = "cuda" }]', "did you mean 'accelerator'"),
        ('matrix = [{ requires = "torch", environment = { A = 1 } }]', "must be a table of strings"),
    ],
)
def test_mistakes_in_the_table(project, settings, complaint):
    assert complaint in refusal("build", with_kernel(project, settings), "--list")


def test_conda_gets_a_cpu_and_a_cuda_build_and_prefers_the_second(project):
    read = read_project(with_kernel(project, 'accelerator = "auto"\nmatrix = ["torch==0.13.0"]'))
    cpu, cuda = (each for each in plan.builds(read) if each.specs)
    assert (cpu.line, cuda.line) == ("torch0_13_cpu", "torch0_13_cuda") and cuda.number(read) > cpu.number(
        read
    )
    for build, is_cuda in ((cpu, False), (cuda, True)):
        need = needs(read, build, "linux-64")
        assert ("__cuda" in need.run, "cuda-nvcc-impl" in need.host) == (is_cuda, is_cuda)
    edit(project / "pyproject.toml", "matrix = ", 'conda-matrix = [["0.13", "cuda-version 13.0"]]\nmatrix = ')
    (cuda,) = (each for each in plan.builds(read_project(project)) if each.specs)
    assert (cuda.line, cuda.constraints) == (
        "torch0_13_cuda13",
        ["pytorch 0.13.* cuda*", "cuda-version 13.*"],
    )


def test_each_recipe_names_its_entry(release):
    texts = recipes.generate(read_project(release / "toyext"), release / "recipes")
    assert "--entry matrix.0" in texts["cibuildwheel/torch-0.13.0-cpu.toml"]
    assert "--entry matrix.1 --accelerator cuda" in texts["conda-build/toyext-torch-torch0_13_cuda/meta.yaml"]


@pytest.mark.slow
def test_the_step_that_cibuildwheel_runs_fetches_the_toolkit(release, make_venv, tmp_path):
    environment = make_venv("0.13.0", cuda="13.0")
    step = ("--run-wheel", "torch", "--entry", "matrix.1", "--python", environment.python)
    variables = dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), "")
    said = abi_pin("recipes", release / "toyext", *step, "--out", tmp_path / "job", env=variables).stderr
    assert f"in {environment.site}/nvidia" in said
    (wheel,) = (tmp_path / "job").iterdir()
    assert cuobjdump(unpacked(wheel, ".so", tmp_path)) == ["compute_90", "sm_80", "sm_90"]


def test_a_backend_is_shown_cuda_only_for_its_cuda_variant(release, build_requirements, nvcc, tmp_path):
    script = SETUP.replace("setup(\n", AS_THE_VARIABLES_SAY.format([*map(str, nvcc.arguments("sm_80"))]))
    source = write(tmp_path / "source", setup_py=script, kernel_cu=KERNEL)
    abi_pin("init", source, "--version", "2.0", "--matrix", "torch==0.13.0")
    entries = '[{ requires = "torch", accelerator = "cpu" }, { requires = "torch", cuda-archs = ["8.0"] }]'
    edit(source / "pyproject.toml", '["torch==0.13.0"]', entries)
    options = ("--no-index", "--find-links", build_requirements, "--python", release / "env")
    built = report("build", source, *options, "--out", tmp_path / "out", env=cuda_home())
    found = {each["variant"]: each["gpu_architectures"] for each in built["artifacts"] if each["variant"]}
    assert found == {CPU: [], CUDA: ["sm_80"]}
