"""What a library's name says of who supplies it."""

from __future__ import annotations

import re

RUNTIME_VERSIONS = ("GLIBC_", "GLIBCXX_", "CXXABI_", "GCC_", "GOMP_", "OMP_", "GFORTRAN_")
"""How the symbol versions of the C and C++ runtimes begin."""

_OF_WINDOWS = (".dll", ".pyd", ".DLL")
_CUDA = (
    r"lib(cudart|cublas(Lt)?|cudnn\w*|cufftw?|cufile|cupti|curand|cusolver(Mg)?|cusparse(Lt)?|cutensor|nvrtc"
    r"(-builtins)?|nvJitLink|nvToolsExt|nvjpeg|nvshmem_host|npp[a-z]+)\.so"
)
_ROCM = r"lib(amdhip64|hip[a-z]+|roc[a-z]+|MIOpen|rccl)\.so"
_DRIVER = r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvcuda|nvml)\.so"
DRIVER_SYMBOLS = r"cu[A-Z]|cuvid[A-Z]|nvml[A-Z]"

# What every manylinux system has.
_PLATFORM = r"ld-linux|lib(c|dl|m|mvec|pthread|rt|util|atomic|gcc_s|stdc\+\+|z)\.so"
_OTHER_RUNTIMES = r"lib(c\+\+(abi)?|gomp|gfortran|crypt|c\.musl-\w+)\.so"
MICROSOFTS = r"(msvcp|vcruntime|vcomp|concrt|vcamp|vccorlib)140(_\w+)?\.dll"
"""The Visual C++ redistributable."""
_USUAL = (
    r"lib(E?GL|X\w+|SM|ICE|xcb|glib|gthread|ssl|crypto|ffi|tinfo|nsl|numa|ibverbs|aio|bz2|lzma|sqlite3)\b"
)


def is_library_name(path: str) -> bool:
    return path.endswith(_OF_WINDOWS) or (".so" in path and bool(re.search(r"\.so(\.\d[\w.]*)?$", path)))


def soname_of(name: str) -> str:
    """Return what a DLL is called on Linux, such as `libcublas.so.12` for `cublas64_12.dll`."""
    if not name.endswith(".dll") or not (match := re.fullmatch(r"(?:lib)?(.+?)(?:64_(\d+)\w*)?\.dll", name)):
        return name
    stem, version = (
        re.sub(r"^python3(\d+)", r"python3.\1", match[1]),
        re.sub(r"^(1[1-9])\d$", r"\1", match[2] or ""),
    )
    return f"lib{stem}.so.{version}".rstrip(".")


def is_vendored(path: str) -> bool:
    """Whether auditwheel copied it in. Such a library matters only through what needs it."""
    return ".libs/" in path


def accelerator_of(name: str) -> str | None:
    """`cuda` or `rocm`, for a library of one of those toolkits."""
    if re.match(_CUDA, soname_of(name), re.IGNORECASE):
        return "cuda"
    if re.match(_ROCM, name):
        return "rocm"
    return None


def is_driver(name: str) -> bool:
    return bool(re.match(_DRIVER, soname_of(name)))


def is_of_platform(name: str) -> bool:
    return bool(re.match(_PLATFORM, name))


def is_runtime(name: str) -> bool:
    """Whether it is a part of the C, C++ or Fortran runtime, or else on every Linux."""
    return bool(re.match(f"{_PLATFORM}|{_OTHER_RUNTIMES}|{MICROSOFTS}", name))


def is_system_library(name: str) -> bool:
    """Whether the system's package manager usually supplies it, and no Python package."""
    return is_runtime(name) or bool(re.match(_USUAL, name))
