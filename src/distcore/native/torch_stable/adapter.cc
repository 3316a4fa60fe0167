// The torch adapter on the stable ABI: one variant for torch 2.10 and every later release.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <tuple>

#include "distcore_torch.h"

namespace {

using torch::headeronly::IntHeaderOnlyArrayRef;
using torch::stable::Tensor;

std::tuple<Tensor, Tensor> collective(Tensor input, int64_t kind, int64_t argument, int64_t set,
                                      int64_t dtype, std::string name, int64_t stream,
                                      std::optional<Tensor> splits) {
  int64_t ranks = dc_set_size(set);
  Tensor output,
      received = torch::stable::empty(IntHeaderOnlyArrayRef(&ranks, 1), torch::headeronly::ScalarType::Long);
  dc_request request = request_for(input, kind, argument, set, dtype, name, stream);
  request.received = static_cast<int64_t*>(received.data_ptr());
  if (splits) {
    request.splits = static_cast<const int64_t*>(splits->data_ptr());
    request.split_count = splits->numel();
  }
  run_allocating(request, [&](size_t ndim, const int64_t* shape) {
    output = torch::stable::new_empty(input, IntHeaderOnlyArrayRef(shape, ndim));
    return output.data_ptr();
  });
  return {output, received};
}

void collective_(Tensor input, int64_t kind, int64_t argument, int64_t set, int64_t dtype, std::string name,
                 int64_t stream) {
  run(request_for(input, kind, argument, set, dtype, name, stream));
}

template <typename Library>
void implement(Library& library) {
  library.impl("collective", TORCH_BOX(&collective));
  library.impl("collective_", TORCH_BOX(&collective_));
}

}  // namespace

STABLE_TORCH_LIBRARY(distcore, library) {
  library.def(DC_TORCH_COLLECTIVE);
  library.def(DC_TORCH_COLLECTIVE_IN_PLACE);
}
STABLE_TORCH_LIBRARY_IMPL(distcore, CPU, library) { implement(library); }
STABLE_TORCH_LIBRARY_IMPL(distcore, CUDA, library) { implement(library); }
