"""Each kind of Fix in `causes.toml`: a command fails, `explain` reads its output, and the Fix mends it.

A failure sets the scene and returns the command.
"""

import json
import os
import re
import shlex
import shutil
import sysconfig
from unittest import mock
from urllib.parse import quote

import pytest

from support import breakage
from support.breakage import LOADS
from support.environments import UV, Venv, _cached, real
from support.fix_kinds import kind_of, kinds_of_explain
from support.judging import library
from support.system import LIBRARIES
from support.toy import EXTENSION, compile_library
from support.wheels import make_wheel

REBUILD = "pip install --no-build-isolation --no-deps --force-reinstall --no-cache-dir --no-binary"
IN_PLACE = "pip install --no-build-isolation --no-deps --force-reinstall -e"
CANNOT_RUN = {
    "Windows or macOS": {
        "winget install",
        "winget install --override",
        "conda-install --force-reinstall",
        "brew install",
        "xcode-select --install",
        f"ARCHFLAGS {IN_PLACE}",
        "pip install --no-deps --force-reinstall --no-index --find-links",
        "pip install --only-binary",
    },
    "a GPU or its driver": {"reboot", f"TORCH_CUDA_ARCH_LIST {REBUILD}"},
    "Slurm": {"export SLURM_MPI_TYPE"},
    "MKL": {"export MKL_THREADING_LAYER"},
    "a machine that runs out of memory": {"export MAX_JOBS"},
}
ONLY_LOOK = {"abi-pin doctor --import"}
FAILURES, HERE = [], []
SETTINGS = dict(os.environ)
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
#ifdef WITH_CUDA
extern "C" void on_gpu() {}
#endif
"""
SETUP = """import os, setuptools
{first}
root = torch.__path__[0]
setuptools.setup(name="ext", version="1.0", packages=["ext"], ext_modules=[setuptools.Extension(
    "ext._C", ["ext.cc"], include_dirs=[root + "/include"], library_dirs=[root + "/lib"],
    libraries=["c10", "torch_cpu"], define_macros=[("WITH_CUDA", "1")] if os.getenv("FORCE_CUDA") else [],
    extra_compile_args=["-O0"])])
"""


def mended_by(kind, *, slow=False, here="slow"):
    """`here` is the run that tries the Fix in the environment, or None if the scene cannot serve it."""

    def register(failure):
        if here:
            HERE.append(pytest.param(failure, marks={"default": [], "slow": [pytest.mark.slow]}[here]))
        marks = [pytest.mark.slow] if slow else []
        FAILURES.append(pytest.param(failure, kind, id=failure.__name__, marks=marks))
        return failure

    return register


def python(code):
    return f"python -c {shlex.quote(code)}"


def cached(name):
    """A real environment. If it has to be made, that takes this machine's settings, which the scene hides."""
    with mock.patch.dict(os.environ, SETTINGS, clear=True):
        return real(name)


@pytest.fixture(scope="session")
def builder():
    """pip and a setuptools that builds wheels, with that setuptools as a wheel for isolated builds."""
    tools = real("setuptools")
    download = ("download", "--quiet", "--no-deps", "setuptools>=77", "--dest")
    (wheel,) = _cached("setuptools-wheel", lambda to: tools.pip(*download, to)).prefix.glob("*.whl")
    return tools, wheel


@pytest.fixture
def user(builder, scene, request):
    """The scene, with its environment activated."""
    tools, wheel = builder
    scene.venv.adopt(tools)
    scene.server.publish(wheel)
    scene.fixture = request.getfixturevalue
    activate(scene, scene.venv)
    return scene


def activate(user, venv):
    script = venv.prefix / "bin/pip"
    script.write_text(f'#!/bin/sh\nexec {venv.python} -m pip "$@"\n')
    script.chmod(0o755)
    user.variables |= {"VIRTUAL_ENV": str(venv.prefix), "PATH": f"{script.parent}:{user.variables['PATH']}"}


def fix_for(user, command, *options):
    failed = user.shell(f"exec 2>&1; {command}", check=False)
    assert failed.returncode, failed.stdout
    printed = user.shell(shlex.join(["abi-pin", "explain", "--json", *options]), input=failed.stdout).stdout
    fix = json.loads(printed)["causes"][0]["fix"]
    assert fix, failed.stdout + printed
    return fix


def carry_out(user, fix):
    """The user is root, says yes, and has a copy of each page on loopback."""
    user.type(re.sub(r"https://[^/]+", user.server.url, fix.removeprefix("sudo ")), answer="y\n")


# Packages from an index


@mended_by("pip install")
def numpy_1_build(user):
    return python(breakage.numpy_1_build(user)[1])


@mended_by("pip install --no-deps")
def unmet_requirement(user):
    for version in ("0.14", "0.20"):
        user.offer("part", version, {"part.py": f"version = {version!r}"}, installed=version == "0.20")
    code = "import part\nif part.version != '0.14': raise ImportError('part>=0.14,<0.15 is required')"
    user.offer("app", "1.0", {"app/__init__.py": code}, installed=True)
    return python("import app")


@mended_by("pip install --upgrade")
def caller_of_an_older_release(user):
    """The newest release would replace torch, and the one before it needs a further package."""
    user.offer("part", "2.0", {"part/__init__.py": "new = 1"}, installed=True)
    user.offer("more", "1.0", {"more.py": ""})
    user.offer("app", "1.0", {"app/__init__.py": "from part import old"}, installed=True)
    user.offer("app", "2.0", {"app/__init__.py": "import more"}, ["more"])
    user.offer("app", "3.0", {"app/__init__.py": ""}, ["torch>=2.8"])
    return python("import app")


@mended_by("abi-pin doctor --run --fix")
def caller_of_a_later_framework(user):
    for version, code in (("1.0", "import torch"), ("2.0", "from torch import later")):
        user.offer("app", version, {"app/__init__.py": code}, installed=version == "2.0")
    return python("import app")


@mended_by("abi-pin doctor --import --fix", slow=True)
def last_line_of_such_a_traceback(user):
    return caller_of_a_later_framework(user) + " 2>&1 | tail -1 | (! grep .)"


@mended_by("pip install --no-deps --force-reinstall --no-cache-dir")
def file_that_is_cut_short(user):
    user.extension("ext", "1.0", "2.7.1", installed=True)
    (user.venv.site / "ext/_C.so").write_bytes(b"\x7fELF")
    return python("import ext")


@mended_by("pip install --no-deps --force-reinstall", slow=True)
def cpu_build_of_a_runtime(user):
    refusal = "raise ValueError(\"Specified provider 'CUDAExecutionProvider' is not in available names\")"
    user.offer("onnxruntime", "1.0", {"onnxruntime/__init__.py": refusal}, installed=True)
    user.offer("onnxruntime-gpu", "1.0", {"onnxruntime/__init__.py": ""})
    return python("import onnxruntime")


@mended_by("abi-pin resolve --install")
def extension_for_another_torch(user):
    return python(breakage.extension_for_another_torch(user)[1])


@mended_by("abi-pin doctor --fix", slow=True)
def failure_that_names_no_package(user):
    breakage.older_library_beneath_the_framework(user)
    code = "try: import torch\nexcept OSError: raise SystemExit('Could not create cudnn handle')"
    return python(code)


def on_a_page(user, name, version, page):
    user.label_torch("cu124")
    user.extension(name, "0.1", "2.5.1", requires=["torch"], installed=True)
    wheel = make_wheel(user.folder / "page", name, version, {f"{name}/__init__.py": ""}, requires=["torch"])
    user.server.content[f"/files/{wheel.name}"] = wheel.read_bytes()
    user.server.content[page] = f'<a href="/files/{quote(wheel.name)}">it</a>'.encode()
    user.server.types[page] = "text/html"
    return python(f"import torch; print('torch', torch.__version__, flush=True); import {name}")


@mended_by("pip install --index-url")
def companion_of_another_torch(user):
    return on_a_page(user, "torchvision", "0.22.1+cu124", "/whl/cu124/torchvision/")


@mended_by("abi-pin resolve --find-links --install", slow=True)
def extension_with_a_page(user):
    return on_a_page(user, "torch_scatter", "2.0+pt27cu124", "/whl/torch-2.7.0+cu124.html")


@mended_by("abi-pin resolve --extra-index-url --install", slow=True)
def extension_with_an_index(user):
    return on_a_page(user, "xformers", "2.0+cu124", "/whl/cu124/xformers/")


# Builds, by setuptools


def project(user, folder=None, first="import torch", code="import torch\nfrom . import _C\n"):
    folder = folder or user.folder / "checkout/ext"
    (folder / "ext").mkdir(parents=True)
    (folder / "ext/__init__.py").write_text(code)
    (folder / "ext.cc").write_text(MODULE + EXTENSION)
    (folder / "setup.py").write_text(SETUP.format(first=first))
    (folder / "pyproject.toml").write_text("[build-system]\nrequires = ['setuptools']\n")
    return folder


def for_an_older_torch(user, folder, command):
    user.shell(f"cd {folder} && PYTHONPATH={user.toy.tree('2.5.1', True)} {command}")


def publish_source(user, **options):
    folder = project(user, **options)
    user.shell(f"cd {folder} && python setup.py sdist")
    user.server.publish(folder / "dist/ext-1.0.tar.gz")
    return folder


@mended_by(IN_PLACE, slow=True)
def stale_editable_install(user):
    for_an_older_torch(user, project(user), "pip install --no-build-isolation -e .")
    return python("import ext")


@mended_by("python build_ext --inplace --force", slow=True)
def stale_build_in_the_current_folder(user):
    for_an_older_torch(user, project(user, user.cwd), "python setup.py build_ext --inplace")
    return python("import ext")


@mended_by(
    "python clean --all && pip install --no-build-isolation --no-deps --force-reinstall .",
    slow=True,
    here=None,
)
def stale_egg(user):
    """Its folder still has what was compiled then, which setuptools would use again."""
    for_an_older_torch(user, project(user, user.cwd), "python setup.py bdist_egg")
    (egg,) = user.cwd.glob("dist/*.egg")
    shutil.unpack_archive(egg, user.venv.site / egg.name, "zip")
    (user.venv.site / "easy-install.pth").write_text(f"./{egg.name}\n")
    return f"cd / && {python('import ext')}"


@mended_by("pip install --no-build-isolation --no-deps -e .", slow=True)
def checkout_that_was_never_built(user):
    project(user, user.cwd)
    return python("import torch, ext._C") + " 2>&1 | tail -1 | (! grep .)"


@mended_by(REBUILD, slow=True)
def wheel_without_its_compiled_part(user):
    code = "import torch\nimport ext._C\n"
    publish_source(user, code=code)
    user.offer("ext", "1.0", {"ext/__init__.py": code}, installed=True)
    return python("import ext")


@mended_by("pip install --no-deps --force-reinstall --no-cache-dir --no-binary", slow=True)
def wheel_that_was_partly_linked(user):
    folder = user.folder / "source"
    folder.mkdir()
    (folder / "fast.c").write_text("void work(void) {}")
    (folder / "fast.py").write_text("")
    modules = "py_modules=['fast'], ext_modules=[Extension('work', ['fast.c'])]"
    (folder / "setup.py").write_text(
        f"from setuptools import *\nsetup(name='fast', version='1.0', {modules})"
    )
    (folder / "pyproject.toml").write_text("[build-system]\nrequires = ['setuptools']\n")
    user.shell(f"cd {folder} && python setup.py sdist")
    user.server.publish(folder / "dist/fast-1.0.tar.gz")
    binary = compile_library(user.folder / "work.so", "void launch(); void work() { launch(); }")
    user.offer(
        "fast", "1.0", {"fast/__init__.py": LOADS.format(binary.name), "fast/work.so": binary}, installed=True
    )
    return python("import fast")


@mended_by("pip install --no-build-isolation --no-deps", slow=True)
def isolated_build_that_imports_torch(user):
    publish_source(user)
    return f"pip install ext && {python('import ext')}"


@mended_by("pip install --no-build-isolation", slow=True)
def isolated_build_beside_a_known_torch(user):
    show = python("import torch; print('torch', torch.__version__)")
    return f"{show} && {isolated_build_that_imports_torch(user)}"


@mended_by("pip install && pip install --no-build-isolation", slow=True)
def isolated_build_that_lacks_a_tool(user):
    user.offer("psutil", "1.0", {"psutil.py": ""})
    publish_source(user, first="import sys\nif 'sdist' not in sys.argv: import psutil\nimport torch")
    return f"pip install ext && {python('import ext')}"


@mended_by("pip uninstall && abi-pin resolve --install", slow=True, here=None)
def plugin_that_was_never_built(user):
    publish_source(user)
    code = "raise ImportError(f'Extension ext.torch has not been built: {__path__[0]}/torch/a.so not found')"
    user.venv.unpack(make_wheel(user.folder / "old", "ext", "1.0", {"ext/__init__.py": code}))
    return python("import ext")


@mended_by("export PIP_NO_BUILD_ISOLATION", slow=True)
def isolated_build_of_no_name(user):
    project(user, user.cwd)
    return f"pip install --quiet . && cd / && {python('import ext')}"


@mended_by("export UV_NO_BUILD_ISOLATION", slow=True)
def isolated_build_of_no_name_by_uv(user):
    project(user, user.cwd)
    return f"set -x; {UV} pip install . && cd / && {python('import ext')}"


@mended_by("pip install -v --no-build-isolation --no-deps --force-reinstall --no-cache-dir", slow=True)
def plugin_that_was_skipped(user):
    skip = "print('Unable to build PyTorch plugin'); "
    skip += "setuptools.setup(name='ext', version='1.0', packages=['ext'])"
    publish_source(user, first=f"try: import torch\nexcept ImportError: {skip}; raise SystemExit", code="")
    return "pip install -v ext && " + python("import torch, ext._C")


def without_gpu_code(user, folder=None):
    check = "import ctypes, torch\nfrom . import _C\ndef work():\n"
    check += "    if not hasattr(ctypes.CDLL(_C.__file__), 'on_gpu'):\n"
    check += "        raise RuntimeError('Not compiled with GPU support')\n"
    return publish_source(user, folder=folder, code=check), python("import ext; ext.work()")


@mended_by(f"FORCE_CUDA {REBUILD}", slow=True)
def package_built_with_no_gpu(user):
    _, command = without_gpu_code(user)
    user.shell("pip install --no-build-isolation ext")
    return command


@mended_by(f"FORCE_CUDA {IN_PLACE}", slow=True)
def checkout_built_with_no_gpu(user):
    folder, command = without_gpu_code(user)
    user.shell(f"pip install --no-build-isolation -e {folder}")
    return command


@mended_by(f"FORCE_CUDA {IN_PLACE} .", slow=True)
def current_folder_built_with_no_gpu(user):
    _, command = without_gpu_code(user, user.cwd)
    user.shell("pip install --no-build-isolation -e .")
    return command


def by_hand(user, output, version="2.7.1"):
    """The compiler's command, for the user's own operator."""
    (user.cwd / "op.cc").write_text(EXTENSION)
    torch = user.toy.tree(version, True) / "torch"
    return f"g++ $CXXFLAGS -shared -fPIC -I{torch}/include op.cc -o {output} -L{torch}/lib -ltorch_cpu -lc10"


@mended_by("export CXXFLAGS")
def own_operator_in_the_other_string_abi(user):
    user.variables["CXXFLAGS"] = "-D_GLIBCXX_USE_CXX11_ABI=0"
    load = "import ctypes, torch; ctypes.CDLL('./op.so')"
    return f"{by_hand(user, 'op.so')} && {python(load)}"


@mended_by("mv")
def stale_cache_of_builds(user):
    built = user.folder / "torch_extensions/op/op.so"
    user.shell(f"mkdir -p {built.parent} && {by_hand(user, built, '2.5.1')}")
    load = f"import ctypes, torch; ctypes.CDLL('{built}')"
    return f"mkdir -p {built.parent}; test -e {built} || {by_hand(user, built)}; {python(load)}"


# Variables


@mended_by("export LD_LIBRARY_PATH")
def extension_that_is_imported_before_torch(user):
    user.extension("ext", "1.0", "2.7.1", installed=True)
    (user.venv.site / "ext/__init__.py").write_text(LOADS.format("_C.so"))
    return python("import ext")


@mended_by("unset LD_LIBRARY_PATH")
def library_path_with_an_older_copy(user):
    return python(breakage.library_path_with_an_older_copy(user)[1])


@mended_by("export LD_PRELOAD")
def too_much_thread_local_storage(user):
    return python(breakage.too_much_thread_local_storage(user)[1])


@mended_by("export GLIBC_TUNABLES")
def thread_local_storage_at_a_relative_path(user):
    breakage.too_much_thread_local_storage(user)
    shutil.copytree(user.venv.site / "tls", user.cwd / "lib")
    user.uninstall("tls")
    return python("import ctypes; ctypes.CDLL('lib/tls.abi3.so')")


@mended_by("export PYTHONSAFEPATH")
def script_named_like_a_package(user):
    breakage.script_named_like_a_package(user)
    return python("import torch.version")


@mended_by("export KMP_DUPLICATE_LIB_OK", slow=True)
def two_openmps(user):
    for name in ("one", "two"):
        shutil.copy(cached("openmp").prefix / "lib/libomp.so", user.cwd / f"{name}.so")
    return python(
        "import ctypes\nfor each in ('./one.so', './two.so'): ctypes.CDLL(each).omp_get_max_threads()"
    )


@mended_by("export FI_PROVIDER", slow=True)
def network_that_is_not_there(user):
    user.variables |= {"FI_PROVIDER": "verbs", "MPIR_CVAR_CH4_NETMOD": "ofi"}
    return f"{cached('mpich').python} -c 'from mpi4py import MPI'"


@mended_by("export TORCH_CUDA_ARCH_LIST", slow=True)
def build_that_sees_no_gpu(user):
    user.variables["CUDA_VISIBLE_DEVICES"] = ""
    code = "from torch.utils.cpp_extension import _get_cuda_arch_flags as flags; assert flags()"
    return f"{cached('torch-2.7.1').python} -c {shlex.quote(code)}"


def with_toolkit(user, folder):
    user.enter().run("mkdir", "-p", "/usr/local/cuda")
    user.system.run("mount", "--bind", folder, "/usr/local/cuda")


@mended_by("export CUDA_HOME", slow=True, here=None)
def toolkit_that_is_elsewhere(user):
    with_toolkit(user, cached("cuda-13").site / "nvidia/cu13")
    user.variables["CUDA_HOME"] = "/opt/gone"
    code = "import subprocess; from torch.utils.cpp_extension import CUDA_HOME; "
    code += "subprocess.check_call([CUDA_HOME + '/bin/nvcc', '-V'])"
    return f"{cached('torch-2.7.1').python} -c {shlex.quote(code)}"


@mended_by("export CUDA_HOME PATH")
def toolkit_that_the_users_own_variable_names(user):
    (user.folder / "cuda/include").mkdir(parents=True)
    (user.folder / "cuda/include/cuda_toy.h").touch()
    build = "echo '#include <cuda_toy.h>' | g++ -I$CUDA_HOME/include -fsyntax-only -x c++ -"
    return f"echo export EXT_CUDA_HOME={user.folder}/cuda; {build}"


@mended_by("export LIBRARY_PATH")
def link_with_no_driver(user):
    library(user.folder / "toolkit/lib64/stubs/libcuda.so")
    with_toolkit(user, user.folder / "toolkit")
    user.system.run("rm", "-f", f"{LIBRARIES}/libcuda.so")
    return "g++ -shared -x c++ /dev/null -lcuda"


# The system's packages, and conda's


@mended_by("apt-get install", here="default")
def library_of_the_system(user):
    statement = breakage.library_of_the_system(user)
    user.system.run("apt-get", "update")
    return python(statement)


@mended_by("apt-get install")
def header_of_the_system(user):
    (user.cwd / "numa.h").write_text("int numa;")
    user.enter().offer("libnuma-dev", {"/usr/include/numa.h": user.cwd / "numa.h"})
    user.system.run("apt-get", "update")
    return "echo '#include <numa.h>' | g++ -fsyntax-only -x c++ -"


@mended_by("dnf install", slow=True, here="default")
def library_of_fedora(user):
    """Its Python lies in /usr/lib64."""
    statement = breakage.library_of_the_system(user, "dnf")
    return f"echo /usr/lib64/python3; {python(statement)}"


def in_conda(user, name, soname, versions):
    """A package that needs the second release of a library, beside the first."""
    publish, venv = user.fixture("publish"), Venv.create(user.folder / "micromamba/envs/own")
    (venv.prefix / "conda-meta").mkdir()
    (venv.prefix / "conda-meta/history").touch()
    activate(user, venv)
    del user.variables["VIRTUAL_ENV"]
    user.variables |= {
        "CONDA_PREFIX": str(venv.prefix),
        "HOME": str(user.folder),
        "MAMBA_ROOT_PREFIX": str(user.folder / "micromamba"),
        "MAMBA_CHANNEL_ALIAS": (user.folder / "channels").as_uri(),
    }
    old, new = (breakage.versioned(user.folder / each / soname, each) for each in versions)
    rpath = "-Wl,-rpath,$ORIGIN/../runtime"
    binary = library(user.folder / "m.abi3.so", uses=["work"], needs=[new], options=[rpath])
    publish("conda-forge", name, "1", files={f"runtime/{soname}": old})
    publish("conda-forge", name, "2", files={f"runtime/{soname}": new})
    publish("conda-forge", "libgcc-ng", "1")
    publish("conda-forge", "job", "1", code=LOADS.format(binary.name), files={"job/m.abi3.so": binary})
    user.shell("micromamba install -qy -c conda-forge job libgcc-ng")
    return venv


@mended_by("conda-install", here="default")
def library_of_conda(user):
    in_conda(user, "ffmpeg", "libavcodec.so.99", ("AV_1", "AV_2"))
    return python("import job")


@mended_by("conda-update")
def old_runtime_of_conda(user):
    venv = in_conda(user, "libstdcxx-ng", "libstdc++-toy.so.6", ("GLIBCXX_3.4.1", "GLIBCXX_3.4.2"))
    user.shell("micromamba install -qy -c conda-forge libstdcxx-ng=1")
    (venv.prefix / "conda-meta/history").write_text("")
    return python("import job")


# The name is long, so that the failure's own is cut out of `tmp_path`, where `explain` would read it.
@pytest.mark.parametrize(("failure", "kind"), FAILURES)
def test_the_fix_that_the_text_alone_gives(user, failure, kind):
    command = failure(user)
    torch = user.venv.snapshot("torch")
    fix = fix_for(user, command, "--no-env")
    assert kind_of(fix) == kind, fix
    carry_out(user, fix)
    user.shell(command)
    assert user.venv.snapshot("torch") == torch


@pytest.mark.parametrize("failure", HERE)
def test_the_fix_that_is_given_in_the_environment(user, failure):
    """It is often `doctor`'s, and so of another kind."""
    command = failure(user)
    torch = user.venv.snapshot("torch")
    carry_out(user, fix_for(user, command))
    user.shell(command)
    assert user.venv.snapshot("torch") == torch


def test_a_checkout_that_hides_the_installed_package_is_left(user):
    (user.cwd / "ext").mkdir()
    (user.cwd / "ext/__init__.py").write_text("import ext._C")
    user.offer("ext", "1.0", {"ext/__init__.py": "import ext._C", "ext/_C.py": ""})
    fix = fix_for(user, f"pip install ext && {python('import ext')}", "--no-env")
    assert kind_of(fix) == "cd"
    user.shell(f"{fix} && {python('import ext')}")


def test_what_no_file_shows_is_looked_for_by_importing(user):
    user.extension(
        "ext", "1.0", "2.7.1", code="raise ImportError('Could not create cudnn handle')", installed=True
    )
    fix = fix_for(user, python("import ext"))
    assert kind_of(fix) == "abi-pin doctor --import"
    assert user.shell(fix, check=False).stdout.startswith("ext: ")


def test_each_kind_of_fix_is_run_or_is_said_not_to_be():
    not_run = set().union(*CANNOT_RUN.values())
    are_run = {each.values[1] for each in FAILURES} | ONLY_LOOK | {"cd"}
    assert kinds_of_explain() == are_run | not_run and not are_run & not_run
