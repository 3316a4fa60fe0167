from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    packages=["softclip"],
    ext_modules=[CppExtension("softclip._C", ["csrc/softclip.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)
