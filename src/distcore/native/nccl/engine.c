/* The engine for CUDA tensors, on NCCL. Work is queued on the caller's stream and not waited for. */
#include <nccl.h>

#include "distcore_engine.h"

/* The library has had it since 2.10, but older headers name it only for C++. */
#define NCCL_BFLOAT16 ((ncclDataType_t)9)

static ncclComm_t comm;
static int rank, size;

static int checked(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return 0;
  return dc_fail("%s failed: %s (NCCL_DEBUG=WARN says more)", call, ncclGetErrorString(result));
}

#define NCCL(FUNCTION, ...) checked(nccl##FUNCTION(__VA_ARGS__), "nccl" #FUNCTION)

/* A group must be closed even when a call inside it has failed. */
static int end_group(int status) {
  ncclResult_t result = ncclGroupEnd();
  return status ? status : checked(result, "ncclGroupEnd");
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

static int open_world(dc_world* world, const dc_engine* host, dc_place place) {
  rank = world->rank;
  size = world->size;
  /* The result travels with the id, so that no rank waits for a root that has failed. */
  struct {
    ncclResult_t result;
    ncclUniqueId id;
  } root = {ncclSuccess};
  if (rank == 0) root.result = ncclGetUniqueId(&root.id);
  DC_TRY(host->broadcast(&root, &root, sizeof root, 0, (dc_place){DC_HOST, NULL}));
  DC_TRY(checked(root.result, "ncclGetUniqueId"));
  return NCCL(CommInitRank, &comm, size, root.id, rank);
}

static void close_world(void) { ncclCommDestroy(comm); }

static int allreduce(const void* in, void* out, int64_t count, int dtype, int op, dc_place place) {
  return NCCL(AllReduce, in, out, count, type_of(dtype), reduction_of(dtype, op), comm, place.stream);
}

static int broadcast(const void* in, void* out, int64_t bytes, int root, dc_place place) {
  return NCCL(Broadcast, in, out, bytes, ncclUint8, root, comm, place.stream);
}

static int is_even(dc_pieces pieces) {
  for (int peer = 1; peer < size; peer++)
    if (pieces.sizes[peer] != pieces.sizes[0]) return 0;
  return 1;
}

static int allgather(const void* in, void* out, dc_pieces pieces, dc_place place) {
  if (is_even(pieces)) return NCCL(AllGather, in, out, pieces.sizes[0], ncclUint8, comm, place.stream);
  int status = 0;
  DC_TRY(NCCL(GroupStart));
  for (int root = 0; root < size && status == 0; root++) {
    char* piece = (char*)out + pieces.offsets[root];
    if (pieces.sizes[root])
      status = broadcast(root == rank ? in : piece, piece, pieces.sizes[root], root, place);
  }
  return end_group(status);
}

static int reducescatter(const void* in, dc_pieces pieces, void* out, int dtype, int op, dc_place place) {
  int64_t width = dc_dtype_size(dtype);
  ncclDataType_t type = type_of(dtype);
  ncclRedOp_t how = reduction_of(dtype, op);
  if (is_even(pieces))
    return NCCL(ReduceScatter, in, out, pieces.sizes[0] / width, type, how, comm, place.stream);
  int status = 0;
  DC_TRY(NCCL(GroupStart));
  for (int root = 0; root < size && status == 0; root++)
    if (pieces.sizes[root])
      status = NCCL(Reduce, (const char*)in + pieces.offsets[root], out, pieces.sizes[root] / width, type,
                    how, root, comm, place.stream);
  return end_group(status);
}

static int alltoall(const void* in, dc_pieces sent, void* out, dc_pieces received, dc_place place) {
  int status = 0;
  DC_TRY(NCCL(GroupStart));
  for (int peer = 0; peer < size && status == 0; peer++) {
    if (sent.sizes[peer])
      status = NCCL(Send, (const char*)in + sent.offsets[peer], sent.sizes[peer], ncclUint8, peer, comm,
                    place.stream);
    if (received.sizes[peer] && status == 0)
      status = NCCL(Recv, (char*)out + received.offsets[peer], received.sizes[peer], ncclUint8, peer, comm,
                    place.stream);
  }
  return end_group(status);
}

DC_API const dc_engine dc_engine_table = {
    .version = DC_ENGINE_VERSION,
    .open = open_world,
    .close = close_world,
    .allreduce = allreduce,
    .broadcast = broadcast,
    .allgather = allgather,
    .alltoall = alltoall,
    .reducescatter = reducescatter,
};
