/* The engine for CUDA tensors, on NCCL. Work is queued on the caller's stream and not waited for. */
#include <sched.h>
#include <stdlib.h>

#include "group.h"

/* The library has had it since 2.10, but older headers name it only for C++. */
#define NCCL_BFLOAT16 ((ncclDataType_t)9)

/* A communicator takes no other call while one is in progress. */
static int settled(group* g, ncclResult_t result, const char* call) {
  while (result == ncclInProgress) {
    sched_yield();
    result = state_of(g);
  }
  return checked(result, call);
}

#define NCCL(FUNCTION, ...) settled(g, nccl##FUNCTION(__VA_ARGS__), "nccl" #FUNCTION)
/* Between ncclGroupStart and ncclGroupEnd nothing has started, so there is nothing to wait for. */
#define GROUPED(FUNCTION, ...) checked(nccl##FUNCTION(__VA_ARGS__), "nccl" #FUNCTION)

/* A group of calls must be ended even when one of them has failed. */
static int end_calls(group* g, int status) {
  ncclResult_t result = ncclGroupEnd();
  return status ? status : settled(g, result, "ncclGroupEnd");
}

/* The core has refused what NCCL cannot reduce. */
static ncclDataType_t type_of(int dtype) {
  static const ncclDataType_t types[DC_DTYPE_COUNT] = {
      [DC_BOOL] = ncclUint8,      [DC_UINT8] = ncclUint8,     [DC_INT8] = ncclInt8,
      [DC_UINT32] = ncclUint32,   [DC_INT32] = ncclInt32,     [DC_UINT64] = ncclUint64,
      [DC_INT64] = ncclInt64,     [DC_FLOAT16] = ncclFloat16, [DC_BFLOAT16] = NCCL_BFLOAT16,
      [DC_FLOAT32] = ncclFloat32, [DC_FLOAT64] = ncclFloat64,
  };
  return types[dtype];
}

static ncclRedOp_t reduction_of(int dtype, int op) {
  static const ncclRedOp_t ops[DC_OP_COUNT] = {
      [DC_AVERAGE] = ncclAvg, [DC_SUM] = ncclSum,      [DC_MIN] = ncclMin,
      [DC_MAX] = ncclMax,     [DC_PRODUCT] = ncclProd,
  };
  /* Adding bools as bytes would give 2, which is no bool. */
  return dtype == DC_BOOL && op == DC_SUM ? ncclMax : ops[op];
}

static int connect_group(int32_t rank, int32_t size, const dc_engine* host, dc_place on_host, void** made) {
  /* The result travels with the id, so that no rank waits for a root that has failed. */
  struct {
    ncclResult_t result;
    ncclUniqueId id;
  } root = {ncclSuccess};
  if (rank == 0) root.result = ncclGetUniqueId(&root.id);
  DC_TRY(host->broadcast(&root, &root, sizeof root, 0, on_host));
  DC_TRY(checked(root.result, "ncclGetUniqueId"));

  group* g = *made = malloc(sizeof *g);
  if (!g) return dc_fail("out of memory");
  *g = (group){.rank = rank, .size = size};
  DC_TRY(NCCL(CommInitRank, &g->comm, size, root.id, rank));
  /* With NCCL_COMM_BLOCKING=0, that call may report success while it is still in progress. */
  DC_TRY(settled(g, state_of(g), "ncclCommInitRank"));
  return watch(g);
}

/* NCCL waits for the peers to finalize or abort too, and a rank that exits can do neither, since CUDA may
 * be gone by then. Unless all are here, the communicator stays, and stays watched, until the process ends. */
static void close_group(void* closed, int together) {
  group* g = closed;
  if (!together) return;
  /* The peers may be waiting in the same call, and have seen no fault. */
  if (NCCL(CommFinalize, g->comm) != 0) end_process();
  unwatch(g);
  ncclCommDestroy(g->comm);
  free(g);
}

static int allreduce(const void* in, void* out, int64_t count, int dtype, int op, dc_place place) {
  group* g = place.group;
  return NCCL(AllReduce, in, out, count, type_of(dtype), reduction_of(dtype, op), g->comm, place.stream);
}

static int broadcast(const void* in, void* out, int64_t bytes, int root, dc_place place) {
  group* g = place.group;
  return NCCL(Broadcast, in, out, bytes, ncclUint8, root, g->comm, place.stream);
}

static int is_even(dc_pieces pieces, int size) {
  for (int peer = 1; peer < size; peer++)
    if (pieces.sizes[peer] != pieces.sizes[0]) return 0;
  return 1;
}

static int allgather(const void* in, void* out, dc_pieces pieces, dc_place place) {
  group* g = place.group;
  if (is_even(pieces, g->size))
    return NCCL(AllGather, in, out, pieces.sizes[0], ncclUint8, g->comm, place.stream);
  int status = 0;
  DC_TRY(GROUPED(GroupStart));
  for (int root = 0; root < g->size && status == 0; root++) {
    char* piece = (char*)out + pieces.offsets[root];
    if (pieces.sizes[root])
      status = GROUPED(Broadcast, root == g->rank ? in : piece, piece, pieces.sizes[root], ncclUint8, root,
                       g->comm, place.stream);
  }
  return end_calls(g, status);
}

static int reducescatter(const void* in, dc_pieces pieces, void* out, int dtype, int op, dc_place place) {
  group* g = place.group;
  int64_t width = dc_dtype_size(dtype);
  ncclDataType_t type = type_of(dtype);
  ncclRedOp_t how = reduction_of(dtype, op);
  if (is_even(pieces, g->size))
    return NCCL(ReduceScatter, in, out, pieces.sizes[0] / width, type, how, g->comm, place.stream);
  int status = 0;
  DC_TRY(GROUPED(GroupStart));
  for (int root = 0; root < g->size && status == 0; root++)
    if (pieces.sizes[root])
      status = GROUPED(Reduce, (const char*)in + pieces.offsets[root], out, pieces.sizes[root] / width, type,
                       how, root, g->comm, place.stream);
  return end_calls(g, status);
}

static int alltoall(const void* in, dc_pieces sent, void* out, dc_pieces received, dc_place place) {
  group* g = place.group;
  int status = 0;
  DC_TRY(GROUPED(GroupStart));
  for (int peer = 0; peer < g->size && status == 0; peer++) {
    if (sent.sizes[peer])
      status = GROUPED(Send, (const char*)in + sent.offsets[peer], sent.sizes[peer], ncclUint8, peer, g->comm,
                       place.stream);
    if (received.sizes[peer] && status == 0)
      status = GROUPED(Recv, (char*)out + received.offsets[peer], received.sizes[peer], ncclUint8, peer,
                       g->comm, place.stream);
  }
  return end_calls(g, status);
}

DC_API const dc_engine dc_engine_table = {
    .version = DC_ENGINE_VERSION,
    .connect = connect_group,
    .close = close_group,
    .allreduce = allreduce,
    .broadcast = broadcast,
    .allgather = allgather,
    .alltoall = alltoall,
    .reducescatter = reducescatter,
};
