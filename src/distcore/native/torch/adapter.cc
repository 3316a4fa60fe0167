// The torch adapter on libtorch's C++ API: one variant for each line of torch.
// These few headers compile in a quarter of the time that torch/extension.h takes.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <optional>
#include <tuple>

#include "distcore_torch.h"

namespace {

std::tuple<at::Tensor, at::Tensor> collective(const at::Tensor& input, int64_t kind, int64_t argument,
                                              int64_t set, int64_t dtype, std::string name, int64_t stream,
                                              const std::optional<at::Tensor>& splits) {
  at::Tensor output, received = at::empty({dc_set_size(set)}, at::kLong);
  dc_request request = request_for(input, kind, argument, set, dtype, name, stream);
  request.received = static_cast<int64_t*>(received.data_ptr());
  if (splits) {
    request.splits = static_cast<const int64_t*>(splits->data_ptr());
    request.split_count = splits->numel();
  }
  run_allocating(request, [&](size_t ndim, const int64_t* shape) {
    output = at::empty(at::IntArrayRef(shape, ndim), input.options());
    return output.data_ptr();
  });
  return {output, received};
}

void collective_(at::Tensor& input, int64_t kind, int64_t argument, int64_t set, int64_t dtype,
                 std::string name, int64_t stream) {
  run(request_for(input, kind, argument, set, dtype, name, stream));
}

void implement(torch::Library& library) {
  library.impl("collective", &collective);
  library.impl("collective_", &collective_);
}

}  // namespace

TORCH_LIBRARY(distcore, library) {
  library.def(DC_TORCH_COLLECTIVE);
  library.def(DC_TORCH_COLLECTIVE_IN_PLACE);
}
TORCH_LIBRARY_IMPL(distcore, CPU, library) { implement(library); }
TORCH_LIBRARY_IMPL(distcore, CUDA, library) { implement(library); }
