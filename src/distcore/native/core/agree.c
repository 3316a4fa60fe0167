/* Before a collective, the ranks make sure that they all asked for the same one.
 *
 * Mismatched MPI calls hang or return garbage. Agreement costs one 16-byte allreduce of a hash;
 * words are exchanged only after the hashes have differed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

/* No request hashes to this. */
#define REFUSED 1
/* A rank with a request offers {hash, -hash}. One that leaves offers {INT64_MAX - its rank, how it leaves},
 * which beats any hash in the first number and loses to any in the second. */
#define HASH_LIMIT ((int64_t)1 << 62)
#define SHUTTING_DOWN INT64_MIN
#define EXITING (INT64_MIN + 1)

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
  return (int64_t)(hash >> 2) | 2;
}

/* Every rank ends up with the same message, which names the first rank and the first that differs. */
static int explain(team* team, const statement* mine) {
  statement* all = malloc(team->size * sizeof *all);
  if (!all) return dc_fail("the ranks disagree, and there is no memory left to say how");
  lay_out(team->pieces[0], NULL, sizeof *all, team->size);
  int status = team->host->allgather(mine, all, team->pieces[0], on_host(team));
  if (status == 0) {
    int other = 1;
    while (other < team->size - 1 && all[other].hash == all[0].hash) other++;
    status = dc_fail("the ranks disagree: rank %d %s, but rank %d %s", team->members[0], all[0].text,
                     team->members[other], all[other].text);
  }
  free(all);
  return status;
}

int agree_on_request(team* team, const dc_request* request, const char* problem) {
  int64_t hash = problem ? REFUSED : hash_request(request);
  int64_t extremes[2] = {hash, -hash};
  if (team->check) DC_TRY(team->host->compare(&extremes, &team->host_group, 1));
  if (extremes[0] == -extremes[1]) {
    if (!problem) return 0;
    dc_fail("%s: %s", kind_name(request->kind), problem);
    return blame_argument();
  }

  statement mine = {hash, "called "};
  size_t used = strlen(mine.text);
  if (problem)
    snprintf(mine.text, sizeof mine.text, "could not run %s (%s)", kind_name(request->kind), problem);
  else
    describe(request, mine.text + used, sizeof mine.text - used);
  if (extremes[0] < HASH_LIMIT) {
    int status = explain(team, &mine);
    return problem ? blame_argument() : status;
  }
  team->departed = INT64_MAX - extremes[0];
  return dc_fail("the ranks disagree: rank %d %s, but rank %d has shut down or exited",
                 team->members[team->rank], mine.text, team->departed);
}

/* Even with the check off, a device engine must learn whether all its peers will close it. */
static bool awaits_word(const team* team) {
  return team->departed < 0 && (team->check || team->device_group);
}

/* To all the teams at once, since the other ranks may be waiting in any of them. */
void announce_departure(team* teams, bool exiting) {
  int count = 0;
  for (team* each = teams; each; each = each->next) count++;
  int64_t pairs[count][2];
  void* groups[count];

  count = 0;
  for (team* each = teams; each; each = each->next) {
    if (!awaits_word(each)) continue;
    pairs[count][0] = INT64_MAX - each->members[each->rank];
    pairs[count][1] = exiting ? EXITING : SHUTTING_DOWN;
    groups[count++] = each->host_group;
  }
  if (count == 0 || teams->host->compare(pairs, groups, count) != 0) return;

  count = 0;
  for (team* each = teams; each; each = each->next)
    if (awaits_word(each)) each->together = pairs[count++][1] == SHUTTING_DOWN;
}
