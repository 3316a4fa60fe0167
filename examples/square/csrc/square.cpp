#include <Python.h>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

static at::Tensor square(const at::Tensor& x) { return x.mul(x); }

TORCH_LIBRARY(square, library) { library.def("square(Tensor x) -> Tensor"); }

TORCH_LIBRARY_IMPL(square, CPU, library) { library.impl("square", square); }

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
