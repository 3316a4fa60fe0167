"""Somebody else's project, `ops`, under each build system, and as an sdist."""

import io
import os
import tarfile

from support.environments import real

# It runs make, and packs whatever library that leaves.
MAKE_BACKEND = """
import glob, os, subprocess, zipfile
import torch

def build_wheel(out, config_settings=None, metadata_directory=None):
    subprocess.run(["make", f"TORCH={torch.__path__[0]}"], check=True)
    tag, info = f"py3-none-linux_{os.uname().machine}", "ops-1.0.dist-info"
    with zipfile.ZipFile(f"{out}/ops-1.0-{tag}.whl", "w", strict_timestamps=False) as wheel:
        wheel.write("ops/__init__.py")
        for library in glob.glob("*.so"):
            wheel.write(library, f"ops/{library}")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: ops\\nVersion: 1.0\\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}")
        wheel.writestr(f"{info}/RECORD", "".join(f"{n},,\\n" for n in [*wheel.namelist(), f"{info}/RECORD"]))
    return os.path.basename(wheel.filename)
"""
WITH_KERNEL = """_C.so:
\tnvcc -arch=sm_$(subst .,,$(TORCH_CUDA_ARCH_LIST)) -Iother/include -Xcompiler -fPIC -c kernel.cu
\t$(CXX) -Iother/include -I$(CUDA_HOME)/include -I$(TORCH)/include -shared -fPIC ops.cc kernel.o \
-L$(TORCH)/lib -lc10 -ltorch_cpu -L$(CUDA_HOME)/lib64 -lcudart_static -o $@
"""
_BACKENDS = {
    "setuptools": "setuptools.build_meta",
    "cmake": "scikit_build_core.build",
    "meson": "mesonpy",
    "make": "backend",
}
_INIT = "import ctypes, glob, torch\nlibrary = ctypes.CDLL(*glob.glob(__path__[0] + '/_C*.so'))\n"


def files_of(system, own, name="ops"):
    """All its files, given its `own` sources and build script."""
    pyproject = f'[build-system]\nrequires = ["torch"]\nbuild-backend = "{_BACKENDS[system]}"\n'
    files = {"PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n", "ops/__init__.py": _INIT}
    if system == "make":
        pyproject += 'backend-path = ["."]\n'
        files["backend.py"] = MAKE_BACKEND
    return {**files, "pyproject.toml": f'{pyproject}\n[project]\nname = "{name}"\nversion = "1.0"\n', **own}


def write_sdist(folder, files, name="ops"):
    with tarfile.open(folder / f"{name}-1.0.tar.gz", "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-1.0/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))


def write_folder(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def with_build_tools(venv):
    """Give `venv` the backends. Returns the variables under which CMake, Meson and ninja are found."""
    tools = real("build-tools")
    venv.adopt(tools)
    return {"PATH": f"{tools.prefix}/bin{os.pathsep}{os.environ['PATH']}"}


def resolving(venv, links, *requests):
    """The arguments of a dry run."""
    return ["resolve", *(requests or ["ops"]), "--no-index", "--find-links", links, "--python", venv.python]
