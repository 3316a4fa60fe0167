"""GPUs and drivers, from the flags or NVML to each command's answer."""

import shlex

import pytest

from abi_pin.binaries.python_code import PythonCode
from abi_pin.commands.next_steps import choice_for_gpu
from abi_pin.core.environment import Environment
from abi_pin.database import catalog
from abi_pin.examine import worlds
from abi_pin.examine.judge import gpu_fit
from abi_pin.explain.gpus import of_recorded_builds
from abi_pin.formats import needs_record
from abi_pin.formats.opening import open_package
from abi_pin.spell.speller import Speller
from support.cli import abi_pin, refusal, report
from support.environments import real, run
from support.gpus import cuobjdump, nvml, toolkit
from support.judging import library
from support.wheels import make_wheel


@pytest.fixture
def cuda_torch(make_venv, nvcc):
    """The tiny framework, for CUDA 12.6, with code for 8.0 and 9.0."""
    venv = make_venv("2.7.1", cuda="12.6")
    path = venv.site / "torch/lib/libtorch_cuda.so"
    path.unlink()
    nvcc.library(path, "sm_80 sm_90")
    return venv


@pytest.fixture
def extension(toy, nvcc, tmp_path):
    def make(codes, version="1"):
        arguments = nvcc.arguments(codes) if codes else ()
        binary = toy.extension(tmp_path / f"ext{version}.so", "2.7.1", cuda="12.6", arguments=arguments)
        files = {"ext/__init__.py": "", "ext/libext.so": binary}
        return make_wheel(tmp_path / "wheels", "ext", version, files, requires=["torch==2.7.1"])

    return make


def checked(wheel, venv, *flags, **options):
    (target,) = report("check", wheel, "--python", venv.prefix, *flags, status=None, **options)["targets"]
    return target


def kinds(venv, *flags, **options):
    found = report("doctor", "--python", venv.prefix, *flags, status=None, **options)
    return [(each["package"], each["kind"]) for each in found["problems"]]


def test_probe_shows_what_the_framework_serves(cuda_torch):
    (torch,) = report("probe", "--python", cuda_torch.prefix)["frameworks"]
    assert (torch["gpu_architectures"], torch["lowest_driver"]) == (["sm_80", "sm_90"], "525.60.13")
    assert "no code for sm_75" in abi_pin("probe", "--python", cuda_torch.prefix, "--gpu", "7.5").stdout


def test_check_enforces_an_extension_s_own_code(cuda_torch, extension):
    wheel = extension("sm_80")
    assumed = checked(wheel, cuda_torch)
    assert (assumed["verdict"], assumed["binaries"][0]["gpu_architectures"]) == ("compatible", ["sm_80"])
    assert "Assumed: the GPU and the driver fit" in assumed["reasons"][-1]["detail"]
    assert checked(wheel, cuda_torch, "--gpu", "sm_89")["verdict"] == "compatible"
    assert checked(wheel, cuda_torch, "--gpu", "none", "--driver", "470")["verdict"] == "compatible"
    both = checked(wheel, cuda_torch, "--gpu", "8.9", "--gpu", "9.0")
    assert (both["verdict"], both["reasons"][0]["kind"]) == ("incompatible", "gpu-arch")
    assert checked(wheel, cuda_torch, env={"ABI_PIN_GPU": "8.9,9.0"})["verdict"] == "incompatible"


def test_a_framework_that_does_not_fit_is_one_problem(cuda_torch, extension):
    wheel = extension("sm_75 sm_90a compute_75")
    assert "torch 2.7.1 has no code" in checked(wheel, cuda_torch, "--gpu", "sm_120")["summary"]
    assert checked(extension(None, "2"), cuda_torch, "--gpu", "sm_120")["verdict"] == "compatible"
    cuda_torch.unpack(wheel)
    assert kinds(cuda_torch, "--gpu", "sm_120") == [("torch", "gpu-arch")]
    assert kinds(cuda_torch, "--driver", "470") == [("torch", "driver")]
    assert kinds(cuda_torch, "--gpu", "sm_90", "--driver", "580") == []
    for flags in ([], ["--fix", "--yes"]):
        found = report("doctor", "--python", cuda_torch.prefix, "--gpu", "sm_120", *flags, status=1)
        assert found["plan"] == [] and "torch==2.8.0" in found["choices"][0]["fix"]


def test_the_fix_takes_a_release_that_has_code_for_the_gpu(cuda_torch, extension, tmp_path):
    extension("sm_80 sm_90", "1")
    cuda_torch.unpack(extension("sm_80", "2"))
    (problem,) = report("doctor", "--python", cuda_torch.prefix, "--gpu", "9.0", status=1)["problems"]
    abi_pin(*shlex.split(problem["fix"])[1:], "--no-index", "-f", tmp_path / "wheels")
    assert (cuda_torch.site / "ext-1.dist-info").exists()
    assert kinds(cuda_torch, "--gpu", "9.0") == []


def test_a_record_holds_the_code(cuda_torch, extension, make_venv):
    (added,) = report("db", "add", cuda_torch.prefix)["builds"]
    wheel, empty = extension("sm_80 sm_90"), make_venv()
    for gpu, verdict in (("8.6", "compatible"), ("7.5", "incompatible")):
        assert checked(wheel, empty, "--against", added["id"], "--gpu", gpu)["verdict"] == verdict
    table = abi_pin("db", "matrix", wheel, "--against", added["id"], "--gpu", "8.6").stdout
    assert "8.0 9.0" in table and "GPU: sm_86" in table


def test_a_static_runtime_s_driver_is_told_by_its_ptx(make_venv, nvcc, tmp_path):
    binary = nvcc.library(tmp_path / "libalone.so", "sm_75 sm_90a compute_75")
    assert "CUDA 13, which needs driver 580" in checked(binary, make_venv(), "--driver", "570")["summary"]


@pytest.mark.parametrize(
    ("codes", "linked_for", "verdict"),
    [
        ("sm_90", "sm_75", "compatible"),
        ("sm_80 compute_80", "sm_80", "compatible"),
        ("sm_80", "sm_90", "incompatible"),
    ],
)
def test_the_empty_code_that_nvcc_adds_as_it_links_does_not_count(
    make_venv, nvcc, tmp_path, codes, linked_for, verdict
):
    binary = tmp_path / "liblinked.so"
    link = toolkit() / "bin/nvcc", "-shared", f"-arch={linked_for}", f"-L{toolkit()}/lib"
    run(*link, nvcc.object(codes), "-o", binary)
    venv, wheel = make_venv(), make_wheel(tmp_path, "linked", "1.0", {"linked/liblinked.so": binary})
    target = checked(binary, venv, "--gpu", "sm_90")
    assert (target["verdict"], target["binaries"][0]["gpu_architectures"]) == (verdict, cuobjdump(binary))
    assert linked_for in cuobjdump(binary)
    with open_package(wheel) as package:
        content = needs_record.write(
            package, "0" * 64, wheel.name, PythonCode.of(package, Environment.locate(venv.prefix))
        )
        recorded = needs_record.RecordedPackage(needs_record.parse(content, "it", thorough=True), wheel.name)
        assert recorded.binaries[0].gpu_code == package.binaries[0].gpu_code
    assert "warning" not in [each["severity"] for each in target["reasons"]]


def test_nvidia_s_own_libraries_are_not_judged(make_venv, nvcc, tmp_path):
    binary = nvcc.library(tmp_path / "libcufft.so.12", "sm_80")
    assert checked(binary, make_venv(), "--gpu", "sm_90")["verdict"] == "compatible"


@pytest.mark.parametrize(("name", "verdict"), [("search", "incompatible"), ("cublas", "compatible")])
def test_kernels_in_a_vendored_library_count(make_venv, nvcc, tmp_path, name, verdict):
    vendored = nvcc.library(tmp_path / f"lib{name}-6b43fd57.so", "sm_80")
    main = library(tmp_path / "libext.so", needs=[vendored], options=["-Wl,-rpath,$ORIGIN/../ext.libs"])
    wheel = make_wheel(tmp_path, "ext", "1", {"ext/libext.so": main, f"ext.libs/{vendored.name}": vendored})
    assert checked(wheel, make_venv(), "--gpu", "sm_90")["verdict"] == verdict


def test_a_missing_driver_is_assumed_unless_there_is_no_gpu(make_venv, tmp_path):
    binary, venv = (
        library(tmp_path / "libdriven.so", uses=["cuInit"], needs=["libnvidia-toy.so.1"]),
        make_venv(),
    )
    assumed = checked(binary, venv)
    assert (assumed["verdict"], assumed["binaries"][0]["loads"]) == ("compatible", False)
    assert checked(binary, venv, "--gpu", "none")["verdict"] == "incompatible"
    other = library(tmp_path / "libother.so", uses=["absent"], needs=["libnvidia-toy.so.1"])
    assert checked(other, venv)["verdict"] == "incompatible"


def test_nvml_tells_this_machine_s_gpus(cuda_torch, tmp_path):
    def seen(variables, *flags):
        found = report("probe", "--python", cuda_torch.prefix, *flags, env=variables)["environment"]
        return found["gpus"], found["driver"]

    two = nvml(tmp_path / "two", [61, 89], "470.82.01")
    assert seen(two) == (["sm_89", "sm_61"], "470.82.01")
    assert seen(two, "--gpu", "sm_90") == (["sm_90"], "470.82.01")
    assert seen({**two, "CUDA_VISIBLE_DEVICES": "GPU-61"})[0] == ["sm_61"]
    assert seen({**two, "CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})[0] == ["sm_89"]
    assert kinds(cuda_torch, env=two) == [("torch", "driver"), ("torch", "gpu-arch")]
    (tmp_path / "two/libcuda.so.1").symlink_to(library(tmp_path / "two/libcuda.so.560.35.05"))
    assert seen(two)[1] == "560.35.05"  # As with cuda-compat.
    (tmp_path / "two/libcuda.so.1").unlink()
    (tmp_path / "two/libcuda.so.1").symlink_to(library(tmp_path / "two/libcuda.so.450.80.02"))
    assert seen(two)[1] == "450.80.02"
    assert seen(nvml(tmp_path / "stub", [89], "550", status=9)) == (None, None)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpu", "A1000000"], "compute capability"),
        (["--gpu", "RTX 6000"], "a name such as H100"),
        (["--gpu", "none", "--gpu", "8.9"], "or only none"),
        (["--driver", "12.4"], "not CUDA's"),
        (["--python-version", "312"], "such as 3.12"),
        (["--platform", "macosx_11_0_arm64"], "takes a tag"),
    ],
)
def test_a_wrong_description_is_refused(flags, words):
    assert words in refusal("check", "pip", *flags)


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("H100", ["sm_90"]),
        ("rtx4090", ["sm_89"]),
        ("NVIDIA GeForce RTX 3060 Ti", ["sm_86"]),
        ("NVIDIA A100-SXM4-80GB", ["sm_80"]),
        ("NVIDIA RTX 6000 Ada Generation", ["sm_89"]),
        ("Quadro RTX 6000", ["sm_75"]),
        ("Tesla T4, 12.0", ["sm_75", "sm_120"]),
        ("A10 L4", ["sm_86", "sm_89"]),
        ("8.0 sm_90a", ["sm_80", "sm_90"]),
    ],
)
def test_a_gpu_may_be_named_as_people_do(name, gpus):
    assert report("probe", "--gpu", name, status=None)["environment"]["gpus"] == gpus


NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
NO_KERNEL += "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"


def test_explain_finds_whose_code_is_missing(cuda_torch, extension):
    def first(gpu):
        found = report("explain", "--python", cuda_torch.prefix, input=NO_KERNEL, env={"ABI_PIN_GPU": gpu})
        return found["causes"][0]

    cuda_torch.unpack(extension("sm_80"))
    of_torch, of_extension = first("sm_120"), first("sm_90")
    assert of_torch["confirmed"] and of_torch["detail"].startswith(
        "torch: torch 2.7.1 has no code for sm_120"
    )
    assert of_extension["confirmed"] and of_extension["detail"].startswith("ext: It has no code for sm_90")


@pytest.mark.parametrize(
    ("text", "builds", "choice"),
    [
        (f"Tesla V100, torch 2.15.0\n{NO_KERNEL}", "torch 1.13 to 2.10", "torch==2.10.0"),
        (
            "torch 2.16.0: The NVIDIA driver on your system is too old (found version 11040).",
            "torch 1.13 to 2.0",
            "torch==2.0.1",
        ),
    ],
)
def test_explain_names_a_recorded_build_that_would_run(text, builds, choice):
    cause = report("explain", "--no-env", input=text)["causes"][0]
    assert f"PyPI's {builds} would run" in cause["detail"] and choice in cause["choice"]


@pytest.mark.parametrize(
    ("python", "gpu", "driver", "advice", "release"),
    [
        ("3.11.7", "sm_80", "470", "1.13 to 2.0 would run.", "2.0.1"),
        ("3.12.1", "sm_80", "470", "1.13 to 2.0 would run, but not on Python 3.12.", None),
        ("3.14.0", "sm_70", "580", "2.9 to 2.10 would run.", "2.9.1"),
        ("3.10.13", "sm_120", "580", "2.8 to 2.14 would run.", "2.8.0"),
    ],
)
def test_a_build_is_offered_only_to_a_python_that_it_has_a_wheel_for(
    cuda_torch, python, gpu, driver, advice, release
):
    environment = Environment.locate(str(cuda_torch.python))
    environment.platform = environment.platform._replace(python=python, gpus=(gpu,), driver=driver)
    world = worlds.installed(environment)
    target = world.target
    (abi,) = target.abis("torch")
    (reason,) = gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi)
    assert f"PyPI's torch {advice}" in reason.detail
    requirement = release and f"torch=={release}"
    assert choice_for_gpu(abi, world) == (
        requirement and Speller(target).abi_pin("upgrade", requirement, "--yes")
    )
    facts = {"torch": "", "linux": "", "version": "2.7.1"}
    assert of_recorded_builds(facts, target).get("fitting_build") == requirement


def test_each_shipped_cuda_build_has_its_code():
    assert all(record.gpu_code for record in catalog.shipped() if record.accelerator != "cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "flags", "expected"),
    [
        ("2.7.1", "--gpu sm_120", ["gpu-arch"]),
        ("2.7.1", "--gpu sm_89 --driver 560", []),
        ("2.14.1", "--gpu sm_70", ["gpu-arch"]),
        ("2.14.1", "--driver 550", ["driver"]),
    ],
)
def test_real_torch(version, flags, expected):
    venv = real(f"torch-{version}")
    assert [kind for _, kind in kinds(venv, *flags.split())] == expected
    listed = venv.run("import torch; print(torch._C._cuda_getArchFlags())").stdout.split()
    assert report("probe", "--python", venv.prefix)["frameworks"][0]["gpu_architectures"] == listed
