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
int host_reducescatter(team* team, const void* in, dc_pieces pieces, void* out, int dtype, int op) {
  int size = team->size;
  int64_t step = STEP_BYTES / size / 8 * 8;
  step = smaller(step < LEAST_PIECE_BYTES ? LEAST_PIECE_BYTES : step, pieces.sizes[0]);
  char* parts = malloc(step * size);
  if (!parts) return dc_fail("out of memory in a reduction");

  dc_pieces sent = team->pieces[2], received = team->pieces[3];
  int status = 0;
  for (int64_t done = 0; done < pieces.sizes[0] && status == 0; done += step) {
    for (int rank = 0; rank < size; rank++) {
      sent.offsets[rank] = pieces.offsets[rank] + done;
      sent.sizes[rank] = clamp(pieces.sizes[rank] - done, step);
    }
    int64_t mine = sent.sizes[team->rank];
    lay_out(received, NULL, mine, size);
    status = team->host->alltoall(in, sent, parts, received, on_host(team));
    if (status == 0 && mine) fold(parts, size, mine / dc_dtype_size(dtype), dtype, op, (char*)out + done);
  }
  free(parts);
  return status;
}

static int allreduce_by_pieces(team* team, const void* in, void* out, int64_t count, int dtype, int op) {
  int size = team->size;
  dc_pieces pieces = team->pieces[0];
  for (int rank = 0; rank < size; rank++) team->rows[rank] = share(count, rank, size);
  lay_out(pieces, team->rows, dc_dtype_size(dtype), size);
  char* mine = (char*)out + pieces.offsets[team->rank];
  DC_TRY(host_reducescatter(team, in, pieces, mine, dtype, op));
  return team->host->allgather(mine, out, pieces, on_host(team));
}

int host_allreduce(team* team, const void* in, void* out, int64_t count, int dtype, int op) {
  if (!engine_reduces(dtype, op)) return allreduce_by_pieces(team, in, out, count, dtype, op);
  int64_t width = dc_dtype_size(dtype), step = STEP_BYTES / width;
  for (int64_t done = 0; done < count; done += step) {
    int64_t now = smaller(count - done, step);
    char* target = (char*)out + done * width;
    DC_TRY(team->host->allreduce((const char*)in + done * width, target, now, dtype,
                                 op == DC_AVERAGE ? DC_SUM : op, on_host(team)));
    if (op == DC_AVERAGE) divide(target, now, dtype, team->size);
  }
  return 0;
}
