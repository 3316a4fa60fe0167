/* Shared between the NCCL engine's own files. It needs NCCL 2.14 or later. */
#ifndef DISTCORE_NCCL_GROUP_H
#define DISTCORE_NCCL_GROUP_H

#include <nccl.h>

#include "distcore_engine.h"

#pragma GCC visibility push(hidden)

typedef struct group {
  ncclComm_t comm;
  int rank, size;
  struct group* next; /* among those that are watched */
} group;

/* ncclInProgress, which NCCL_COMM_BLOCKING=0 brings about, is no failure. */
static inline int checked(ncclResult_t result, const char* call) {
  if (result == ncclSuccess || result == ncclInProgress) return 0;
  return dc_fail("%s failed: %s: %s (NCCL_DEBUG=WARN says more)", call, ncclGetErrorString(result),
                 ncclGetLastError(NULL));
}

static inline ncclResult_t state_of(const group* g) {
  ncclResult_t state, result = ncclCommGetAsyncError(g->comm, &state);
  return result == ncclSuccess ? state : result;
}

/* watchdog.c. A fault in a watched group ends the process. */
int watch(group* g);
void unwatch(group* g);
/* Prints dc_last_error(), aborts every communicator, and exits with status 1. */
void end_process(void);

#pragma GCC visibility pop
#endif
