"""`resolve` on the real index, with real frameworks."""

import pytest

from support.cli import report
from support.environments import Venv, clone, real

pytestmark = pytest.mark.slow
VISION_AND_AUDIO = """
import torch, torchaudio, torchvision
print(torchvision.ops.nms(torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([0.1, 0.9]), 0.5).tolist())
feedback, forward = torch.tensor([1.0, -1]), torch.tensor([1.0, 0])
print(torchaudio.functional.lfilter(torch.ones(2) / 4, feedback, forward).tolist())
"""
SPLINE = """
import torch, torch_spline_conv
sizes, is_open = torch.tensor([5]), torch.tensor([1], dtype=torch.uint8)
print(torch_spline_conv.spline_basis(torch.tensor([[0.25]]), sizes, is_open, 1)[0].sum().item())
"""


def resolve(venv, *arguments, **options):
    return report("resolve", *arguments, "--python", venv.python, cwd=venv.prefix, **options)["resolutions"]


@pytest.mark.parametrize(
    ("name", "versions"), [("torch-2.5.1", ["0.20.1", "2.5.1"]), ("torch-2.7.1", ["0.22.1", "2.7.1"])]
)
def test_vision_and_audio_are_installed_and_work(tmp_path, name, versions):
    venv = clone(name, tmp_path / "env")
    torch = venv.snapshot("torch")
    assert [each["version"] for each in resolve(venv, "torchvision", "torchaudio", "--install")] == versions
    assert venv.run(VISION_AND_AUDIO).stdout == "[1]\n[0.25, 0.5]\n"
    assert venv.snapshot("torch") == torch


def test_the_cuda_torchvision_is_not_picked_for_a_cpu_torch():
    venv = real("torch-2.13.0")
    assert venv.run("import torch; print(torch.version.cuda)").stdout == "None\n", "this needs the CPU build"
    (vision,) = resolve(venv, "torchvision", status=1)
    (reason,) = [
        each["reason"] for each in vision["rejected"] if each["candidate"].startswith("torchvision-0.28.0")
    ]
    assert "CUDA build" in reason


def test_torchtext_names_the_torch_that_it_needs():
    (text,) = resolve(real("torch-2.5.1"), "torchtext", status=1)
    assert (text["action"], text["would_work_with"][0]) == ("none", "torch 2.3")


def test_an_sdist_is_built_against_the_installed_torch(tmp_path):
    venv = clone("torch-2.13.0", tmp_path / "env")
    torch = venv.snapshot("torch")
    assert resolve(venv, "torch-spline-conv", "--install", timeout=3000)[0]["action"] == "build"
    assert venv.run(SPLINE).stdout == "1.0\n"
    assert venv.snapshot("torch") == torch


def test_a_requirement_on_tensorflow_is_met_by_tensorflow_cpu(tmp_path):
    venv = clone("tensorflow-2.15.1", tmp_path / "env")
    tensorflow = venv.snapshot("tensorflow")
    # tensorflow-hub imports pkg_resources, which later releases of setuptools lack.
    assert resolve(venv, "tensorflow-text", "setuptools<80", "--install")[0]["version"] == "2.15.0"
    code = (
        "import tensorflow_text as text; print(text.WhitespaceTokenizer().tokenize('a b').numpy().tolist())"
    )
    assert venv.run(code).stdout == "[b'a', b'b']\n"
    assert venv.snapshot("tensorflow") == tensorflow
    assert not list(venv.site.glob("tensorflow-2*"))


def test_a_pin_file_rebuilds_a_real_environment(tmp_path):
    pins = tmp_path / "pins.txt"
    resolve(real("torch-2.5.1"), "torchvision", "torchaudio", "--pin", pins)
    fresh = Venv.create(tmp_path / "fresh", pip=True)
    fresh.uv("install", "--require-hashes", "-r", pins)
    fresh.pip("install", "--require-hashes", "-r", pins)
    assert fresh.run(VISION_AND_AUDIO).stdout == "[1]\n[0.25, 0.5]\n"
    assert report("doctor", "--pin", pins, "--python", fresh.python)["problems"] == []
