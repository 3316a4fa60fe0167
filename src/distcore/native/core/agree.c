/* Before a collective, the ranks make sure that they all asked for the same one.
 *
 * Mismatched MPI calls hang or return garbage. Agreement costs one 16-byte allreduce of a hash;
 * words are exchanged only after the hashes have differed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

/* No request hashes to these. */
enum { SHUTDOWN = 0, REFUSED = 1 };

typedef struct statement {
  int64_t hash;
  char text[376];
} statement;

/* One step of SplitMix64: every input bit reaches every output bit. */
static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) + 0x9e3779b97f4a7c15u;
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9u;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111ebu;
  return hash ^ (hash >> 31);
}

static int64_t hash_request(const dc_request* r) {
  uint64_t hash = mix(0, r->kind);
  if (r->kind != DC_BARRIER) {
    hash = mix(mix(mix(mix(hash, r->argument), r->dtype), r->ndim), r->device == DC_HOST);
    for (int dim = rows_may_differ(r->kind); dim < r->ndim; dim++) hash = mix(hash, r->shape[dim]);
  }
  for (const char* c = r->name; c && *c; c++) hash = mix(hash, (unsigned char)*c);
  return (int64_t)(hash >> 1) | 2;
}

static int compare(job* job, int64_t hash, bool* same) {
  int64_t extremes[2] = {hash, -hash};
  DC_TRY(job->host->allreduce(extremes, extremes, 2, DC_INT64, DC_MAX, ON_HOST));
  *same = extremes[0] == -extremes[1];
  return 0;
}

/* Every rank ends up with the same message, which names rank 0 and the first that differs. */
static int explain(job* job, const statement* mine) {
  int size = job->world.size;
  statement* all = malloc(size * sizeof *all);
  if (!all) return dc_fail("the ranks disagree, and there is no memory left to say how");
  lay_out(job->pieces[0], NULL, sizeof *all, size);
  int status = job->host->allgather(mine, all, job->pieces[0], ON_HOST);
  if (status == 0) {
    int other = 0;
    for (int rank = size - 1; rank >= 0; rank--) {
      if (all[rank].hash != all[0].hash) other = rank;
      if (all[rank].hash == SHUTDOWN) job->departed = rank;
    }
    status = dc_fail("the ranks disagree: rank 0 %s, but rank %d %s", all[0].text, other, all[other].text);
  }
  free(all);
  return status;
}

int agree_on_request(job* job, const dc_request* request, const char* problem) {
  int64_t hash = problem ? REFUSED : hash_request(request);
  bool same = true;
  if (job->check) DC_TRY(compare(job, hash, &same));
  if (same) return problem ? dc_fail("%s: %s", kind_name(request->kind), problem) : 0;

  statement mine = {hash, "called "};
  size_t used = strlen(mine.text);
  if (problem)
    snprintf(mine.text, sizeof mine.text, "could not run %s (%s)", kind_name(request->kind), problem);
  else
    describe(request, mine.text + used, sizeof mine.text - used);
  return explain(job, &mine);
}

int agree_on_shutdown(job* job) {
  bool same = true;
  if (job->check) DC_TRY(compare(job, SHUTDOWN, &same));
  return same ? 0 : explain(job, &(statement){SHUTDOWN, "has shut down or exited"});
}
