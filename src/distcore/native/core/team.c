/* The memory of one process set. */
#include <stdlib.h>

#include "core.h"

team* new_team(int32_t id, const int32_t* members, int size, int rank, const dc_engine* host) {
  team* made = malloc(sizeof *made);
  if (!made) return NULL;
  *made = (team){.id = id, .rank = rank, .size = size, .host = host, .departed = -1};
  size_t layouts = sizeof made->pieces / sizeof *made->pieces;
  int64_t* room = made->rows = calloc((1 + 2 * layouts) * size, sizeof *room);
  made->members = calloc(size, sizeof *made->members);
  if (!room || !made->members) {
    free_team(made);
    return NULL;
  }
  for (size_t i = 0; i < layouts; i++)
    made->pieces[i] = (dc_pieces){room + (1 + 2 * i) * size, room + (2 + 2 * i) * size};
  for (int i = 0; i < size; i++) made->members[i] = members ? members[i] : i;
  return made;
}

void free_team(team* team) {
  free(team->rows);
  free(team->members);
  free(team);
}

int place_among(const int32_t* members, int size, int rank) {
  for (int i = 0; i < size; i++)
    if (members[i] == rank) return i;
  return -1;
}
