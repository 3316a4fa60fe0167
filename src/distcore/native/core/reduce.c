/* Reductions of host memory.
 *
 * MPI reduces what it gets right everywhere. It has no 16-bit floats, leaves NaN undefined in min
 * and max, and would overflow the sum behind an integer average; for those, each rank collects one
 * piece from all the others and folds it itself, which moves no more data than a ring does. */
#include <stdlib.h>

#include "core.h"

/* Bounds the temporary memory, ours and MPI's, and lets an average divide while still in cache. */
#define STEP_BYTES ((int64_t)4 << 20)
#define LEAST_PIECE_BYTES ((int64_t)64 << 10)

static bool engine_reduces(int dtype, int op) {
  if (dtype == DC_FLOAT32 || dtype == DC_FLOAT64) return op != DC_MIN && op != DC_MAX;
  return (dtype == DC_INT32 || dtype == DC_INT64) && op != DC_AVERAGE;
}

static int64_t clamp(int64_t value, int64_t most) { return value < 0 ? 0 : smaller(value, most); }

/* No piece may be longer than the first. `out` may be this rank's piece of `in`. */
int host_reducescatter(job* job, const void* in, dc_pieces pieces, void* out, int dtype, int op) {
  int size = job->world.size;
  int64_t step = STEP_BYTES / size / 8 * 8;
  step = smaller(step < LEAST_PIECE_BYTES ? LEAST_PIECE_BYTES : step, pieces.sizes[0]);
  char* parts = malloc(step * size);
  if (!parts) return dc_fail("out of memory in a reduction");

  dc_pieces sent = job->pieces[2], received = job->pieces[3];
  int status = 0;
  for (int64_t done = 0; done < pieces.sizes[0] && status == 0; done += step) {
    for (int rank = 0; rank < size; rank++) {
      sent.offsets[rank] = pieces.offsets[rank] + done;
      sent.sizes[rank] = clamp(pieces.sizes[rank] - done, step);
    }
    int64_t mine = sent.sizes[job->world.rank];
    lay_out(received, NULL, mine, size);
    status = job->host->alltoall(in, sent, parts, received, ON_HOST);
    if (status == 0 && mine) fold(parts, size, mine / dc_dtype_size(dtype), dtype, op, (char*)out + done);
  }
  free(parts);
  return status;
}

static int allreduce_by_pieces(job* job, const void* in, void* out, int64_t count, int dtype, int op) {
  int size = job->world.size;
  dc_pieces pieces = job->pieces[0];
  for (int rank = 0; rank < size; rank++) job->rows[rank] = share(count, rank, size);
  lay_out(pieces, job->rows, dc_dtype_size(dtype), size);
  char* mine = (char*)out + pieces.offsets[job->world.rank];
  DC_TRY(host_reducescatter(job, in, pieces, mine, dtype, op));
  return job->host->allgather(mine, out, pieces, ON_HOST);
}

int host_allreduce(job* job, const void* in, void* out, int64_t count, int dtype, int op) {
  if (!engine_reduces(dtype, op)) return allreduce_by_pieces(job, in, out, count, dtype, op);
  int64_t width = dc_dtype_size(dtype), step = STEP_BYTES / width;
  for (int64_t done = 0; done < count; done += step) {
    int64_t now = smaller(count - done, step);
    char* target = (char*)out + done * width;
    DC_TRY(job->host->allreduce((const char*)in + done * width, target, now, dtype,
                                op == DC_AVERAGE ? DC_SUM : op, ON_HOST));
    if (op == DC_AVERAGE) divide(target, now, dtype, job->world.size);
  }
  return 0;
}
