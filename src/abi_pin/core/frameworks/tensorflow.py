"""TensorFlow."""

from __future__ import annotations

import os
import re

from ..elf import mangling
from ..environment import Environment
from ..files import list_folder, read_text
from ..link import Process
from .abi import ABI, minor_series, numbers
from .framework import Flags, PythonFramework


class TensorFlow(PythonFramework):
    name = "tensorflow"
    module = "tensorflow"
    distributions = (
        "tensorflow",
        "tensorflow-cpu",
        "tensorflow-gpu",
        "tensorflow-cpu-aws",
        "tensorflow-aarch64",
        "tensorflow-rocm",
        "intel-tensorflow",
        "intel-tensorflow-avx512",
        "tf-nightly",
        "tf-nightly-cpu",
        "tf-nightly-gpu",
    )
    conda_packages = (
        "tensorflow",
        "tensorflow-base",
        "tensorflow-cpu",
        "tensorflow-gpu",
        "libtensorflow_framework",
        "libtensorflow_cc",
        "libtensorflow",
    )
    library_prefixes = ("libtensorflow_framework.so", "libtensorflow_cc.so", "_pywrap_tensorflow_internal.so")
    unbundled = (("libabseil", "libabsl_"),)
    header_folders = ("tensorflow", "tsl", "stream_executor", "xla")
    namespaces = ("tensorflow", "tsl", "stream_executor", "xla")
    symbol_prefixes = ("TF_", "TFE_")
    label_prefixes = ("tensorflow", "tf")

    def unstated_bounds(self, abi: ABI) -> dict[str, str]:
        """2.18 is the first that was compiled for NumPy 2."""
        return {"numpy": "<2"} if numbers(abi.version) < (2, 18) else {}

    def probe(self, environment: Environment) -> list[ABI]:
        folder = environment.find_package("tensorflow")
        if folder is None:
            return []
        if os.path.isdir(f"{folder}_core"):  # 1.15 to 2.1 keep everything there.
            folder = f"{folder}_core"
        distribution, origin = self.installed_as(folder, environment)
        libraries = _libraries(folder, environment)
        if not libraries or (distribution is None and origin != "conda"):
            return []
        conda = next(
            (environment.conda_packages[n] for n in self.conda_packages if n in environment.conda_packages),
            None,
        )
        version = distribution.version if distribution else conda[0] if conda else "0"
        framework = self.open_library(libraries[0])
        return [
            ABI(
                name=self.name,
                version=version,
                series=minor_series(version),
                cxx11_abi=self.cxx11_abi(framework),
                accelerator=_accelerator(folder),
                machine=framework.machine,
                origin=origin,
                distribution=distribution.name if distribution and origin == "pip" else self.name,
                location=folder,
                libraries=libraries,
            )
        ]

    def flags(self, abi: ABI, stable_since: str | None = None) -> Flags:
        lib, name = os.path.split(abi.libraries[0])
        defines = [] if abi.cxx11_abi is None else [f"_GLIBCXX_USE_CXX11_ABI={int(abi.cxx11_abi)}"]
        folders = [os.path.join(abi.location, "include")]
        if abi.origin == "conda" and not os.path.isdir(os.path.join(folders[0], "absl")):
            # conda-forge builds with the prefix's abseil and protobuf, and bundles neither.
            folders.append(os.path.normpath(os.path.join(abi.location, "../../../../include")))
        return Flags(
            include_dirs=folders,
            defines=[*defines, "EIGEN_MAX_ALIGN_BYTES=64"],
            standard="c++17" if numbers(abi.version) >= (2, 10) else "c++14",
            link=[f"-L{lib}", f"-l:{name}"],
        )

    def load(self, abi: ABI, process: Process) -> None:
        """Follow `pywrap_tensorflow.py`, which makes the runtime global in the builds that have this file."""
        globally = os.path.exists(os.path.join(abi.location, "python", "pywrap_dlopen_global_flags.py"))
        runtime = os.path.join(abi.location, "python", "_pywrap_tensorflow_internal.so")
        if os.path.exists(runtime):
            process.load(runtime, globally=globally)
        for path in abi.libraries:
            if not process.named(os.path.basename(path)):  # conda has two copies of one of them.
                process.load(path)

    def extras(self, abi: ABI) -> dict[str, str | None]:
        names = (
            name for path in abi.libraries[:1] for name in self.open_library(path).names_containing("N4absl")
        )
        return {"abseil": next(filter(None, map(mangling.abseil_namespace, names)), None)}


def _libraries(folder: str, environment: Environment) -> tuple[str, ...]:
    found = []
    for stem in ("libtensorflow_framework", "libtensorflow_cc"):
        places = (
            os.path.join(lib, name)
            for lib in (folder, os.path.join(environment.prefix, "lib"))
            for name in reversed(list_folder(lib))
            if re.fullmatch(rf"{stem}\.so(\.\d+)?", name)
        )
        if path := next(places, None):
            found.append(path)
    runtime = os.path.join(folder, "python", "_pywrap_tensorflow_internal.so")
    return (*found, runtime) if found and os.path.exists(runtime) else tuple(found)


def _accelerator(folder: str) -> str:
    info = read_text(os.path.join(folder, "python", "platform", "build_info.py"))
    if re.search(r"is_rocm_build\W+True", info):
        return "rocm"
    if not re.search(r"is_cuda_build\W+True", info):
        return "cpu"
    version = re.search(r"cuda_version\w*\W+(\d[\d.]*)", info)
    if version is None:  # From 2.22 on, only the headers say.
        header = read_text(os.path.join(folder, "include/third_party/gpus/cuda/cuda_config.h"))
        version = re.search(r'TF_CUDA_VERSION "(\d[\d.]*)', header)
    return f"cuda{minor_series(version[1]) if version else ''}"


FRAMEWORK = TensorFlow()
