#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

constexpr int kThreads = 256;

__global__ void square_in_place(float* x, int64_t size) {
  int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at < size) x[at] *= x[at];
}

static at::Tensor square(const at::Tensor& x) {
  TORCH_CHECK(x.scalar_type() == at::kFloat, "on a GPU it takes only float32");
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor result = x.clone(at::MemoryFormat::Contiguous);
  if (int64_t size = result.numel()) {
    auto blocks = static_cast<unsigned>((size + kThreads - 1) / kThreads);
    square_in_place<<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(result.data_ptr<float>(), size);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
  return result;
}

TORCH_LIBRARY_IMPL(square, CUDA, library) { library.impl("square", square); }
