// The TensorFlow adapter's CPU operators: one runs any collective, whose gradient Python adds, and one reads
// this rank's place in the job.
#include <string>
#include <vector>

#include "distcore.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace {

namespace tf = tensorflow;
// tf::Status became absl::Status, and the alias is on its way out.
using Status = decltype(tf::errors::Unknown(""));

Status infer_shapes(tf::shape_inference::InferenceContext* context) {
  int32_t kind;
  TF_RETURN_IF_ERROR(context->GetAttr("kind", &kind));
  auto shape = context->input(0);
  if (kind != DC_ALLREDUCE && kind != DC_BROADCAST && context->RankKnown(shape)) {
    if (context->Rank(shape) == 0) {
      shape = context->Vector(context->UnknownDim());
    } else {
      TF_RETURN_IF_ERROR(context->ReplaceDim(shape, 0, context->UnknownDim(), &shape));
    }
  }
  context->set_output(0, shape);
  context->set_output(1, context->Vector(context->UnknownDim()));
  return Status();
}

// It blocks a thread of the executor. That cannot deadlock, since order.cc chains these operators so
// that only one is ready at a time.
class Collective : public tf::OpKernel {
 public:
  explicit Collective(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("kind", &kind_));
    OP_REQUIRES_OK(context, context->GetAttr("argument", &argument_));
    OP_REQUIRES_OK(context, context->GetAttr("process_set", &set_));
    OP_REQUIRES_OK(context, context->GetAttr("core_dtype", &dtype_));
  }

  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor &input = context->input(0), &splits = context->input(1);
    OP_REQUIRES(context, context->input(2).NumElements() == 1,
                tf::errors::InvalidArgument("label must be one string"));
    std::string label = context->input(2).flat<tf::tstring>()(0);
    std::vector<int64_t> shape(input.dims());
    for (int dim = 0; dim < input.dims(); dim++) shape[dim] = input.dim_size(dim);
    tf::Tensor* received;
    tf::TensorShape ranks({dc_set_size(set_)});
    OP_REQUIRES_OK(context, context->allocate_output(1, ranks, &received));
    received->flat<int64_t>().setZero();

    dc_request request{};
    request.kind = kind_;
    request.argument = argument_;
    request.set = set_;
    request.name = label.c_str();
    request.data = input.data();
    request.dtype = dtype_;
    request.ndim = input.dims();
    request.shape = shape.data();
    request.device = DC_HOST;
    request.allocate = allocate;
    request.context = context;
    request.splits = splits.flat<int64_t>().data();
    request.split_count = splits.NumElements();
    request.received = received->flat<int64_t>().data();
    OP_REQUIRES(context, dc_run(&request) == 0,
                tf::errors::FailedPrecondition("distcore: ", dc_last_error(), "\n"));
  }

 private:
  static int allocate(void* context, int32_t ndim, const int64_t* sizes, void** data) {
    tf::TensorShape shape;
    for (int dim = 0; dim < ndim; dim++) shape.AddDim(sizes[dim]);
    tf::Tensor* output;
    if (!static_cast<tf::OpKernelContext*>(context)->allocate_output(0, shape, &output).ok()) return 1;
    *data = output->data();
    return 0;
  }

  int32_t kind_, argument_, set_, dtype_;
};

class Place : public tf::OpKernel {
 public:
  explicit Place(tf::OpKernelConstruction* context) : OpKernel(context) {
    std::string what;
    OP_REQUIRES_OK(context, context->GetAttr("what", &what));
    if (what == "size") read_ = dc_size;
    if (what == "local_rank") read_ = dc_local_rank;
    if (what == "local_size") read_ = dc_local_size;
  }

  void Compute(tf::OpKernelContext* context) override {
    int value = read_();
    OP_REQUIRES(context, value >= 0,
                tf::errors::FailedPrecondition("distcore is not initialized; call init() first"));
    tf::Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, tf::TensorShape(), &output));
    output->scalar<int32_t>()() = value;
  }

 private:
  int (*read_)() = dc_rank;
};

}  // namespace

// Stateful, or the optimizer would fold, merge or drop it on some ranks. The label is an input because
// eager mode keeps a kernel for each set of attributes, for ever.
REGISTER_OP("DistcoreCollective")
    .Attr("T: type")
    .Attr("kind: int")
    .Attr("argument: int")
    .Attr("process_set: int")
    .Attr("core_dtype: int")
    .Attr("order: int = 0")
    .Input("tensor: T")
    .Input("splits: int64")
    .Input("label: string")
    .Output("output: T")
    .Output("received: int64")
    .SetIsStateful()
    .SetShapeFn(infer_shapes);

REGISTER_KERNEL_BUILDER(Name("DistcoreCollective").Device(tensorflow::DEVICE_CPU), Collective);

REGISTER_OP("DistcorePlace")
    .Attr("what: {'rank', 'size', 'local_rank', 'local_size'}")
    .Output("value: int32")
    .SetIsStateful()
    .SetShapeFn([](tf::shape_inference::InferenceContext* context) {
      context->set_output(0, context->Scalar());
      return Status();
    });

REGISTER_KERNEL_BUILDER(Name("DistcorePlace").Device(tensorflow::DEVICE_CPU), Place);
