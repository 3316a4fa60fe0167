"""PyTorch."""

from __future__ import annotations

import os
import re

from ..elf import ElfError
from ..environment import Environment
from ..files import list_folder, read_text
from ..link import Process
from ..platform import WINDOWS, of_windows
from .abi import ABI, minor_series, numbers
from .framework import Flags, PythonFramework

_LIBRARIES = (
    "libc10.so",
    "libtorch_cpu.so",
    "libtorch_python.so",
    "libtorch.so",
    "libshm.so",
    *(f"lib{base}_{device}.so" for device in ("cuda", "hip", "xpu") for base in ("c10", "torch")),
    "libtorch_cuda_cpp.so",
    "libtorch_cuda_cu.so",
)
# TorchConfig.cmake leaves the search for CUDA to Caffe2's file, which skips it if `torch::cudart` exists.
_CAFFE2_WITHOUT_CUDA = """if(NOT TARGET torch::cudart)
  add_library(torch::cudart INTERFACE IMPORTED)
endif()
include([[{folder}/Caffe2/Caffe2Config.cmake]])
set_property(TARGET torch PROPERTY INTERFACE_LINK_LIBRARIES torch_cpu_library)
set(C10_CUDA_LIBRARY "")
set(LIBNVTOOLSEXT "")
"""


class Torch(PythonFramework):
    name = "torch"
    is_known_on_windows = True
    module = "torch"
    distributions = ("torch",)
    conda_packages = ("pytorch", "libtorch", "pytorch-cpu", "pytorch-gpu")
    conda_cuda_headers = ("libcublas-dev", "libcusparse-dev", "libcusolver-dev")
    library_prefixes = (
        *_LIBRARIES,
        "libtorch_global_deps.so",
        "libtorch_nvshmem.so",
        "libtorch_cuda_linalg.so",
        "libcaffe2",
        "libc10d",
    )
    header_folders = ("torch", "ATen", "c10", "c10d", "caffe2")
    namespaces = ("c10", "at", "torch", "caffe2", "c10d")
    symbol_prefixes = ("aoti_torch_", "torch_", "THP")
    stable_prefixes = ("aoti_torch_", "torch_")
    label_prefixes = ("torch", "pytorch", "pt")
    toolkit_setting = ("torch.utils.cpp_extension", "CUDA_HOME")
    wheel_pythons = (
        ("1.13", "3.7", "3.11"),
        ("2.0", "3.8", "3.11"),
        ("2.2", "3.8", "3.12"),
        ("2.5", "3.9", "3.13"),
        ("2.9", "3.10", "3.14"),
        ("2.15", "3.11", "3.15"),
    )
    bound_types = (
        *("c10d::ProcessGroup", "c10d::Store", "c10d::Work", "c10d::Backend"),
        *("torch::jit::Graph", "torch::jit::Block", "torch::jit::Node", "torch::jit::Value"),
        *("torch::jit::Module", "torch::jit::StrongFunctionPtr", "torch::nn::Module", "at::cuda::CUDAGraph"),
    )

    def probe(self, environment: Environment) -> list[ABI]:
        folder = environment.find_package("torch")
        if folder is None or "__version__" not in (
            stated := _assignments(os.path.join(folder, "version.py"))
        ):
            return []
        names, lib = _LIBRARIES, _beside_or_in_prefix(folder, "lib", "libc10.so")
        if environment.platform.is_windows:
            names, lib = of_windows("torch").libraries(_LIBRARIES, folder)
        libraries = tuple(path for name in names if os.path.exists(path := os.path.join(lib, name)))
        c10 = self.open_library(os.path.join(lib, names[0]))
        distribution, origin = self.installed_as(folder, environment)
        version = stated["__version__"]
        if distribution and numbers(distribution.version) == numbers(version):
            version = distribution.version  # What pins must match: "2.5.1", where torch says "2.5.1+cu124".
        return [
            ABI(
                name=self.name,
                version=version,
                series=minor_series(version),
                cxx11_abi=self.cxx11_abi(c10),
                accelerator=_accelerator(stated),
                machine=c10.machine,
                origin=origin,
                distribution="pytorch" if origin == "conda" else "torch",
                location=folder,
                libraries=libraries,
            )
        ]

    def flags(self, abi: ABI, stable_since: str | None = None) -> Flags:
        include = _beside_or_in_prefix(abi.location, "include", "c10")
        folders = [
            os.path.join(abi.location, "include"),
            include,
            os.path.join(include, "torch/csrc/api/include"),
        ]
        defines = [] if abi.cxx11_abi is None else [f"_GLIBCXX_USE_CXX11_ABI={int(abi.cxx11_abi)}"]
        if stable_since:
            major, minor = numbers(stable_since)[:2]
            defines.append(f"TORCH_TARGET_VERSION={major << 56 | minor << 48:#018x}")
        cmake = read_text(os.path.join(abi.location, "share/cmake/Torch/TorchConfig.cmake"))
        standard = re.search(r"CXX_STANDARD (\d+)", cmake)
        names = [os.path.basename(path)[3:-3] for path in abi.libraries]
        linked = [name for name in names if name.startswith(("c10", "torch_")) and name != "torch_python"]
        return Flags(
            include_dirs=list(dict.fromkeys(folders)),
            defines=defines,
            standard=f"c++{standard[1] if standard else 20 if numbers(abi.version) >= (2, 13) else 17}",
            link=[f"-L{os.path.dirname(abi.libraries[0])}", *(f"-l{name}" for name in linked)],
        )

    def least_standard(self, abi: ABI) -> str:
        """2.13 is itself built as C++20, and its headers take C++17."""
        header = os.path.join(_beside_or_in_prefix(abi.location, "include", "c10"), "ATen/ATen.h")
        stated = re.search(r"#error C\+\+(\d\d) or later", read_text(header))
        return f"c++{stated[1]}" if stated else super().least_standard(abi)

    def cmake_without_cuda(self, abi: ABI) -> dict[str, str]:
        if not abi.runtime.startswith("cuda"):
            return {}
        folder = _beside_or_in_prefix(abi.location, "share/cmake", "Caffe2")
        return {"Caffe2": _CAFFE2_WITHOUT_CUDA.format(folder=folder)}

    def load(self, abi: ABI, process: Process) -> None:
        """Follow `torch/__init__.py`: ROCm's wheels, the global dependencies, CUDA's wheels, `torch._C`."""
        if abi.machine == WINDOWS:
            of_windows("torch").load(abi, process)
            return
        wheels = _cuda_wheel_libraries(os.path.dirname(abi.location)) if abi.accelerator != "cpu" else {}
        on_success, on_failure = _preloads(abi.location) if wheels else ([], [])

        def preload(stems: list[str]) -> None:
            for stem in stems:
                if path := next((path for name, path in wheels.items() if name.startswith(stem)), None):
                    process.load(path)

        if abi.runtime.startswith("rocm"):
            for path in _rocm_preloads(abi.location):
                process.load(path, globally=True)
        process.offer(wheels)
        global_deps = os.path.join(os.path.dirname(abi.libraries[0]), "libtorch_global_deps.so")
        if os.path.exists(global_deps):
            # torch recovers from a wrong CUDA library on this path, if its own are opened early enough.
            if on_failure and process.library_path and not process.check(global_deps).loads:
                preload(on_failure)
            process.load(global_deps, globally=True)
        preload(on_success)
        modules = [name for name in list_folder(abi.location) if re.fullmatch(r"_C\..*so", name)]
        for path in [os.path.join(abi.location, name) for name in modules[:1]] or abi.libraries:
            process.load(path)
        process.withdraw_offers()

    def unstated_bounds(self, abi: ABI) -> dict[str, str]:
        """NumPy 2 came out after 2.2, and refuses what was compiled for NumPy 1."""
        return {"numpy": "<2"} if numbers(abi.version) < (2, 3) else {}

    def extras(self, abi: ABI) -> dict[str, str | None]:
        from .details import pybind11_tag

        bindings = [path for path in abi.libraries if "torch_python." in os.path.basename(path)]
        try:
            library = self.open_library(bindings[0]) if bindings else None
            return {"pybind11": pybind11_tag(library.data, *library.constants) if library else None}
        except ElfError:
            return {"pybind11": None}


def _assignments(path: str) -> dict[str, str]:
    """The string constants of `version.py`."""
    pairs = (line.partition("=") for line in read_text(path).splitlines())
    return {
        name.partition(":")[0].strip(): value.strip()[1:-1]
        for name, _, value in pairs
        if value.strip().startswith(("'", '"'))
    }


def _accelerator(stated: dict[str, str]) -> str:
    for key, runtime in (("cuda", "cuda"), ("hip", "rocm"), ("xpu", "xpu")):
        if stated.get(key):
            return runtime + (minor_series(stated[key]) if key != "xpu" else "")
    return "cpu"


def _beside_or_in_prefix(package: str, folder: str, witness: str) -> str:
    """conda-forge keeps the libraries and headers in the prefix, four levels above the package."""
    own = os.path.join(package, folder)
    shared = os.path.normpath(os.path.join(package, "../../../..", folder))
    in_prefix = not os.path.exists(os.path.join(own, witness)) and os.path.exists(
        os.path.join(shared, witness)
    )
    return shared if in_prefix else own


def _cuda_wheel_libraries(site: str) -> dict[str, str]:
    nvidia = os.path.join(site, "nvidia")
    folders = [os.path.join(nvidia, name, "lib") for name in list_folder(nvidia)] + [f"{site}/cusparselt/lib"]
    return {
        name: os.path.join(folder, name)
        for folder in folders
        for name in list_folder(folder)
        if ".so." in name
    }


def _rocm_preloads(package: str) -> list[str]:
    """A build for AMD's `rocm` wheels has `_rocm_init.py`, which names libraries such as `miopen`."""
    site = os.path.dirname(package)
    folders = [os.path.join(site, name, "lib") for name in list_folder(site) if name.startswith("_rocm_sdk_")]
    paths: dict[str, str] = {}
    for folder in folders:
        for name in list_folder(folder):
            paths.setdefault(name.lower().partition(".so")[0], os.path.join(folder, name))
    named = re.findall(r"""["']([\w-]+)["']""", read_text(os.path.join(package, "_rocm_init.py")))
    return [paths[f"lib{name}"] for name in named if f"lib{name}" in paths]


def _preloads(package: str) -> tuple[list[str], list[str]]:
    """The CUDA libraries that this release opens by path: always, and after a failure. The lists vary."""
    source = read_text(os.path.join(package, "__init__.py"))
    after_success = source.partition("/proc/self/maps")[2].partition("except ")[0]
    some, every = (
        list(dict.fromkeys(re.findall(r'"(lib[\w-]+\.so\.)\*', text))) for text in (after_success, source)
    )
    return every if re.search(r"_preload_cuda_deps\((\)|required)", after_success) else some, every


FRAMEWORK = Torch()
