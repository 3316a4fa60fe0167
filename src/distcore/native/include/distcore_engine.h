/* What an engine gives the core: a table of functions that move data between ranks.
 *
 * The core links no engine. Each is a library of its own that exports `dc_engine_table`, so one
 * process can use MPI and NCCL together, and a process with no launcher needs neither.
 * python/distcore/_gloo.py repeats the table's layout. */
#ifndef DISTCORE_ENGINE_H
#define DISTCORE_ENGINE_H

#include "distcore.h"

#define DC_ENGINE_VERSION 2

typedef struct dc_world {
  int rank, size, local_rank, local_size;
} dc_world;

/* Among whom a collective runs, and where its buffers live. */
typedef struct dc_place {
  void* group; /* the engine's own state for one process set, such as a communicator */
  int32_t device;
  void* stream;
} dc_place;

/* A buffer cut into one piece for each rank, in bytes. */
typedef struct dc_pieces {
  int64_t* offsets;
  int64_t* sizes;
} dc_pieces;

typedef struct dc_engine dc_engine;
struct dc_engine {
  int version;

  /* `together` says that every rank of the group is closing it now, so that it may wait for them. */
  void (*close)(void* group, int together);

  /* `in` may equal `out`. A host engine gets only what every MPI reduces correctly: sums and
   * products of float32 and float64, and all but averages of int32 and int64. */
  int (*allreduce)(const void* in, void* out, int64_t count, int dtype, int op, dc_place place);
  /* Only the root reads `in`, which may equal `out`. */
  int (*broadcast)(const void* in, void* out, int64_t bytes, int root, dc_place place);
  /* `in` may be this rank's piece of `out`. */
  int (*allgather)(const void* in, void* out, dc_pieces pieces, dc_place place);
  int (*alltoall)(const void* in, dc_pieces sent, void* out, dc_pieces received, dc_place place);

  /* Host engines only. `open` joins the job, and gives the group of all its ranks. */
  int (*open)(dc_world* world, void** group);
  /* Every rank of the job calls it. `rank` is its place among `members`, or -1, which gets no group. */
  int (*split)(const int32_t* members, int32_t size, int32_t rank, void** group);
  /* Replaces each number of `pairs[i]` by its maximum over `groups[i]`. No group waits for another. */
  int (*compare)(int64_t (*pairs)[2], void* const* groups, int32_t count);
  /* Optional: called as the process exits. A non-zero status ends every rank. */
  void (*leave)(int status);

  /* Device engines only. `connect` makes a group of the ranks that `host` reaches at `on_host`. */
  int (*connect)(int32_t rank, int32_t size, const dc_engine* host, dc_place on_host, void** group);
  /* On the host, the core builds this from alltoall. */
  int (*reducescatter)(const void* in, dc_pieces pieces, void* out, int dtype, int op, dc_place place);
};

/* Joins the job. A NULL `host` makes a job of this process alone. With `check`, the ranks compare
 * each request before they run it. */
DC_API int dc_init(const dc_engine* host, int check);
/* Offers an engine for CUDA tensors; it is opened by the first collective on one. */
DC_API int dc_attach(const dc_engine* device);
DC_API int dc_shutdown(void);
/* Every rank of the job calls these, with the same arguments. `members` are in ascending order. */
DC_API int dc_add_set(int32_t id, const int32_t* members, int32_t size);
DC_API int dc_remove_set(int32_t id);

/* Sets dc_last_error() and returns DC_FAILED. */
DC_API int dc_fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
DC_API int64_t dc_dtype_size(int dtype);
DC_API const char* dc_dtype_name(int dtype);

#define DC_TRY(call)                   \
  do {                                 \
    int dc_status_ = (call);           \
    if (dc_status_) return dc_status_; \
  } while (0)

#endif
