/* The host engine, on MPI-3. It is built once for each MPI ABI. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* nanosleep, sched_getaffinity */
#endif
#include <limits.h>
#include <mpi.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "distcore_engine.h"

/* MPI counts are ints, so anything longer goes in several messages. */
#define MESSAGE_BYTES ((int64_t)1 << 30)

typedef struct group {
  /* Our own communicator, so that the program's use of MPI never meets ours. */
  MPI_Comm comm;
  int rank, size;
  int* counts;           /* 2 * size */
  MPI_Request* requests; /* 2 * size */
} group;

static group* everyone;
static int job_size;
static bool started_mpi;
/* Whether some machine has more ranks than processors. Every rank holds the same value. */
static int crowded;

static int checked(int code, const char* call) {
  if (code == MPI_SUCCESS) return 0;
  char text[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(code, text, &length);
  return dc_fail("%s failed: %s", call, text);
}

#define MPI(FUNCTION, ...) DC_TRY(checked(MPI_##FUNCTION(__VA_ARGS__), "MPI_" #FUNCTION))

/* MPI waits by spinning, which on a crowded machine costs each step a whole time slice. */
static int wait_for(MPI_Request* request) {
  int done = 0;
  while (crowded) {
    MPI(Test, request, &done, MPI_STATUS_IGNORE);
    if (done) return 0;
    sched_yield();
  }
  MPI(Wait, request, MPI_STATUS_IGNORE);
  return 0;
}

/* The blocking forms are the better tuned, so they are used wherever spinning is harmless. */
#define COLLECTIVE(GROUP, BLOCKING, NONBLOCKING, ...)              \
  do {                                                             \
    if (crowded) {                                                 \
      MPI(NONBLOCKING, __VA_ARGS__, GROUP->comm, GROUP->requests); \
      DC_TRY(wait_for(GROUP->requests));                           \
    } else {                                                       \
      MPI(BLOCKING, __VA_ARGS__, GROUP->comm);                     \
    }                                                              \
  } while (0)

static int next_message(int64_t left) { return left < MESSAGE_BYTES ? left : MESSAGE_BYTES; }

/* mpi4py, if it started MPI, ends it before our exit handler runs. */
static bool mpi_ended(void) {
  int ended;
  MPI_Finalized(&ended);
  return ended;
}

#define REQUIRE_MPI() \
  if (mpi_ended()) return dc_fail("MPI has already been finalized in this process")

static int start_mpi(void) {
  int running, threads;
  REQUIRE_MPI();
  MPI(Initialized, &running);
  if (running) {
    MPI(Query_thread, &threads);
  } else {
    MPI(Init_thread, NULL, NULL, MPI_THREAD_MULTIPLE, &threads);
    started_mpi = true;
  }
  /* TensorFlow's kernels and torch's backward pass call from threads of their own. */
  if (threads >= MPI_THREAD_SERIALIZED) return 0;
  return dc_fail("MPI must be started with MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE");
}

/* Whether the program's own threads may call MPI while a collective runs. */
DC_API int dc_mpi_threads_supported(void) {
  int threads = MPI_THREAD_SINGLE;
  if (!mpi_ended()) MPI_Query_thread(&threads);
  return threads == MPI_THREAD_MULTIPLE;
}

static int measure_crowding(MPI_Comm node, int local_size) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) memset(&allowed, 0xff, sizeof allowed);
  MPI(Allreduce, MPI_IN_PLACE, &allowed, sizeof allowed, MPI_BYTE, MPI_BOR, node);
  crowded = local_size > CPU_COUNT(&allowed);
  MPI(Allreduce, MPI_IN_PLACE, &crowded, 1, MPI_INT, MPI_MAX, everyone->comm);
  return 0;
}

static int adopt(MPI_Comm comm, void** made) {
  group* g = *made = calloc(1, sizeof *g);
  if (!g) return dc_fail("out of memory");
  g->comm = comm;
  MPI(Comm_set_errhandler, comm, MPI_ERRORS_RETURN);
  MPI(Comm_rank, comm, &g->rank);
  MPI(Comm_size, comm, &g->size);
  g->counts = calloc(2 * g->size, sizeof *g->counts);
  g->requests = calloc(2 * g->size, sizeof *g->requests);
  return g->counts && g->requests ? 0 : dc_fail("out of memory");
}

static int open_world(dc_world* world, void** made) {
  MPI_Comm comm, node;
  DC_TRY(start_mpi());
  MPI(Comm_dup, MPI_COMM_WORLD, &comm);
  DC_TRY(adopt(comm, made));
  everyone = *made;
  world->rank = everyone->rank;
  world->size = job_size = everyone->size;
  MPI(Comm_split_type, comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI(Comm_rank, node, &world->local_rank);
  MPI(Comm_size, node, &world->local_size);
  DC_TRY(measure_crowding(node, world->local_size));
  MPI(Comm_free, &node);
  return 0;
}

static int split(const int32_t* members, int32_t size, int32_t rank, void** made) {
  MPI_Comm comm;
  MPI(Comm_split, everyone->comm, rank < 0 ? MPI_UNDEFINED : 0, rank, &comm);
  return rank < 0 ? 0 : adopt(comm, made);
}

/* A blocking call matches only blocking calls, and only one group can be served by one: the whole job's. */
static int compare(int64_t (*pairs)[2], void* const* groups, int32_t count) {
  REQUIRE_MPI();
  for (int i = 0; i < count; i++) {
    group* g = groups[i];
    if (g != everyone) MPI(Iallreduce, MPI_IN_PLACE, pairs[i], 2, MPI_INT64_T, MPI_MAX, g->comm, g->requests);
  }
  for (int i = 0; i < count; i++) {
    group* g = groups[i];
    if (g == everyone)
      COLLECTIVE(g, Allreduce, Iallreduce, MPI_IN_PLACE, pairs[i], 2, MPI_INT64_T, MPI_MAX);
    else
      DC_TRY(wait_for(g->requests));
  }
  return 0;
}

/* MPI cannot be started twice, so it stays up until the process exits. */
static void close_group(void* closed, int together) {
  group* g = closed;
  if (!mpi_ended()) MPI_Comm_free(&g->comm);
  free(g->counts);
  free(g->requests);
  free(g);
}

static void leave(int status) {
  if (mpi_ended()) return;
  if (status != 0 && job_size > 1) {
    /* An abort makes the launcher drop output that it has not forwarded yet: our traceback. */
    fflush(NULL);
    nanosleep(&(struct timespec){.tv_nsec = 250 * 1000 * 1000}, NULL);
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  if (started_mpi) MPI_Finalize();
}

static int allreduce(const void* in, void* out, int64_t count, int dtype, int op, dc_place place) {
  MPI_Datatype type = dtype == DC_FLOAT32   ? MPI_FLOAT
                      : dtype == DC_FLOAT64 ? MPI_DOUBLE
                      : dtype == DC_INT32   ? MPI_INT32_T
                                            : MPI_INT64_T;
  MPI_Op how = op == DC_SUM ? MPI_SUM : op == DC_MIN ? MPI_MIN : op == DC_MAX ? MPI_MAX : MPI_PROD;
  REQUIRE_MPI();
  /* The core reduces a few megabytes at a time, so the count fits. */
  group* g = place.group;
  COLLECTIVE(g, Allreduce, Iallreduce, in == out ? MPI_IN_PLACE : in, out, (int)count, type, how);
  return 0;
}

static int broadcast(const void* in, void* out, int64_t bytes, int root, dc_place place) {
  group* g = place.group;
  if (g->rank == root && in != out && bytes) memcpy(out, in, bytes);
  for (int64_t done = 0; done < bytes; done += MESSAGE_BYTES)
    COLLECTIVE(g, Bcast, Ibcast, (char*)out + done, next_message(bytes - done), MPI_BYTE, root);
  return 0;
}

static int allgather(const void* in, void* out, dc_pieces pieces, dc_place place) {
  group* g = place.group;
  int rank = g->rank, size = g->size, *counts = g->counts;
  if (pieces.offsets[size - 1] + pieces.sizes[size - 1] > INT_MAX) {
    for (int root = 0; root < size; root++)
      DC_TRY(broadcast(in, (char*)out + pieces.offsets[root], pieces.sizes[root], root, place));
    return 0;
  }
  int* offsets = counts + size;
  for (int peer = 0; peer < size; peer++) {
    counts[peer] = pieces.sizes[peer];
    offsets[peer] = pieces.offsets[peer];
  }
  /* Every rank must say MPI_IN_PLACE if one does. */
  char* mine = (char*)out + offsets[rank];
  if (in != mine && counts[rank]) memcpy(mine, in, counts[rank]);
  COLLECTIVE(g, Allgatherv, Iallgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, counts, offsets, MPI_BYTE);
  return 0;
}

/* Point to point, since no rank knows whether another's offsets would fit MPI_Alltoallv's ints. */
static int alltoall(const void* in, dc_pieces sent, void* out, dc_pieces received, dc_place place) {
  group* g = place.group;
  int rank = g->rank, size = g->size;
  for (int64_t done = 0;; done += MESSAGE_BYTES) {
    int pending = 0;
    for (int step = 0; step < size; step++) {
      int from = (rank + size - step) % size, to = (rank + step) % size;
      if (received.sizes[from] > done)
        MPI(Irecv, (char*)out + received.offsets[from] + done, next_message(received.sizes[from] - done),
            MPI_BYTE, from, 0, g->comm, &g->requests[pending++]);
      if (sent.sizes[to] > done)
        MPI(Isend, (const char*)in + sent.offsets[to] + done, next_message(sent.sizes[to] - done), MPI_BYTE,
            to, 0, g->comm, &g->requests[pending++]);
    }
    if (pending == 0) return 0;
    for (int i = 0; i < pending; i++) DC_TRY(wait_for(&g->requests[i]));
  }
}

DC_API const dc_engine dc_engine_table = {
    .version = DC_ENGINE_VERSION,
    .open = open_world,
    .split = split,
    .compare = compare,
    .close = close_group,
    .allreduce = allreduce,
    .broadcast = broadcast,
    .allgather = allgather,
    .alltoall = alltoall,
    .leave = leave,
};
