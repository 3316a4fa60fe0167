/* Shared between the core's own files. */
#ifndef DISTCORE_CORE_H
#define DISTCORE_CORE_H

#include <stdbool.h>
#include <stddef.h>

#include "distcore_engine.h"

#pragma GCC visibility push(hidden)

#define ERROR_BYTES 1024

/* The ranks of one process set, as one of them sees it. */
typedef struct team {
  int32_t id;
  int rank, size;
  int32_t* members; /* each one's rank in the job */
  const dc_engine* host;
  void* host_group;
  void* device_group; /* NULL until the first collective on a device */
  bool check;
  int departed;        /* a rank of the job that has shut down, or -1 */
  bool together;       /* every member is about to close it */
  dc_pieces pieces[4]; /* working room for one collective at a time */
  int64_t* rows;       /* likewise; one count for each rank */
  struct team* next;
} team;

static inline dc_place on_host(const team* team) { return (dc_place){team->host_group, DC_HOST, NULL}; }

/* agree.c. Succeeds only if every rank asked for the same thing. */
int agree_on_request(team* team, const dc_request* request, const char* problem);
/* Tells each team of the list that this rank is leaving, and sets its `together`. */
void announce_departure(team* teams, bool exiting);

/* collectives.c. Runs a request that is valid and agreed on. `engine` is NULL for a lone rank's device. */
int run_collective(team* team, const dc_engine* engine, const dc_request* request);

/* fold.c. Reduces `parts` consecutive arrays of `count` elements into `out`. */
void fold(const void* in, int parts, int64_t count, int dtype, int op, void* out);
void divide(void* data, int64_t count, int dtype, int divisor);

/* job.c. Makes the last failure one of DC_BAD_ARGUMENT. */
int blame_argument(void);

/* local.c */
extern const dc_engine local_engine;

/* reduce.c */
int host_allreduce(team* team, const void* in, void* out, int64_t count, int dtype, int op);
int host_reducescatter(team* team, const void* in, dc_pieces pieces, void* out, int dtype, int op);

/* request.c */
bool find_problem(const dc_request* request, const team* team, char* problem, size_t capacity);
void describe(const dc_request* request, char* text, size_t capacity);
const char* kind_name(int kind);
bool rows_may_differ(int kind);

/* team.c. A NULL `members` stands for ranks 0 to size - 1. new_team gives NULL when out of memory. */
team* new_team(int32_t id, const int32_t* members, int size, int rank, const dc_engine* host);
void free_team(team* team);
/* Where a rank of the job comes among `members`, or -1. */
int place_among(const int32_t* members, int size, int rank);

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
