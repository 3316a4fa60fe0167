/* The MXNet adapter, on the C API alone: a C++ one links across releases and then crashes.
 *
 * It waits for MXNet's engine instead of pushing work to it, which keeps collectives in program order. */
#include <mxnet/c_api.h>
#include <stddef.h>

#include "distcore.h"

static int writable_data(NDArrayHandle array, void** data) {
  /* Twice: getting the data may itself queue a conversion out of oneDNN's layout. */
  return MXNDArrayWaitToWrite(array) || MXNDArrayGetData(array, data) || MXNDArrayWaitToWrite(array);
}

static int readable_data(NDArrayHandle array, void** data) {
  return MXNDArrayWaitToRead(array) || MXNDArrayGetData(array, data);
}

static int allocate_array(void* context, int32_t ndim, const int64_t* shape, void** data) {
  const dc_request* original = context;
  NDArrayHandle array;
  return original->allocate(original->context, ndim, shape, &array) || writable_data(array, data);
}

/* As dc_run, but `data`, and what `allocate` gives, are NDArray handles instead of addresses. */
DC_API int dc_mxnet_run(dc_request* original) {
  dc_request request = *original;
  if (original->allocate) {
    request.allocate = allocate_array;
    request.context = original;
  }
  /* This is where a failure in an operator that was to produce the array comes to light. */
  if ((original->allocate ? readable_data : writable_data)(original->data, &request.data))
    request.refusal = MXGetLastError();
  return dc_run(&request);
}
