/* The engine of a job of one process, where every collective is a copy. */
#include <string.h>

#include "core.h"

static int copy(const void* in, void* out, int64_t bytes) {
  if (bytes && in != out) memcpy(out, in, bytes);
  return 0;
}

static int open_world(dc_world* world, void** group) {
  *world = (dc_world){.rank = 0, .size = 1, .local_rank = 0, .local_size = 1};
  return 0;
}

static void close_group(void* group, int together) {}

static int compare(int64_t (*pairs)[2], void* const* groups, int32_t count) { return 0; }

static int allreduce(const void* in, void* out, int64_t count, int dtype, int op, dc_place place) {
  return copy(in, out, count * dc_dtype_size(dtype));
}

static int broadcast(const void* in, void* out, int64_t bytes, int root, dc_place place) {
  return copy(in, out, bytes);
}

static int allgather(const void* in, void* out, dc_pieces pieces, dc_place place) {
  return copy(in, out, pieces.sizes[0]);
}

static int alltoall(const void* in, dc_pieces sent, void* out, dc_pieces received, dc_place place) {
  if (sent.sizes[0] == 0) return 0;
  return copy((const char*)in + sent.offsets[0], (char*)out + received.offsets[0], sent.sizes[0]);
}

/* It needs no `split`: the only set of its ranks is the whole job. */
const dc_engine local_engine = {
    .version = DC_ENGINE_VERSION,
    .open = open_world,
    .close = close_group,
    .compare = compare,
    .allreduce = allreduce,
    .broadcast = broadcast,
    .allgather = allgather,
    .alltoall = alltoall,
};
