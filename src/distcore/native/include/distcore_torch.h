/* The operators that both torch adapters register, so that Python cannot tell them apart.
 *
 * Python passes dense tensors and their enum dc_dtype, and takes care of autograd. */
#ifndef DISTCORE_TORCH_H
#define DISTCORE_TORCH_H

#include <exception>
#include <stdexcept>
#include <string>

#include "distcore.h"

/* Gives the result, and the number of rows that came from each rank. */
#define DC_TORCH_COLLECTIVE                                                                     \
  "collective(Tensor input, int kind, int argument, int set, int dtype, str name, int stream, " \
  "Tensor? splits) -> (Tensor, Tensor)"
#define DC_TORCH_COLLECTIVE_IN_PLACE \
  "collective_(Tensor(a!) input, int kind, int argument, int set, int dtype, str name, int stream) -> ()"

namespace {

/* For at::Tensor and torch::stable::Tensor alike. */
template <typename Tensor>
dc_request request_for(const Tensor& input, int64_t kind, int64_t argument, int64_t set, int64_t dtype,
                       const std::string& name, int64_t stream) {
  dc_request request{};
  request.kind = static_cast<int32_t>(kind);
  request.argument = static_cast<int32_t>(argument);
  request.set = static_cast<int32_t>(set);
  request.name = name.c_str();
  request.data = input.data_ptr();
  request.dtype = static_cast<int32_t>(dtype);
  request.ndim = static_cast<int32_t>(input.dim());
  request.shape = input.sizes().data();
  request.device = input.is_cuda() ? input.get_device() : DC_HOST;
  request.stream = reinterpret_cast<void*>(stream);
  return request;
}

inline void run(const dc_request& request) {
  if (dc_run(&request) != 0) throw std::runtime_error(dc_last_error());
}

/* `allocate(ndim, shape)` may throw; the exception is carried around the C core. */
template <typename Allocate>
void run_allocating(dc_request request, Allocate allocate) {
  struct Context {
    Allocate& allocate;
    std::exception_ptr failure;
  } context{allocate, nullptr};
  request.context = &context;
  request.allocate = [](void* raw, int32_t ndim, const int64_t* shape, void** data) {
    auto* context = static_cast<Context*>(raw);
    try {
      *data = context->allocate(static_cast<size_t>(ndim), shape);
      return 0;
    } catch (...) {
      context->failure = std::current_exception();
      return 1;
    }
  };
  int status = dc_run(&request);
  if (context.failure) std::rethrow_exception(context.failure);
  if (status != 0) throw std::runtime_error(dc_last_error());
}

}  // namespace
#endif
