"""Asking for verdicts in the test's own process, which is far quicker than the command line."""

from abi_pin.commands.doctor_result import DoctorResult
from abi_pin.commands.package_check import with_fixes
from abi_pin.core.environment import Environment
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.examine import wheel_records as needs
from abi_pin.examine import worlds
from abi_pin.examine.examination import examine
from abi_pin.examine.judge import judge
from abi_pin.formats.opening import open_target
from support.toy import compile_library

NUMPY_1 = (
    "numpy.core._multiarray_umath",
    "module compiled against ABI version 0x%x but this version of numpy is 0x%x",
)


def world_of(venv, build=None):
    return worlds.installed(Environment.locate(venv.prefix), build)


def diagnosis(venv, folder=None):
    world = world_of(venv)
    return DoctorResult.of(examine(world, folder=folder), world)


def verdict_of(target, venv, *companions):
    host = world_of(venv)
    packages = [open_target(str(each), host.environment) for each in (target, *companions)]
    try:
        verdict = judge(packages[0], host, packages[1:])
        assert judge(packages[0], host, packages[1:], quick=True).verdict == verdict.verdict
        if packages[0].kind == "wheel":
            assert_records_agree(verdict, packages, host)
        return with_fixes(verdict, host)
    finally:
        for package in packages:
            package.close()


def assert_records_agree(verdict, packages, target):
    """Whatever a test asks of a wheel, the record of its needs must answer alike."""
    recorded = [as_recorded(each, target.environment) for each in packages]
    try:
        assert judge(recorded[0], target, recorded[1:]) == verdict
    finally:
        for package in set(recorded) - set(packages):
            package.close()


def as_recorded(package, environment):
    if package.kind != "wheel":
        return package
    recorded = needs.record(package.source, file_sha256(package.source), environment)
    recorded.source = package.source
    return recorded


def words(verdict):
    return "\n".join(reason.detail for reason in verdict.reasons)


def library(path, defines=(), uses=(), needs=(), options=()):
    """A library that defines and calls these C functions. Each of `needs` is a path, or a soname."""
    source = "".join(f'extern "C" void {name}() {{}}\n' for name in defines)
    source += "".join(f'extern "C" void {name}();\n' for name in uses)
    source += f"void run() {{ {''.join(f'{name}();' for name in uses)} }}\n"
    linked = [library(path.parent / "stubs" / each) if isinstance(each, str) else each for each in needs]
    return compile_library(path, source, "-nostdlib", "-Wl,--no-as-needed", *linked, *options)


def numpy_2(oldest):
    return *NUMPY_1, "numpy._core._multiarray_umath", f"against NumPy C-API version 0x%x (NumPy {oldest}) but"


def array_module(path, messages):
    """A module that holds the messages that NumPy's headers would put in it."""
    calls = "".join(f'PyCapsule_GetPointer("{text}");' for text in ("_ARRAY_API", *messages))
    return compile_library(
        path, f'extern "C" void PyCapsule_GetPointer(const char*); void run() {{ {calls} }}'
    )
