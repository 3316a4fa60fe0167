import pytest
from hypothesis import given
from hypothesis import strategies as st

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment
from abi_pin.examine.judge import claims, symbols

TORCH, TENSORFLOW = frameworks.get("torch"), frameworks.get("tensorflow")
HERE = Environment("/env", "/env/bin/python", "3.11.7", "/env/site", []).platform


@pytest.mark.parametrize(
    ("requires", "series", "admits"),
    [
        (["torch==2.5.1"], "2.5", True),
        (["torch (==2.5.0)"], "2.5", True),
        (["torch==2.5.1+cu124"], "2.5", True),
        (["Torch~=2.5.0"], "2.5", True),
        (["torch==2.5.*"], "2.5", True),
        (["torch>2.5.3", "torch<2.6"], "2.5", True),
        (["torch>=2.5,<=2.6"], None, True),
        (["torch~=2.5"], None, True),
        (["torch>=2.5,<3"], None, True),
        (["torch<2.6"], None, True),
        (["torch"], None, True),
        (["torch>=2.6"], None, False),
        (
            ["torch==2.4.1", "torch==2.5.1; extra == 'new'", "torch==2.5.1; python_version < '3.9'"],
            "2.4",
            False,
        ),
    ],
)
def test_pip_pins(requires, series, admits):
    pin = claims.read_pin(["numpy==2.5.1", "not a requirement!", *requires], TORCH, HERE)
    assert (pin.series, pin.admits_series("2.5")) == (series, admits)


@pytest.mark.parametrize(
    ("requires", "series", "admits"),
    [
        (["pytorch * cpu*", "libtorch >=2.5.1,<2.6.0a0"], "2.5", True),
        (["pytorch 2.5.* cpu*"], "2.5", True),
        (["pytorch=2.5"], "2.5", True),
        (["pytorch 2.5.1 cpu_generic_0"], "2.5", True),
        (["pytorch ==2.5.1=cpu_0"], "2.5", True),
        (["conda-forge::pytorch[version='>=2.5,<2.6']"], "2.5", True),
        (["pytorch 2.4.*|2.5.*"], None, True),
        (["pytorch"], None, True),
        (["pytorch >= 2.13.0, <2.14.0a0"], "2.13", False),
    ],
)
def test_conda_pins(requires, series, admits):
    pin = claims.conda_pin(["pytorch_scatter 1.0", *requires], TORCH.conda_packages)
    assert (pin.series, pin.admits("2.5.1")) == (series, admits)


def test_a_conda_constraint_against_the_other_flavour_is_no_pin():
    assert claims.conda_pin(["pytorch-gpu <0.0a0"], (*TORCH.conda_packages, "pytorch-gpu")) is None


def test_a_framework_under_any_of_its_names():
    assert claims.read_pin(["tensorflow-cpu<2.16,>=2.15"], TENSORFLOW, HERE).series == "2.15"
    optional = ['tensorflow<2.16,>=2.15; extra == "tensorflow"']
    assert claims.read_pin(optional, TENSORFLOW, HERE) is None
    assert claims.read_pin(optional, TENSORFLOW, HERE, ["tensorflow"]).series == "2.15"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.7.4.post1+cu12torch2.6cxx11abiFALSE", (("2.6",), False, "cuda12")),
        ("2.6.3+cu118torch2.4cxx11abitrue", (("2.4",), True, "cuda11")),
        ("2.1.2+pt25cu124", (("2.5",), None, "cuda12")),
        ("2.1.2+pt113cpu", (("1.13",), None, "cpu")),
        ("2.1.2+pt210cu128", (("2.10",), None, "cuda12")),
        ("0.17.4+torch250cu124", (("2.5",), None, "cuda12")),
        ("1.24+cpu.torch2.5.1", (("2.5",), None, "cpu")),
        ("2.8.3+cu.12.8.torch.2.10", (("2.10",), None, "cuda12")),
        ("2.8.3+cu13torch25.11cxx11abiTRUE", None),
        ("0.20.1+cu124", None),
        ("1.0+script25", None),
    ],
)
def test_labels(version, expected):
    label = claims.read_version_label(version, TORCH)
    assert (label and label.line[:3]) == expected


@given(st.text("0123456789.*<>=!~,| +acx[]'", max_size=20))
def test_no_requirement_is_an_error(text):
    for pin in (
        claims.read_pin([f"torch{text}"], TORCH, HERE),
        claims.conda_pin([f"pytorch {text}"], ("pytorch",)),
    ):
        assert pin is None or pin.series is None or pin.admits_series(pin.series)


def test_a_name_that_would_expand_without_bound_is_left_mangled():
    numbers = ["", *"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    bomb = "_Z1f1AIiE" + "".join(f"S_IS{number}_S{number}_E" for number in numbers[1:])
    assert symbols.demangle(bomb) == bomb
    assert symbols.demangle("_ZN3c105greetERKSs") == "c10::greet(std::string const&)"
