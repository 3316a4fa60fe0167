/* The C ABI of distcore's core: all that a framework adapter needs.
 *
 * Functions that return int give 0 on success; otherwise dc_last_error() says why.
 * The numbers in the enums are repeated in python/distcore/_core.py. */
#ifndef DISTCORE_H
#define DISTCORE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DC_API __attribute__((visibility("default")))

enum dc_dtype {
  DC_BOOL,
  DC_UINT8,
  DC_INT8,
  DC_UINT16,
  DC_INT16,
  DC_UINT32,
  DC_INT32,
  DC_UINT64,
  DC_INT64,
  DC_FLOAT16,
  DC_BFLOAT16,
  DC_FLOAT32,
  DC_FLOAT64,
  DC_COMPLEX64,
  DC_COMPLEX128,
  DC_DTYPE_COUNT
};

enum dc_op { DC_AVERAGE, DC_SUM, DC_MIN, DC_MAX, DC_PRODUCT, DC_OP_COUNT };

enum dc_kind {
  DC_ALLREDUCE,
  DC_ALLGATHER,
  DC_BROADCAST,
  DC_REDUCESCATTER,
  DC_ALLTOALL,
  DC_BARRIER,
  DC_KIND_COUNT
};

/* DC_BAD_ARGUMENT: this rank's own call was wrong, whatever the others did. */
enum dc_status { DC_OK, DC_FAILED, DC_BAD_ARGUMENT };

#define DC_HOST (-1)
#define DC_MAX_DIMS 64

/* Makes the dense result tensor, of the input's dtype and device, and stores its address in *data.
 * Returns 0 on success. It must not throw. */
typedef int (*dc_allocate)(void* context, int32_t ndim, const int64_t* shape, void** data);

/* One collective on one dense, row-major tensor. */
typedef struct dc_request {
  int32_t kind;     /* enum dc_kind */
  int32_t argument; /* the enum dc_op of a reduction, or the root of a broadcast, as a rank of the job */
  const char* name; /* optional; the ranks must agree on it */

  void* data; /* written to only when `allocate` is NULL */
  int32_t dtype;
  int32_t ndim;
  const int64_t* shape;
  int32_t device; /* DC_HOST, or the index of a CUDA device, which the caller has made current */
  int32_t set;    /* the id of the process set that takes part; 0 is the whole job */
  void* stream;   /* the cudaStream_t to queue the work on */

  dc_allocate allocate; /* NULL works in place: allreduce and broadcast only */
  void* context;

  const int64_t* splits; /* alltoall: rows for each rank */
  int64_t split_count;   /* 0 splits evenly */
  int64_t* received;     /* optional, dc_set_size() long; allgather, alltoall: rows from each rank */

  /* Why the adapter cannot serve this call, if it cannot. The request still goes to dc_run, so that
   * the other ranks get an error too instead of waiting for this one. */
  const char* refusal;
} dc_request;

/* Blocks until this rank's part is done; on a device, until it is queued.
 * In a set of one rank, a device's memory is not touched: the adapter copies the input to the result. */
DC_API int dc_run(const dc_request* request);

/* The last failure on this thread. */
DC_API const char* dc_last_error(void);
DC_API int dc_last_status(void);

/* Each is -1 outside dc_init() ... dc_shutdown(). */
DC_API int dc_rank(void);
DC_API int dc_size(void);
DC_API int dc_local_rank(void);
DC_API int dc_local_size(void);
/* It is 0 unless this rank is in that set. */
DC_API int dc_set_size(int32_t set);

/* How many collectives this process has finished. */
DC_API int64_t dc_completed(void);

#ifdef __cplusplus
}
#endif
#endif
