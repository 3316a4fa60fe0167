#include <Python.h>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

static at::Tensor softclip(const at::Tensor& x, double limit) {
  TORCH_CHECK(limit > 0, "the limit must be positive");
  return x.div(limit).tanh().mul(limit);
}

TORCH_LIBRARY(softclip, library) { library.def("softclip", softclip); }

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
