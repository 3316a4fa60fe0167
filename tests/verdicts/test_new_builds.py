"""Nightly frameworks, wheels with a variant's label, and the free-threaded stable ABI."""

import pytest

from abi_pin.core.environment import Environment
from abi_pin.examine.judge import tags
from support.judging import verdict_of
from support.wheels import PLATFORM, make_wheel


@pytest.mark.parametrize(
    ("installed", "pin", "expected"),
    [
        ("2.7.0.dev20250102", "==2.7.0.dev20250102", "compatible"),
        ("2.7.0.dev20250102+cpu", "==2.7.0.dev20250102", "compatible"),
        ("2.7.0.dev20250102", "==2.7.0.dev20250101", "unproven"),
        ("2.7.0.dev20250102", ">=2.7.0.dev20250101,<2.8", "unproven"),
        ("2.7.0.dev20250102", "==2.7.0", "unproven"),
        ("2.7.1", "==2.7.0.dev20250101", "unproven"),
        ("2.7.1", ">=2.7.0.dev0,<2.8", "compatible"),
        ("2.7.1", "==2.7.0", "compatible"),
    ],
)
def test_only_the_same_days_nightly_is_evidence(installed, pin, expected, make_venv, toy, tmp_path):
    venv = make_venv("2.7.1")
    (venv.site / "torch/version.py").write_text(f"__version__ = {installed!r}\ncuda = None\n")
    (venv.site / "torch-2.7.1.dist-info").rename(venv.site / f"torch-{installed}.dist-info")
    files = {"ext/_C.so": toy.extension(tmp_path / "_C.so", "2.7.1")}
    wheel = make_wheel(tmp_path, "ext", "1.0", files, requires=[f"torch{pin}"])
    assert verdict_of(wheel, venv).verdict == expected


@pytest.mark.parametrize("form", ["{}-cu128", "1-{}-cu128", "1-{}", "{}-00000000"])
def test_a_variants_label_is_not_the_platform(form, make_venv, tmp_path):
    venv, wheel = make_venv(), make_wheel(tmp_path, "ext", "1.0", {"ext/__init__.py": ""})
    for tag, expected in ((PLATFORM, "compatible"), ("py3-none-win_amd64", "incompatible")):
        wheel = wheel.rename(tmp_path / f"ext-1.0-{form.format(tag)}.whl")
        assert verdict_of(wheel, venv).verdict == expected


@pytest.mark.parametrize(
    ("python", "abi3", "abi3t"), [("3.14", 1, 0), ("3.14t", 0, 0), ("3.15", 1, 1), ("3.15t", 0, 1)]
)
def test_the_stable_abis(python, abi3, abi3t):
    environment = Environment(
        "/env", "", f"{python.rstrip('t')}.0", f"/env/lib/python{python}/site-packages", []
    )
    assert tags.is_importable("_C.abi3.so", environment.platform) == abi3
    assert tags.is_importable("_C.abi3t.so", environment.platform) == abi3t
