/* A stand-in for NCCL on host memory, compiled against the real nccl.h. It waits and fails as the manual
 * says:
 *
 * - A collective is queued on a stream, here a thread, and ends only when its peers have run theirs.
 * - After a network fault it never ends. Only ncclCommGetAsyncError shows that, and not on every rank.
 * - Finalizing, destroying and aborting a communicator each wait for all its ranks.
 * - With NCCL_COMM_BLOCKING=0 a call gives ncclInProgress, and no other may be made until that has passed.
 *
 * Ranks talk through a file in $HOST_NCCL_FOLDER. */
#include <assert.h>
#include <fcntl.h>
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STREAM ((cudaStream_t)0x5eed)
#define MOST_RANKS 4
#define MOST_CALLS 1024
#define WAIT_UNTIL(condition) \
  while (!(condition)) usleep(200)

const char banner[] = "2.30.0+cuda13.0";

typedef struct mailbox {
  atomic_int full;
  size_t size;
  char bytes[256];
} mailbox;

struct ncclComm {
  int rank, size, finalized;
  atomic_int aborted, error, polls_left;
  struct shared {
    atomic_int joined, finalizing, aborting;
    mailbox mail[MOST_RANKS][MOST_RANKS];
  }* shared;
};

typedef enum { ALLREDUCE, REDUCE, REDUCESCATTER, BROADCAST, ALLGATHER, SEND, RECEIVE } kind;

typedef struct call {
  kind kind;
  const char* in;
  char* out;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int peer;
  ncclComm_t comm;
} call;

static call calls[MOST_CALLS];
static atomic_int queued, finished, cable_cut, rejecting, alive;
static int grouped, held;

/* For the tests. The first stands for cudaStreamSynchronize. */
void host_nccl_synchronize(void) { WAIT_UNTIL(finished == queued); }
void host_nccl_cut_cable(void) { cable_cut = 1; }
void host_nccl_reject_calls(void) { rejecting = 1; }
int host_nccl_communicators(void) { return alive; }

static void post(ncclComm_t comm, int to, const char* bytes, size_t size) {
  mailbox* box = &comm->shared->mail[comm->rank][to];
  WAIT_UNTIL(!box->full || comm->aborted);
  assert(size <= sizeof box->bytes);
  memcpy(box->bytes, bytes, box->size = size);
  box->full = 1;
}

static void collect(ncclComm_t comm, int from, char* bytes, size_t size) {
  mailbox* box = &comm->shared->mail[from][comm->rank];
  WAIT_UNTIL(box->full || comm->aborted);
  assert(box->size == size || comm->aborted);
  memcpy(bytes, box->bytes, size);
  box->full = 0;
}

static double combined(double a, double b, ncclRedOp_t op) {
  if (op == ncclMax || op == ncclMin) return (a > b) == (op == ncclMax) ? a : b;
  return op == ncclProd ? a * b : a + b;
}

#define REDUCE_AS(TYPE)                                                                              \
  for (size_t i = 0; i < c->count; i++) {                                                            \
    double total = ((TYPE*)parts[0])[i];                                                             \
    for (int from = 1; from < size; from++) total = combined(total, ((TYPE*)parts[from])[i], c->op); \
    ((TYPE*)c->out)[i] = c->op == ncclAvg ? total / size : total;                                    \
  }

static void reduce(const call* c, size_t bytes) {
  _Alignas(8) char parts[MOST_RANKS][256];
  int size = c->comm->size;
  for (int from = 0; from < size; from++) collect(c->comm, from, parts[from], bytes);
  if (c->type == ncclUint8) REDUCE_AS(unsigned char)
  if (c->type == ncclInt32) REDUCE_AS(int)
  if (c->type == ncclFloat32) REDUCE_AS(float)
}

static void execute(const call* c) {
  ncclComm_t comm = c->comm;
  size_t bytes = c->count * (c->type == ncclUint8 ? 1 : 4);
  if (cable_cut) {
    comm->error = ncclRemoteError;
    WAIT_UNTIL(comm->aborted);
    return;
  }
  for (int to = 0; to < comm->size; to++) {
    if (c->kind == RECEIVE || (c->kind == BROADCAST && comm->rank != c->peer)) continue;
    if ((c->kind == SEND || c->kind == REDUCE) && to != c->peer) continue;
    post(comm, to, c->in + (c->kind == REDUCESCATTER ? to * bytes : 0), bytes);
  }
  if (c->kind == BROADCAST || c->kind == RECEIVE) collect(comm, c->peer, c->out, bytes);
  for (int from = 0; c->kind == ALLGATHER && from < comm->size; from++)
    collect(comm, from, c->out + from * bytes, bytes);
  if (c->kind == ALLREDUCE || c->kind == REDUCESCATTER || (c->kind == REDUCE && comm->rank == c->peer))
    reduce(c, bytes);
}

static void* run_stream(void* unused) {
  for (;; finished++) {
    WAIT_UNTIL(finished < queued);
    execute(&calls[finished]);
  }
}

static ncclResult_t started(ncclComm_t comm) {
  const char* blocking = getenv("NCCL_COMM_BLOCKING");
  if (!blocking || strcmp(blocking, "0") != 0) return ncclSuccess;
  comm->polls_left = 3;
  return ncclInProgress;
}

/* The calls of a group run at once, so none of its receives may hold up a send. */
static ncclResult_t release(void) {
  call* first = &calls[queued];
  for (int sorted = 0; sorted < held; sorted++)
    for (int i = held - 1; i > sorted; i--)
      if (first[i].kind == SEND && first[i - 1].kind == RECEIVE) {
        call send = first[i];
        first[i] = first[i - 1];
        first[i - 1] = send;
      }
  int count = held;
  held = 0;
  queued += count;
  return count ? started(first->comm) : ncclSuccess;
}

static ncclResult_t enqueue(call c, cudaStream_t stream) {
  assert(c.type == ncclUint8 || c.type == ncclInt32 || c.type == ncclFloat32);
  assert(queued + held < MOST_CALLS && !c.comm->finalized);
  if (rejecting) return ncclSystemError;
  if (stream != STREAM) return ncclInvalidArgument;
  if (c.comm->polls_left > 0 || (c.kind >= SEND && !grouped)) return ncclInvalidUsage;
  calls[queued + held++] = c;
  return grouped ? ncclSuccess : release();
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "network error" : result == ncclSystemError ? "system error" : "misuse";
}

const char* ncclGetLastError(ncclComm_t comm) { return cable_cut ? "the cable was cut" : "no socket"; }
ncclResult_t ncclGroupStart(void) { return grouped++ ? ncclInvalidUsage : ncclSuccess; }
ncclResult_t ncclGroupEnd(void) { return --grouped ? ncclInvalidUsage : release(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int drawn;
  snprintf(id->internal, sizeof id->internal, "%d-%d", getpid(), drawn++);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  static pthread_t stream;
  if (!stream) pthread_create(&stream, NULL, run_stream, NULL);
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("HOST_NCCL_FOLDER"), id.internal);
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (size > MOST_RANKS || ftruncate(file, sizeof(struct shared)) != 0) return ncclSystemError;
  ncclComm_t comm = *made = calloc(1, sizeof *comm);
  comm->rank = rank;
  comm->size = size;
  comm->shared = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  comm->shared->joined++;
  WAIT_UNTIL(comm->shared->joined == size);
  alive++;
  return started(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  assert(comm->shared && !comm->aborted);
  *state = comm->error;
  if (*state == ncclSuccess && comm->polls_left > 0 && --comm->polls_left > 0) *state = ncclInProgress;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  host_nccl_synchronize();
  comm->finalized = 1;
  if (!comm->aborted) comm->shared->finalizing++;
  WAIT_UNTIL(comm->shared->finalizing == comm->size || comm->aborted);
  return started(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->finalized) ncclCommFinalize(comm);
  comm->shared = NULL;
  alive--;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  fputs("host_nccl: aborting\n", stderr);
  comm->shared->aborting++;
  WAIT_UNTIL(comm->shared->aborting == comm->size);
  comm->aborted = 1;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return enqueue((call){ALLREDUCE, in, out, count, type, op, 0, comm}, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue((call){REDUCE, in, out, count, type, op, root, comm}, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return enqueue((call){REDUCESCATTER, in, out, count, type, op, 0, comm}, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return enqueue((call){BROADCAST, in, out, count, type, ncclSum, root, comm}, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return enqueue((call){ALLGATHER, in, out, count, type, ncclSum, 0, comm}, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enqueue((call){SEND, in, NULL, count, type, ncclSum, peer, comm}, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enqueue((call){RECEIVE, NULL, out, count, type, ncclSum, peer, comm}, stream);
}
