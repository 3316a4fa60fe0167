"""Installs of public packages beside real releases of torch."""

import os

import pytest

from abi_pin.core.environment import Environment
from abi_pin.indexes.index import Index
from abi_pin.indexes.usable import usable_files
from support.cli import abi_pin, report
from support.environments import clone, real

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "version", "library"),
    [("nvidia-nvshmem-cu12", "3.3.20", "libnvshmem_host.so"), ("nvidia-nccl-cu12", "2.21.5", "libnccl.so")],
)
def test_another_cudas_libraries_are_refused(tmp_path, name, version, library):
    venv = clone("torch-2.14.1", tmp_path / "env")
    before = venv.snapshot("")
    data = report("resolve", f"{name}=={version}", "--install", "--python", venv.python, status=1)
    assert "would overwrite" in data["resolutions"][0]["reason"]
    assert venv.snapshot("") == before
    environment = Environment.locate(venv.python)
    index = Index.from_settings(environment=environment)
    wheel = next(
        each
        for each in usable_files(index.files(name), environment.platform).wheels
        if str(each.version) == version
    )
    shown = abi_pin("check", index.download(wheel), "--python", venv.python, status=1).stdout
    assert "would overwrite" in shown
    assert library in shown


def test_transformers_gets_a_release_that_builds_a_model(tmp_path):
    venv = clone("torch-2.5.1", tmp_path / "env")
    report("resolve", "transformers[torch]", "--install", "--python", venv.python)
    venv.run(
        "import torch, transformers as t\n"
        "config = t.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)\n"
        "assert t.BertModel(config)(torch.tensor([[1, 2]])).last_hidden_state.shape == (1, 2, 8)\n"
        "assert torch.__version__.startswith('2.5.1')"
    )


def test_torchao_gets_a_release_that_imports(tmp_path):
    venv = clone("torch-2.7.1", tmp_path / "env")
    report("resolve", "torchao", "--install", "--python", venv.python)
    venv.run("import torch, torchao.quantization; assert torch.__version__.startswith('2.7.1')")


def chosen(*arguments):
    data = report("resolve", *arguments, env={"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""})
    return {each["name"]: each for each in (*data["resolutions"], *data["dependencies"])}


def test_torchvision_chooses_torch_and_no_torch_is_downloaded(make_venv):
    found = chosen("torch", "torchvision==0.22.1", "--max-download", "100MB", "--python", make_venv().python)
    assert found["torch"]["version"] == "2.7.1"


def test_a_stack_for_an_old_gpu_has_code_for_it(make_venv, tmp_path):
    """The choice is made from a record, and the real wheel is asked."""
    machine = ("--gpu", "sm_70", "--driver", "535", "--python", make_venv().python)
    found = chosen("torch", "torchvision", "xformers", *machine)
    release = f"torchvision=={found['torchvision']['version']}"
    real("current-pip").pip("download", "--quiet", "--no-deps", "--dest", tmp_path, release)
    wheel = tmp_path / found["torchvision"]["file"]
    (target,) = report("check", wheel, "--against", f"torch=={found['torch']['version']}", *machine)[
        "targets"
    ]
    assert any("sm_70" in each["gpu_architectures"] for each in target["binaries"])


def test_vllm_and_onnxruntime_on_a_machine_with_no_driver():
    python = ("--python", real("torch-2.7.1").python, "--max-download", "1.5GB")
    found = chosen("vllm", *python)
    assert found["vllm"]["version"] == "0.10.1.1" and "numba" in found["numpy"]["replaced_for"]
    assert chosen("onnxruntime-gpu", *python)["onnxruntime-gpu"]["action"] == "pick"
