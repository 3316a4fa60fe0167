/* A stand-in for NCCL on MPI and host memory, compiled against the real nccl.h.
 *
 * With no GPU, it shows that the engine makes the right calls on the right stream, and no more than that. */
#include <assert.h>
#include <mpi.h>
#include <nccl.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define STREAM ((cudaStream_t)0x5eed)

const char banner[] = "2.30.0+cuda13.0";
static int rank, size, grouped, pending;
static MPI_Request requests[64];

static MPI_Datatype type_of(ncclDataType_t type) {
  assert(type == ncclUint8 || type == ncclInt32 || type == ncclFloat32);
  return type == ncclUint8 ? MPI_UINT8_T : type == ncclInt32 ? MPI_INT32_T : MPI_FLOAT;
}

static MPI_Op op_of(ncclRedOp_t op) {
  return op == ncclProd ? MPI_PROD : op == ncclMax ? MPI_MAX : op == ncclMin ? MPI_MIN : MPI_SUM;
}

static ncclResult_t finish(void* out, size_t count, ncclRedOp_t op, cudaStream_t stream) {
  for (size_t i = 0; op == ncclAvg && i < count; i++) ((float*)out)[i] /= size;
  return stream == STREAM ? ncclSuccess : ncclInvalidArgument;
}

const char* ncclGetErrorString(ncclResult_t result) { return "invalid argument"; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return ncclSuccess; }
ncclResult_t ncclGroupStart(void) { return grouped++ ? ncclInvalidUsage : ncclSuccess; }

ncclResult_t ncclGroupEnd(void) {
  while (pending) MPI_Wait(&requests[--pending], MPI_STATUS_IGNORE);
  return --grouped ? ncclInvalidUsage : ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  memset(id, 42, sizeof *id);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int mine) {
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  return ranks == size && mine == rank && id.internal[sizeof id - 1] == 42 ? ncclSuccess
                                                                           : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  MPI_Allreduce(in == out ? MPI_IN_PLACE : in, out, count, type_of(type), op_of(op), WORLD);
  return finish(out, count, op, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  MPI_Reduce(in, out, count, type_of(type), op_of(op), root, WORLD);
  return finish(out, rank == root ? count : 0, op, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  MPI_Reduce_scatter_block(in, out, count, type_of(type), op_of(op), WORLD);
  return finish(out, count, op, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  assert(type == ncclUint8);
  if (rank == root) memmove(out, in, count);
  MPI_Bcast(out, count, MPI_BYTE, root, WORLD);
  return finish(out, 0, ncclSum, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  MPI_Allgather(in, count, type_of(type), out, count, type_of(type), WORLD);
  return finish(out, 0, ncclSum, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  assert(grouped);
  MPI_Isend(in, count, type_of(type), peer, 0, WORLD, &requests[pending++]);
  return finish(NULL, 0, ncclSum, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  assert(grouped);
  MPI_Irecv(out, count, type_of(type), peer, 0, WORLD, &requests[pending++]);
  return finish(NULL, 0, ncclSum, stream);
}
