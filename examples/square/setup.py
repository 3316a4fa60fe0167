import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

if torch.cuda.is_available() or os.environ.get("FORCE_CUDA") == "1":
    extension = CUDAExtension("square._C", ["csrc/square.cpp", "csrc/square_cuda.cu"])
else:
    extension = CppExtension("square._C", ["csrc/square.cpp"])

setup(packages=["square"], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
