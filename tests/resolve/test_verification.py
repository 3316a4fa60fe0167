"""What was asked for is imported, and a release that fails gives way to the next."""

import pytest

from abi_pin.apply.application import MOST_TRIES
from support.cli import abi_pin, report
from support.server import Server
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("own_settings")


def hidden(statement):
    """An import that only running the code can show to fail."""
    return f"exec({statement!r})"


@pytest.fixture
def publish(links):
    return lambda version, code: make_wheel(
        links, "quant", version, {"quant/__init__.py": code}, requires=["torch"]
    )


@pytest.fixture
def words(links):
    return lambda venv: ("resolve", "quant", "--install", "--no-index", "-f", links, "--python", venv.python)


@pytest.mark.parametrize(
    "code",
    [
        hidden("from torch import int1"),
        hidden("import torch.newer"),
        hidden("from torch import display"),
        "import torch; torch.float8",
        "raise RuntimeError('quant needs PyTorch 2.8 or later')",
        "import os; os.abort()",
        "import matplotlib",
        "open('settings.yaml')",
        "raise SystemExit(2)",
        "import ctypes; ctypes.CDLL(__path__[0] + '/libown.so')",
        "raise OSError('libcudart.so.13: cannot open shared object file: No such file or directory')",
    ],
)
def test_a_release_that_fails_gives_way(make_venv, publish, words, code):
    publish("2.0", code), publish("1.0", "")
    venv = make_venv("2.7.1")
    (quant,) = report(*words(venv))["resolutions"]
    assert quant["version"] == "1.0"
    assert "import quant failed" in quant["rejected"][0]["reason"]
    assert "quant==1.0" in venv.uv("freeze").stdout


@pytest.mark.parametrize(
    "code",
    [
        "raise RuntimeError('Found no NVIDIA driver on your system')",
        "raise ImportError('libGL.so.1: cannot open shared object file: No such file or directory')",
        "raise RuntimeError('cannot connect to display :0')",
        "raise OSError('PortAudio library not found')",
        "import time; time.sleep(60)",
    ],
)
def test_what_the_machine_lacks_is_a_warning(make_venv, publish, words, code):
    publish("2.0", code), publish("1.0", "")
    timeout = ["--import-timeout", "1"] if "sleep" in code else []
    data = report(*words(make_venv("2.7.1")), *timeout)
    assert data["resolutions"][0]["version"] == "2.0"
    assert "import quant failed" in data["warnings"][0]["detail"]


@pytest.mark.parametrize(
    ("statement", "failing", "chosen"),
    [
        ("import torch; torch.accelerator", 20, "1.0"),
        ("from torch import int1", 20, "1.0"),
        ("import torch.newer", 20, "1.0"),
        ("import torch; torch.accelerator", 3, "2.0"),
        ("import torchish", 40, "2.0"),
    ],
)
def test_names_that_load_late_are_tried(make_venv, publish, words, statement, failing, chosen):
    code = f"""
__all__ = [f"model{{number:02}}" for number in range(40)]
def __getattr__(name):
    try:
        if name in __all__[:{failing}]:
            {hidden(statement)}
    except Exception as error:
        raise ModuleNotFoundError(f"Could not import module {{name!r}}") from error
"""
    publish("2.0", code), publish("1.0", "")
    data = report(*words(make_venv("2.7.1")))
    assert (data["resolutions"][0]["version"], data["warnings"]) == (chosen, [])


def test_names_that_a_package_lists_and_never_had_are_no_failure(make_venv, publish, words):
    publish("2.0", '__all__ = ["gone", "also_gone"]'), publish("1.0", "")
    venv = make_venv("2.7.1")
    assert report(*words(venv))["resolutions"][0]["version"] == "2.0"
    venv.run("import quant")


def test_an_import_that_is_seen_to_fail_is_never_installed(make_venv, publish, words):
    publish("2.0", "from torch import int1"), publish("1.0", "")
    (quant,) = report(*words(make_venv("2.7.1")))["resolutions"]
    assert quant["version"] == "1.0" and "imports torch.int1" in quant["rejected"][0]["reason"]


def test_the_tries_are_bounded_and_leave_nothing(make_venv, publish, words):
    for version in range(MOST_TRIES + 2):
        publish(f"{version + 1}.0", hidden("from torch import int1"))
    venv = make_venv("2.7.1")
    venv.run("import torch")
    before = venv.contents()
    failed = abi_pin(*words(venv), status=1).stderr
    assert failed.count("restored") == MOST_TRIES
    assert "'quant<3.0'" in failed and failed.count("--no-import") >= MOST_TRIES
    assert venv.contents() == before
    assert report(*words(venv), "--no-import")["resolutions"][0]["version"] == f"{MOST_TRIES + 2}.0"


def test_a_dependency_that_fails_by_itself_gives_way(make_venv, links, words):
    make_wheel(links, "quant", "1.0", {"quant.py": "import lib"}, requires=["lib"])
    make_wheel(links, "lib", "2.0", {"lib.py": "from os import gone"})
    make_wheel(links, "lib", "1.0", {"lib.py": "x = 1"})
    assert report(*words(make_venv()))["dependencies"][0]["version"] == "1.0"


def test_a_broken_framework_is_not_blamed_on_each_release(make_venv, publish, words):
    publish("2.0", "import torch"), publish("1.0", "import torch")
    venv = make_venv("2.7.1")
    (venv.site / "torch/__init__.py").write_text("from .version import missing")
    assert "torch 2.7.1 itself does not import" in abi_pin(*words(venv), status=1).stderr


def test_the_current_folder_shadows_nothing(make_venv, publish, words, tmp_path):
    publish("2.0", hidden("from torch import int1")), publish("1.0", "")
    (tmp_path / "quant.py").write_text("")
    assert report(*words(make_venv("2.7.1")), cwd=tmp_path)["resolutions"][0]["version"] == "1.0"


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("place", ["folder", "path", "url"])
def test_a_wheel_whose_label_is_only_in_its_name(make_venv, release, links, tool, place):
    wheel = release("flash_attn", "2.7.4.post1", "2.5.1", ["torch"], cuda="12.4")
    wheel = wheel.rename(links / wheel.name.replace("post1", "post1+cu12torch2.5cxx11abiFALSE"))
    venv = make_venv("2.5.1", cuda="12.4", pip=tool == "pip")
    with Server() as server:
        url = server.url + server.publish(wheel).replace("+", "%2B")
        asked = {"folder": ("flash-attn", "-f", links), "path": (wheel,), "url": (url,)}[place]
        report("resolve", *asked, "--install", "--no-index", "--python", venv.python)
    assert (venv.site / "flash_attn-2.7.4.post1.dist-info/INSTALLER").read_text().strip() == tool
    assert venv.run("import flash_attn; print(flash_attn.apply(20))").stdout == "41\n"
    assert report("check", "flash-attn", "--python", venv.python)["targets"][0]["verdict"] == "compatible"
    again = report("resolve", "flash-attn", "--no-index", "--python", venv.python)
    assert again["resolutions"][0]["action"] == "keep"
