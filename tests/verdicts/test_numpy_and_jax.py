"""NumPy's C ABI and JAX's parts, which no library's name or symbol shows."""

import shutil

import pytest

from abi_pin import api
from abi_pin.core import frameworks
from abi_pin.core.problems import Fact
from abi_pin.examine.judge import jax_parts
from support.environments import Venv
from support.judging import NUMPY_1, array_module, library, numpy_2, verdict_of, words, world_of
from support.toy import compile_library
from support.wheels import make_wheel

OLD_PYBIND11 = ("numpy.core.multiarray", "pybind11 numpy support requires numpy >= 1.7.0")


@pytest.fixture
def venv(tmp_path):
    return Venv.create(tmp_path / "env")


def array_wheel(folder, *modules, requires=("numpy",)):
    """Each module is given as the messages that NumPy's headers would put in it."""
    files = {
        f"arrays/m{n}.abi3.so": array_module(folder / f"m{n}.abi3.so", each) for n, each in enumerate(modules)
    }
    return make_wheel(folder, "arrays", "1.0", files, requires=requires)


@pytest.mark.parametrize(("package", "outcome"), [("core", "incompatible"), ("_core", "compatible")])
def test_cython_checks_numpys_types_though_it_calls_nothing(venv, tmp_path, package, outcome):
    venv.unpack(make_wheel(tmp_path, "numpy", "2.0.2", {"numpy/__init__.py": ""}))
    texts = ("flatiter", "%s.%s size changed, may indicate", f"numpy.{package}.multiarray failed to import")
    calls = "".join(f'PyImport_AddModule("{text}");' for text in texts)
    source = f'extern "C" void PyImport_AddModule(const char*); void run() {{ {calls} }}'
    files = {"arrays/m.abi3.so": compile_library(tmp_path / "m.abi3.so", source)}
    assert verdict_of(make_wheel(tmp_path, "arrays", "1.0", files), venv).verdict == outcome


@pytest.mark.parametrize(
    ("modules", "numpy", "outcome", "implied", "said"),
    [
        ([NUMPY_1], "2.0.2", "incompatible", ("numpy<2",), "built for NumPy 1, and the environment has"),
        ([NUMPY_1], "1.26.4", "compatible", ("numpy<2",), ""),
        ([NUMPY_1], None, "compatible", ("numpy<2",), ""),
        ([numpy_2("1.25")], "1.23.5", "incompatible", ("numpy>=1.25",), "NumPy 1.25 or later"),
        ([numpy_2("1.25")], "2.4.6", "compatible", ("numpy>=1.25",), ""),
        ([numpy_2("1.21"), numpy_2("2.0")], "1.23.5", "compatible", ("numpy>=1.21",), ""),
        ([numpy_2("1.21"), NUMPY_1], "2.0.2", "compatible", (), "Its other modules fit"),
        ([OLD_PYBIND11], "2.0.2", "unproven", ("numpy<2",), "may misread the arrays"),
        ([OLD_PYBIND11], "1.26.4", "compatible", ("numpy<2",), ""),
        ([OLD_PYBIND11, numpy_2("1.21")], "2.0.2", "compatible", ("numpy>=1.21",), "may misread the arrays"),
    ],
)
def test_numpy(venv, tmp_path, modules, numpy, outcome, implied, said):
    if numpy:
        venv.unpack(make_wheel(tmp_path, "numpy", numpy, {"numpy/__init__.py": ""}))
    wheel = array_wheel(tmp_path, *modules)
    venv.unpack(wheel)
    for given in (wheel, "arrays"):
        verdict = verdict_of(given, venv)
        assert (verdict.verdict, verdict.implied) == (outcome, implied)
        assert said in words(verdict)
        if outcome == "incompatible":
            assert (verdict.kind, verdict.reasons[0].facts) == ("python-abi", Fact.IMPLIED)
    assert not api.probe(python=venv.prefix).ok


def test_an_old_pybind11_is_only_a_warning_where_numpy_is_an_extra(venv, tmp_path):
    venv.unpack(make_wheel(tmp_path, "numpy", "2.0.2", {"numpy/__init__.py": ""}))
    verdict = verdict_of(array_wheel(tmp_path, OLD_PYBIND11, requires=['numpy; extra == "tests"']), venv)
    assert (verdict.verdict, verdict.implied) == ("compatible", ())
    assert "may misread the arrays" in words(verdict)


def jax_with(venv, folder, jaxlib, plugin=None):
    """jax 0.4.23, which takes jaxlib from 0.4.19. Returns the wheel of each part."""
    version = '_minimum_jaxlib_version = "0.4.19"\n'
    binary = library(folder / "part.so")
    venv.unpack(make_wheel(folder, "jax", "0.4.23", {"jax/__init__.py": "", "jax/version.py": version}))
    venv.unpack(make_wheel(folder, "third-party", "0.1", {"jax_plugins/other/part.so": binary}))
    wheels = {}
    if jaxlib:
        wheels["jaxlib"] = make_wheel(folder, "jaxlib", jaxlib, {"jaxlib/part.so": binary})
    if plugin:
        runtime = {"jax_plugins/chip/part.so": binary, "jax_plugins/chip/version.py": version}
        kernels = {"chip/part.so": binary, "chip/version.py": version}
        wheels["chip-runtime"] = make_wheel(folder, "chip-runtime", plugin, runtime)
        wheels["chip"] = make_wheel(folder, "chip", plugin, kernels, requires=[f"chip-runtime=={plugin}"])
    for wheel in wheels.values():
        venv.unpack(wheel)
    return wheels


@pytest.mark.parametrize(
    ("jaxlib", "plugin", "at_fault", "specifier"),
    [
        ("0.4.20", "0.4.20", [], "==0.4.20"),
        ("0.4.23.dev20231201", None, [], "==0.4.23.dev20231201"),
        ("0.4.13", None, ["jaxlib"], ">=0.4.19,<=0.4.23"),
        ("0.4.30", "0.4.21", ["jaxlib"], "==0.4.21"),
        ("0.4.23", "0.4.21", ["chip", "chip-runtime"], "==0.4.23"),
        ("0.4.30", "0.4.30", ["chip", "chip-runtime", "jaxlib"], ">=0.4.19,<=0.4.23"),
    ],
)
def test_the_parts_of_jax(venv, tmp_path, jaxlib, plugin, at_fault, specifier):
    wheels = jax_with(venv, tmp_path, jaxlib, plugin)
    world = world_of(venv)
    errors = {each.subject: each.detail for each in jax_parts.skew(world)}
    assert sorted(errors) == at_fault
    assert sorted(jax_parts.matching(world.target)) == sorted(name + specifier for name in wheels)
    for name, wheel in wheels.items():
        for given in (name, wheel):
            found = [each.detail for each in verdict_of(given, venv).reasons if each.is_error]
            assert found == ([errors[name]] if name in errors else [])
    assert verdict_of("third-party", venv).verdict == "compatible"


def test_jax_is_a_framework_and_its_parts_are_not(venv, tmp_path):
    jax_with(venv, tmp_path, "0.4.20")
    assert frameworks.of_distribution("jax").is_never_installed
    assert frameworks.of_distribution("jaxlib") is None
    (build,) = api.probe(python=venv.prefix).frameworks
    assert (build.name, build.version, dict(build.extras)) == ("jax", "0.4.23", {"jaxlib": "0.4.20"})

    files = {"layers/part.so": tmp_path / "part.so"}
    for required, outcome in (("jax>=0.4", "compatible"), ("jax>=0.5", "unproven")):
        wheel = make_wheel(tmp_path, "layers", "1.0", files, requires=[required])
        assert verdict_of(wheel, venv).verdict == outcome

    shutil.rmtree(venv.site / "jaxlib-0.4.20.dist-info")
    (error,) = jax_parts.skew(world_of(venv))
    assert (error.subject, "not installed" in error.detail) == ("jaxlib", True)
