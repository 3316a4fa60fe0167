"""An ordinary setuptools project that extends the tiny framework."""

MODULE = """#include <Python.h>
#include <c10/toy.h>
PyMODINIT_FUNC PyInit_NAME() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME", nullptr, -1, nullptr};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", at::scale(50) + TOY_MINOR);
  return module;
}
"""
SETUP = """import os, torch
from setuptools import Extension, setup

VERSION = "2.0"
root = os.path.dirname(torch.__file__)
linking = dict(include_dirs=[root + "/include"], library_dirs=[root + "/lib"], libraries=["torch_cpu"])
setup(
    name="scaler",
    version=VERSION + "+torch" + torch.__version__,
    packages=["scaler"],
    ext_modules=[Extension("scaler._C", ["_C.cpp"], **linking), Extension("loose", ["loose.cpp"], **linking)],
    install_requires=["torch==" + torch.__version__],
    entry_points={"console_scripts": ["scaler = scaler:main"]},
)
"""
PACKAGE = """import glob, os, torch
from . import _C

libraries = glob.glob(os.path.dirname(__file__) + "/*.so")

def main():
    print(_C.answer)
"""


def write(folder, **files):
    """`scaler`, with whichever build files are given, by their names with `_` for the dot."""
    (folder / "scaler").mkdir(parents=True)
    (folder / "scaler/__init__.py").write_text(PACKAGE)
    for name in ("_C", "loose"):
        (folder / f"{name}.cpp").write_text(MODULE.replace("NAME", name))
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    return folder
