"""The tiny project with a kernel, and the toolkit that compiles it."""

from support.gpus import toolkit
from support.releases import edit, variant_files

KERNEL = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }\n"
HAS_CUDA = """
extern "C" int toyext_has_cuda() {
#ifdef WITH_CUDA
  return 1;
#else
  return 0;
#endif
}
"""
CPU, CUDA = "torch0.13.cxx11abi1.cpu", "torch0.13.cxx11abi1.cuda13"


def with_kernel(project, settings):
    (project / "native/kernel.cu").write_text(KERNEL)
    with open(project / "native/adapter.cc", "a") as file:
        file.write(HAS_CUDA)
    edit(
        project / "pyproject.toml",
        '["native/adapter.cc"]',
        f'["native/adapter.cc", "native/*.cu"]\n{settings}',
    )
    return project


def cuda_home():
    return {"CUDA_HOME": toolkit(), "TORCH_CUDA_ARCH_LIST": "", "CUDAARCHS": ""}


def unpacked(wheel, suffix, folder):
    """The one file of the wheel's torch variant whose name ends so."""
    ((name, content),) = [each for each in variant_files(wheel, "torch").items() if each[0].endswith(suffix)]
    path = folder / name.replace("/", "-")
    path.write_bytes(content)
    return path
