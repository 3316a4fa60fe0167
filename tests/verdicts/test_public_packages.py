"""Other people's packages on real frameworks: the verdict against the real loader, and a real operation."""

import shutil

import pytest

from abi_pin.core.environment import Environment
from abi_pin.examine import worlds
from abi_pin.examine.judge import judge
from abi_pin.explain.explanation import explain
from abi_pin.formats.opening import open_package
from support import loader
from support.environments import Venv, clone, real, run
from support.judging import diagnosis, library, verdict_of, world_of

pytestmark = pytest.mark.slow

NMS = "import torchvision; torchvision.ops.nms(torch.rand(4, 4), torch.rand(4), 0.5)"
FILTER = "import torchaudio; torchaudio.functional.lfilter(torch.rand(1, 9), torch.ones(2), torch.ones(2))"
HARMONICS = "import sphericart.torch as s; s.SphericalHarmonics(2).compute(torch.rand(3, 3))"
CUMSUM = "import fbgemm_gpu; torch.ops.fbgemm.asynchronous_complete_cumsum(torch.tensor([1, 2]))"
TOKENIZE = "import tensorflow_text as t; t.WhitespaceTokenizer().tokenize(['a b'])"
# What the operation needs besides, the operation, and the verdict in each environment.
WHEELS = {
    "torchvision==0.19.1": (["pillow"], NMS, {"torch-2.5.1": "unproven", "torch-2.7.1": "incompatible"}),
    "torchvision==0.20.1": (["pillow"], NMS, {"torch-2.5.1": "compatible"}),
    "torchvision==0.29.1": (["pillow"], NMS, {"torch-2.14.1": "compatible", "torch-2.7.1": "incompatible"}),
    "torchaudio==2.5.1": ([], FILTER, {"torch-2.5.1": "compatible", "torch-2.14.1": "incompatible"}),
    "sphericart-torch==1.0.2": ([], HARMONICS, {"torch-2.7.1": "compatible", "torch-2.14.1": "incompatible"}),
    "fbgemm-gpu-cpu==1.0.0": ([], CUMSUM, {"torch-2.5.1": "compatible", "torch-2.7.1": "incompatible"}),
    "tensorflow-text==2.15.0": (
        ["tensorflow-hub==0.15.0", "setuptools<70"],
        TOKENIZE,
        {"tensorflow-2.15.1": "compatible", "tensorflow-2.20.0": "incompatible"},
    ),
}


def assert_agrees_with_the_loader(verdict, environment, module, root):
    answers = loader.ask(environment.python, module, [root / each.path for each in verdict.binaries])
    for binary, answer in zip(verdict.binaries, answers.values(), strict=True):
        assert (binary.loads, list(binary.missing_libraries)) == (
            answer["loads"],
            answer["missing_libraries"],
        )
        assert answer["missing_symbols"] in (None, list(binary.missing_symbols))


@pytest.mark.parametrize(
    ("requirement", "name"), [(each, name) for each in WHEELS for name in WHEELS[each][2]]
)
def test_a_public_wheel(tmp_path, shared, requirement, name):
    besides, operation, expected = WHEELS[requirement]
    folder, (module, _, version) = shared / "public" / requirement, name.partition("-")
    real(name).pip(
        "download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder, requirement
    )
    (wheel,), environment = folder.iterdir(), clone(name, tmp_path / "env")
    verdict = verdict_of(wheel, environment)
    assert verdict.verdict == expected[name]

    bare = Environment.locate(Venv.create(tmp_path / "bare").prefix)
    with open_package(wheel) as package:
        recorded = judge(package, worlds.installed(bare, f"{module}=={version}"))
    assert (recorded.verdict, recorded.binaries) == (verdict.verdict, verdict.binaries)

    environment.uv("install", "--no-deps", wheel, *besides)
    assert_agrees_with_the_loader(verdict, environment, module, environment.site)
    ran = environment.run(f"import {module}; {operation}", check=False)
    assert verdict.verdict != ("incompatible" if ran.returncode == 0 else "compatible"), ran.stderr
    problems = diagnosis(environment).problems
    assert bool(problems) == bool(ran.returncode), (problems, ran.stderr)
    if problems:
        first = explain(ran.stderr, world_of(environment).target).causes[0]
        assert first.confirmed and first.kind in {each.kind for each in problems}, ran.stderr
    shutil.rmtree(environment.prefix)


@pytest.mark.parametrize(
    ("specification", "expected"),
    [("torchvision=0.19.1=cpu*", "compatible"), ("torchvision=0.28.0=cpu*", "incompatible")],
)
def test_a_public_conda_package(tmp_path, specification, expected):
    environment = clone("conda-torch-2.4", tmp_path / "env")
    install = ["micromamba", "install", "-qy", "-p", environment.prefix, "-c", "conda-forge"]
    run(*install, "--freeze-installed", "torchvision=0.19.1=cpu*")  # And with it the image libraries.
    name, version, _ = specification.split("=")
    if expected == "incompatible":
        run(*install, "--no-deps", f"{name}={version}=cpu*py311*")
    verdict = verdict_of(name, environment)
    assert verdict.verdict == expected
    assert_agrees_with_the_loader(verdict, environment, "torch", environment.prefix)
    assert bool(environment.run(f"import torch; {NMS}", check=False).returncode) == (expected != "compatible")
    assert {each.subject for each in diagnosis(environment).problems} == (
        {name} if expected != "compatible" else set()
    )


@pytest.mark.parametrize(
    "name",
    [
        *("torch-2.5.1", "torch-2.7.1", "torch-2.14.1", "conda-torch-2.4", "conda-torch-2.13"),
        *("tensorflow-2.15.1", "tensorflow-2.20.0", "conda-tensorflow", "mxnet-1.9.1", "mxnet-1.6.0"),
    ],
)
def test_doctor_finds_nothing_in_a_healthy_environment(name):
    report = diagnosis(real(name), "/")
    assert report.frameworks and not report.problems


@pytest.mark.parametrize("name", ["torch-2.5.1", "torch-2.14.1"])
@pytest.mark.parametrize("stem", ["libnvJitLink", "libnccl"])
def test_an_old_nvidia_library_on_the_path_fails_only_where_doctor_says(tmp_path, monkeypatch, name, stem):
    soname = next(real(name).site.glob(f"nvidia/*/lib/{stem}.so.*")).name
    (tmp_path / "versions").write_text(f"{soname} {{ ancient; }};")
    library(tmp_path / soname, ["ancient"], options=[f"-Wl,--version-script,{tmp_path}/versions"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    imported = real(name).run("import torch", check=False)
    fixes = [each.fix for each in diagnosis(real(name)).problems]
    assert fixes == (["unset LD_LIBRARY_PATH"] if imported.returncode else []), imported.stderr


@pytest.mark.parametrize(
    ("name", "is_global"), [("tensorflow-2.15.1", False), ("tensorflow-2.20.0", True), ("mxnet-1.6.0", False)]
)
def test_a_library_that_does_not_link_its_framework(tmp_path, name, is_global):
    module = name.partition("-")[0]
    op = library(tmp_path / "op.so", uses=["MXGetVersion" if module == "mxnet" else "TF_NewStatus"])
    verdict = verdict_of(op, real(name))
    assert_agrees_with_the_loader(verdict, real(name), module, tmp_path)
    assert ("the symbol is exported, but its library is not linked" in verdict.summary) != is_global
