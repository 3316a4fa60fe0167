/* Shared between the core's own files. */
#ifndef DISTCORE_CORE_H
#define DISTCORE_CORE_H

#include <stdbool.h>
#include <stddef.h>

#include "distcore_engine.h"

#pragma GCC visibility push(hidden)

#define ERROR_BYTES 1024
#define ON_HOST ((dc_place){DC_HOST, NULL})

typedef struct job {
  dc_world world;
  const dc_engine* host;
  bool check;
  int departed;        /* a rank that has shut down, or -1 */
  dc_pieces pieces[4]; /* working room for one collective at a time */
  int64_t* rows;       /* likewise; one count for each rank */
} job;

/* agree.c. Both succeed only if every rank asked for the same thing. */
int agree_on_request(job* job, const dc_request* request, const char* problem);
int agree_on_shutdown(job* job);

/* collectives.c. Runs a request that is valid and agreed on. */
int run_collective(job* job, const dc_engine* engine, const dc_request* request);

/* fold.c. Reduces `parts` consecutive arrays of `count` elements into `out`. */
void fold(const void* in, int parts, int64_t count, int dtype, int op, void* out);
void divide(void* data, int64_t count, int dtype, int divisor);

/* local.c */
extern const dc_engine local_engine;

/* reduce.c */
int host_allreduce(job* job, const void* in, void* out, int64_t count, int dtype, int op);
int host_reducescatter(job* job, const void* in, dc_pieces pieces, void* out, int dtype, int op);

/* request.c */
bool find_problem(const dc_request* request, int size, char* problem, size_t capacity);
void describe(const dc_request* request, char* text, size_t capacity);
const char* kind_name(int kind);
bool rows_may_differ(int kind);

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Of `total` things shared out, the first ranks take one more each. */
static inline int64_t share(int64_t total, int rank, int size) {
  return total / size + (rank < total % size);
}

/* Lays `counts[rank]` units of `unit` bytes end to end, or one each without `counts`.
 * Returns the number of units. */
static inline int64_t lay_out(dc_pieces pieces, const int64_t* counts, int64_t unit, int size) {
  int64_t total = 0;
  for (int rank = 0; rank < size; rank++) {
    pieces.offsets[rank] = total * unit;
    pieces.sizes[rank] = (counts ? counts[rank] : 1) * unit;
    total += counts ? counts[rank] : 1;
  }
  return total;
}

#pragma GCC visibility pop
#endif
