"""An environment beside a loopback index, and the ways in which people's environments are broken.

Each fault returns its culprit, and a statement that fails.
"""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from support.cli import report
from support.environments import UV, run
from support.judging import NUMPY_1, array_module, library, numpy_2
from support.system import LIBRARIES, System
from support.toy import compile_library
from support.wheels import make_wheel

NCCL = "nvidia/nccl/lib/libnccl.so.2"
LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/{}')\n"


class Scene:
    """torch 2.7.1, which stands on an NVIDIA wheel and on `helper`."""

    def __init__(self, venv, toy, server, folder, shared):
        self.venv, self.toy, self.server, self.folder, self.shared = venv, toy, server, folder, shared
        self.cwd, self.system = folder / "work", None
        self.cwd.mkdir()
        self.variables = {
            "PIP_INDEX_URL": server.index,
            "UV_DEFAULT_INDEX": server.index,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        nccl = self.built("new/libnccl.so.2", library, ["ncclInit", "ncclRegister"])
        self.old_nccl = self.built("old/libnccl.so.2", library, ["ncclInit"])
        rpath = ["-Wl,-rpath,$ORIGIN/../../nvidia/nccl/lib", "-Wl,--enable-new-dtags"]
        tree = toy.tree("2.7.1", cuda="12.4")
        self.torch_files = {str(path.relative_to(tree)): path for path in tree.rglob("*") if path.is_file()}
        self.torch_files["torch/lib/libtorch_cuda.so"] = self.built(
            "libtorch_cuda.so", library, (), ["ncclRegister"], [nccl], rpath
        )
        self.torch_files["torch/__init__.py"] = "import helper\n" + (tree / "torch/__init__.py").read_text()
        self.torch_requires = ["nvidia-nccl-cu12==2.21.5", "helper"]
        self.offer("torch", "2.7.1", self.torch_files, self.torch_requires, installed=True)
        self.offer("torch", "2.8.0", self.torch_files | {"torch/version.py": "__version__ = '2.8.0'\n"})
        self.offer("nvidia-nccl-cu12", "2.21.5", {NCCL: nccl}, installed=True)
        self.offer("nvidia-nccl-cu12", "2.30.0", {NCCL: nccl})
        self.offer("helper", "1.0", {"helper.py": ""}, installed=True, tag="py3-none-any")

    def built(self, name, build, *arguments):
        path = self.shared / f"scene-{os.getpid()}" / name
        return path if path.exists() else build(path, *arguments)

    def offer(self, name, version, files, requires=(), *, installed=False, **options):
        wheel = make_wheel(self.folder / "wheels", name, version, files, requires=requires, **options)
        self.server.publish(wheel)
        if installed:
            self.venv.unpack(wheel)
        return wheel

    def extension(self, name, version, built_for, code="", **options):
        binary = self.built(f"{built_for}/_C.so", self.toy.extension, built_for, True)
        files = {
            f"{name}/__init__.py": "import torch\n" + LOADS.format("_C.so") + code,
            f"{name}/_C.so": binary,
        }
        return self.offer(name, version, files, options.pop("requires", [f"torch=={built_for}"]), **options)

    def numpy(self, installed):
        for version in ("1.26.4", "2.3.5", "2.4.0"):
            files = {"numpy/__init__.py": f"major = {version[0]}\n"}
            self.offer("numpy", version, files, installed=version == installed)

    def arrays(self, name, version, major, requires=("numpy",), **options):
        binary = self.built(f"{major}/m.abi3.so", array_module, NUMPY_1 if major == 1 else numpy_2("1.21"))
        code = f"import numpy\nif numpy.major > {major}: raise ImportError('_ARRAY_API not found')\n"
        return self.offer(
            name, version, {f"{name}/__init__.py": code, f"{name}/m.abi3.so": binary}, requires, **options
        )

    def uninstall(self, name):
        run(UV, "pip", "uninstall", "--python", self.venv.python, name)

    def doctor(self, *arguments, **options):
        return report(
            "doctor", "--python", self.venv.prefix, *arguments, env=self.variables, cwd=self.cwd, **options
        )

    def runs(self, code):
        return self.shell(shlex.join([str(self.venv.python), "-c", code]), check=False).returncode == 0

    def label_torch(self, label):
        site, version = self.venv.site, f"2.7.1+{label}"
        (site / "torch/version.py").write_text(f"__version__ = '{version}'\ncuda = '12.4'\n")
        metadata = (site / "torch-2.7.1.dist-info").rename(site / f"torch-{version}.dist-info") / "METADATA"
        metadata.write_text(metadata.read_text().replace("Version: 2.7.1", f"Version: {version}"))

    def enter(self, manager="apt-get"):
        """From now on, `shell` and `type` work in a throw-away copy of the system."""
        self.system = System(self.folder / "system", manager)
        self.variables |= self.system.variables
        return self.system

    def shell(self, command, **options):
        enter = self.system.enter if self.system else []
        return run(*enter, "bash", "-ec", command, env=self.variables, cwd=self.cwd, **options)

    def type(self, command, answer=""):
        """In a shell. What it exports holds from then on."""
        show = f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
        printed = self.shell(f"({command}) >&2\n{_settings_in(command)}\n{show}", input=answer)
        after = json.loads(printed.stdout)
        self.variables = {name: after.get(name, "") for name in (*self.variables, *after)}

    def versions(self):
        stems = (path.stem.split("-") for path in self.venv.site.glob("*.dist-info"))
        return {name.replace("_", "-"): version for name, version in stems}


def _settings_in(command):
    return command if command.startswith(("export ", "unset ")) else ""


def extension_for_another_torch(scene):
    scene.extension("audio", "1.0", "2.7.1")
    scene.extension("audio", "2.0", "2.5.1", requires=["torch"], installed=True)
    return "audio", "import audio"


def pure_package_for_another_torch(scene):
    for version, pin in (("1.0", "2.7"), ("2.0", "2.10")):
        code = f"import torch; assert torch.__version__.startswith('{pin}')"
        scene.offer(
            "formers",
            version,
            {"formers.py": code},
            [f"torch>={pin}"],
            installed=pin != "2.7",
            tag="py3-none-any",
        )
    return "formers", "import formers"


def numpy_1_build(scene):
    scene.numpy("2.3.5")
    scene.arrays("stats", "1.0", 1, installed=True)
    scene.arrays("stats", "2.0", 2)
    return "stats", "import stats"


def numpy_1_build_with_no_successor(scene):
    scene.numpy("2.3.5")
    scene.arrays("stats", "1.0", 1, installed=True)
    return "stats", "import stats"


def framework_that_bounds_numpy(scene):
    scene.numpy("2.3.5")
    with open(next(scene.venv.site.glob("torch-*/METADATA")), "a") as metadata:
        metadata.write("Requires-Dist: numpy<2\n")
    return "torch", "import numpy; assert numpy.major == 1"


def jaxlib_too_old(scene):
    code = "import jaxlib; assert jaxlib.version >= '0.4.19'"
    files = {"jax/__init__.py": code, "jax/version.py": '_minimum_jaxlib_version = "0.4.19"\n'}
    scene.offer("jax", "0.4.23", files, installed=True, tag="py3-none-any")
    for version in ("0.4.13", "0.4.23", "0.4.30"):
        files = {
            "jaxlib/__init__.py": f"version = {version!r}",
            "jaxlib/xla.so": scene.built("xla.so", library),
        }
        scene.offer("jaxlib", version, files, installed=version == "0.4.13")
    return "jaxlib", "import jax"


def framework_without_its_requirements(scene):
    scene.uninstall("nvidia-nccl-cu12")
    scene.uninstall("helper")
    return "torch", "import torch"


def older_library_beneath_the_framework(scene):
    scene.uninstall("nvidia-nccl-cu12")
    scene.offer("nvidia-nccl-cu12", "2.18.1", {NCCL: scene.old_nccl}, installed=True)
    return "torch", "import torch"


def another_major_over_the_frameworks_library(scene):
    scene.offer(
        "nvidia-nccl-cu11",
        "2.18.1",
        {NCCL: scene.old_nccl, "nvidia/nccl/ballast": "x" * 99_999},
        installed=True,
    )
    return "nvidia-nccl-cu11", "import torch"


def package_that_owns_a_file_of_the_framework(scene):
    files = {"torch/lib/libtorch_cpu.so": scene.built("other/libtorch_cpu.so", library, (), ["absent"])}
    scene.offer("squatter", "1.0", files | {"squatter.bin": "x" * 999_999}, installed=True)
    return "squatter", "import torch"


def smaller_build_over_a_larger(scene):
    for name, more in (
        ("runtime-training", {"runtime/training.py": "from . import trains"}),
        ("runtime", {}),
    ):
        files = {
            "runtime/__init__.py": "trains = True" if more else "",
            "runtime/state.abi3.so": scene.built(f"{name}/state.abi3.so", library, [f"train{len(more)}"]),
        }
        scene.offer(name, "1.0", files | more, installed=True)
    scene.offer("app", "1.0", {"app.py": ""}, ["runtime"], installed=True)
    return "runtime", "import runtime.training"


def truncated_framework(scene):
    path = scene.venv.site / "torch/lib/libc10.so"
    path.write_bytes(path.read_bytes()[:3000])
    return "torch", "import torch"


def half_removed_framework(scene):
    scene.extension("vision", "1.0", "2.7.1", installed=True)
    (scene.venv.site / "torch").rename(scene.venv.site / "~orch")
    return "torch", "import vision"


def interrupted_upgrade(scene):
    scene.extension("vision", "1.0", "2.7.1", installed=True)
    for name in ("vision", "vision-1.0.dist-info"):
        (scene.venv.site / name).rename(scene.venv.site / f"~{name[1:]}")
    (scene.venv.site / "vision").mkdir()
    return "vision", "import vision; vision.torch"


def two_releases_mixed(scene):
    for version in ("1.0", "2.0"):
        files = {
            "mixed/__init__.py": f"from .part import v{version[0]}",
            "mixed/part.py": f"v{version[0]} = {version * int(version[0])!r}",
        }
        files["mixed/__init__.py"] += " " * int(version[0])
        scene.offer("mixed", version, files, installed=True)
    (scene.venv.site / "mixed/part.py").write_text("v1 = '1.0'")
    return "mixed", "import mixed"


def egg_for_another_torch(scene):
    scene.extension("ops", "1.0", "2.7.1")
    egg = scene.venv.site / "ops-0.9-py3.11-linux-x86_64.egg"
    shutil.unpack_archive(scene.extension("ops", "0.9", "2.5.1", requires=[]), egg, "zip")
    (egg / "ops-0.9.dist-info").rename(egg / "EGG-INFO")
    (egg / "EGG-INFO/METADATA").rename(egg / "EGG-INFO/PKG-INFO")
    (egg / "EGG-INFO/RECORD").unlink()
    (egg / "EGG-INFO/top_level.txt").write_text("ops\n")
    (scene.venv.site / "easy-install.pth").write_text(f"./{egg.name}\n")
    return "ops", "import ops"


def package_for_another_cuda(scene):
    runtime = scene.built("12/libcudart.so.12", library)
    shutil.copy(runtime, scene.venv.site / "torch/lib")
    for major in ("11", "12"):
        binary = scene.built(
            f"{major}/core.abi3.so",
            library,
            (),
            (),
            [f"libcudart.so.{major}"],
            ["-Wl,-rpath,$ORIGIN/../torch/lib"],
        )
        files = {"arrays/__init__.py": LOADS.format("core.abi3.so"), "arrays/core.abi3.so": binary}
        scene.offer(f"arrays-cuda{major}x", "1.0", files, installed=major == "11")
    return "arrays-cuda11x", "import arrays"


def package_without_its_library(scene):
    blas = scene.built("libfastblas.so.1", library)
    scene.offer("fastblas", "1.0", {"fastblas/libfastblas.so.1": blas})
    binary = scene.built("solver.abi3.so", library, (), (), [blas], ["-Wl,-rpath,$ORIGIN/../fastblas"])
    files = {"solver/__init__.py": LOADS.format("solver.abi3.so"), "solver/solver.abi3.so": binary}
    scene.offer("solver", "1.0", files, ["fastblas"], installed=True)
    return "solver", "import solver"


def extension_without_its_framework(scene):
    scene.extension("vision", "1.0", "2.7.1", installed=True)
    scene.uninstall("torch")
    return "vision", "import vision"


def library_path_with_an_older_copy(scene):
    scene.variables["LD_LIBRARY_PATH"] = str(scene.old_nccl.parent)
    return "torch", "import torch"


def library_path_with_other_folders_too(scene):
    scene.variables["LD_LIBRARY_PATH"] = f"{scene.old_nccl.parent}:{scene.cwd}"
    return "torch", "import torch"


def too_much_thread_local_storage(scene):
    source = 'static __thread char room[9000] __attribute__((tls_model("initial-exec")));'
    source += "char* use() { return room; }"
    binary = scene.built("tls.abi3.so", compile_library, source)
    scene.offer(
        "tls",
        "1.0",
        {"tls/__init__.py": LOADS.format(binary.name), "tls/tls.abi3.so": binary},
        installed=True,
    )
    return "tls", "import tls"


def versioned(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".map").write_text(f"{version} {{ global: work; }};")
    return library(path, ["work"], options=[f"-Wl,--version-script={path.with_suffix('.map')}"])


def older_copy_that_is_found_first(scene):
    old, new = (scene.built(f"{each}/libwork.so.1", versioned, each) for each in ("WORK_1", "WORK_2"))
    binary = scene.built(
        "job.abi3.so", library, (), ["work"], [new], [f"-Wl,-rpath,{old.parent}:{new.parent}"]
    )
    scene.offer(
        "job",
        "1.0",
        {"job/__init__.py": LOADS.format(binary.name), "job/job.abi3.so": binary},
        installed=True,
    )
    return "job", "import job"


def script_named_like_a_package(scene):
    (scene.cwd / "torch.py").touch()
    return "torch", "import torch; torch.__version__"


def checkout_in_the_current_folder(scene):
    (scene.cwd / "torch").mkdir()
    (scene.cwd / "torch/__init__.py").touch()
    return "torch", "import torch; torch.__version__"


def checkout_on_the_python_path(scene):
    (scene.folder / "checkout/torch").mkdir(parents=True)
    (scene.folder / "checkout/torch/__init__.py").touch()
    scene.variables["PYTHONPATH"] = str(scene.folder / "checkout")
    return "torch", "import torch; torch.__version__"


def python_path_with_other_folders_too(scene):
    checkout_on_the_python_path(scene)
    (scene.folder / "own").mkdir()
    (scene.folder / "own/own.py").touch()
    scene.variables["PYTHONPATH"] += f":{scene.folder / 'own'}"
    return "torch", "import own, torch; torch.__version__"


def stale_editable_build(scene):
    """Its backend copies the library that a compiler would make."""
    project = scene.folder / "mine"
    (project / "mine").mkdir(parents=True)
    (project / "mine/__init__.py").write_text("import torch\n" + LOADS.format("_C.so"))
    wheel = make_wheel(project, "mine", "1.0", {"mine.pth": str(project)}, requires=["torch==2.7.1"])
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    stale, fresh = (
        scene.built(f"{each}/_C.so", scene.toy.extension, each, True) for each in ("2.5.1", "2.7.1")
    )
    (project / "backend.py").write_text(
        "import shutil\n"
        "def build_editable(out, *_, **__):\n"
        f"    shutil.copy({str(fresh)!r}, 'mine'); shutil.copy({wheel.name!r}, out)\n"
        f"    return {wheel.name!r}\n"
    )
    scene.venv.uv("install", "--no-deps", "--no-cache", "-e", project)
    shutil.copy(stale, project / "mine")
    return "mine", "import mine"


def library_of_the_system(scene, manager="apt-get", *, installed=True):
    """Unlike the others, it returns only the statement, which fails in the scene's copy of the system."""
    mesa = scene.built("libOSMesa.so.8", library)
    scene.enter(manager).offer(
        "libosmesa6" if manager == "apt-get" else "mesa", {f"{LIBRARIES}/{mesa.name}": mesa}
    )
    binary = scene.built("gui.abi3.so", library, (), (), [mesa])
    files = {"gui/__init__.py": LOADS.format(binary.name), "gui/gui.abi3.so": binary}
    scene.offer("gui", "1.0", files, installed=installed)
    return "import gui"


REPAIRED = (
    extension_for_another_torch,
    pure_package_for_another_torch,
    numpy_1_build,
    numpy_1_build_with_no_successor,
    framework_that_bounds_numpy,
    jaxlib_too_old,
    framework_without_its_requirements,
    older_library_beneath_the_framework,
    another_major_over_the_frameworks_library,
    package_that_owns_a_file_of_the_framework,
    smaller_build_over_a_larger,
    truncated_framework,
    half_removed_framework,
    interrupted_upgrade,
    two_releases_mixed,
    egg_for_another_torch,
    package_for_another_cuda,
    package_without_its_library,
    extension_without_its_framework,
)
LEFT_TO_THE_USER = (
    library_path_with_an_older_copy,
    library_path_with_other_folders_too,
    too_much_thread_local_storage,
    older_copy_that_is_found_first,
    script_named_like_a_package,
    checkout_in_the_current_folder,
    checkout_on_the_python_path,
    python_path_with_other_folders_too,
    stale_editable_build,
)
