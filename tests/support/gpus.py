"""Kernels that nvcc compiles, cuobjdump as the oracle, and an NVML for machines with no GPU."""

import re
from pathlib import Path

from filelock import FileLock

from support.environments import real, run
from support.toy import compile_library

_NVML = r"""
#include <cstdio>
static const int capabilities[] = {%s};
extern "C" {
int nvmlInit_v2() { return %d; }
int nvmlShutdown() { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { snprintf(text, size, "%s"); return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = sizeof capabilities / sizeof(int); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned at, const int** device) { *device = capabilities + at; return 0; }
int nvmlDeviceGetCudaComputeCapability(const int* device, int* major, int* minor) {
  *major = *device / 10; *minor = *device %% 10; return 0;
}
int nvmlDeviceGetUUID(const int* device, char* text, unsigned size) {
  snprintf(text, size, "GPU-%%d-0000", *device); return 0;
}
}
"""
# In place of CUDA's runtime, which no test can run.
_RUNTIME = ("RegisterFatBinary", "RegisterFatBinaryEnd", "UnregisterFatBinary", "RegisterFunction")
_RUNTIME += ("InitModule", "PopCallConfiguration", "GetKernel", "LaunchKernel")


def toolkit():
    return real("cuda-13").site / "nvidia/cu13"


class Nvcc:
    """Compiles each set of architectures once."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def object(self, codes, *options):
        """One source's object file. `codes` is such as `sm_80 compute_80`."""
        name = re.sub(r"\W", "_", " ".join((codes, *options)))
        path = self.folder / f"{name}.o"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                source = self.folder / f"{name}.cu"
                source.write_text(f"__global__ void {name}(float* x) {{ x[threadIdx.x] *= 2; }}\n")
                targets = [f"-gencode=arch=compute_{c.partition('_')[2]},code={c}" for c in codes.split()]
                run(toolkit() / "bin/nvcc", "-c", "-Xcompiler=-fPIC", *targets, *options, source, "-o", path)
        return path

    def arguments(self, *sources):
        """What to link into a library, so that it loads and has a fat binary for each of `sources`."""
        runtime = self.folder / "runtime.cc"
        with FileLock(f"{runtime}.lock"):
            if not runtime.exists():
                functions = (f'extern "C" void* __cuda{name}() {{ return 0; }}\n' for name in _RUNTIME)
                runtime.write_text("".join(functions))
        return [runtime, *(each if isinstance(each, Path) else self.object(each) for each in sources)]

    def library(self, path, *sources, options=()):
        return compile_library(path, "", *self.arguments(*sources), *options)


def cuobjdump(path):
    """The architectures in a file. `--list-elf` leaves out the suffix `f`."""
    program = real("cuobjdump").site / "nvidia/cu13/bin/cuobjdump"
    listing = run(program, "--list-elf", "--list-ptx", path).stdout
    found = re.findall(r"sm_(\d+[af]?)\.(cubin|ptx)", listing)
    return sorted({f"{'sm' if kind == 'cubin' else 'compute'}_{name}" for name, kind in found})


def nvml(folder, capabilities, driver, status=0):
    """The variables under which a program finds these GPUs."""
    source = _NVML % (", ".join(map(str, capabilities)), status, driver)
    compile_library(Path(folder, "libnvidia-ml.so.1"), source)
    return {"LD_LIBRARY_PATH": str(folder)}
