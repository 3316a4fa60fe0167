/* Each collective: work out the result's shape, have the adapter allocate it, move the data. */
#include <string.h>

#include "core.h"

static dc_place place_of(const team* team, const dc_request* r) {
  return r->device == DC_HOST ? on_host(team) : (dc_place){team->device_group, r->device, r->stream};
}

/* A scalar counts as one row. */
static int64_t rows_of(const dc_request* r) { return r->ndim ? r->shape[0] : 1; }

static int64_t row_bytes(const dc_request* r) {
  int64_t bytes = dc_dtype_size(r->dtype);
  for (int dim = 1; dim < r->ndim; dim++) bytes *= r->shape[dim];
  return bytes;
}

static int allocate(const dc_request* r, int ndim, const int64_t* shape, void** out) {
  if (r->allocate(r->context, ndim, shape, out) == 0) return 0;
  return dc_fail("%s: could not allocate the result", kind_name(r->kind));
}

static int allocate_same(const dc_request* r, void** out) {
  *out = r->data;
  return r->allocate ? allocate(r, r->ndim, r->shape, out) : 0;
}

static int allocate_rows(const dc_request* r, int64_t rows, void** out) {
  int64_t shape[DC_MAX_DIMS] = {rows};
  for (int dim = 1; dim < r->ndim; dim++) shape[dim] = r->shape[dim];
  return allocate(r, r->ndim ? r->ndim : 1, shape, out);
}

/* Complex numbers are only ever added, which is adding their parts. */
static int real_dtype(int dtype) {
  return dtype == DC_COMPLEX64 ? DC_FLOAT32 : dtype == DC_COMPLEX128 ? DC_FLOAT64 : dtype;
}

static void report_rows(const team* team, const dc_request* r) {
  if (r->received) memcpy(r->received, team->rows, team->size * sizeof *team->rows);
}

static int allreduce(team* team, const dc_engine* engine, const dc_request* r) {
  void* out;
  DC_TRY(allocate_same(r, &out));
  int dtype = real_dtype(r->dtype);
  int64_t count = rows_of(r) * row_bytes(r) / dc_dtype_size(dtype);
  if (count == 0) return 0;
  if (engine == team->host) return host_allreduce(team, r->data, out, count, dtype, r->argument);
  return engine->allreduce(r->data, out, count, dtype, r->argument, place_of(team, r));
}

static int broadcast(team* team, const dc_engine* engine, const dc_request* r) {
  void* out;
  DC_TRY(allocate_same(r, &out));
  int64_t bytes = rows_of(r) * row_bytes(r);
  int root = place_among(team->members, team->size, r->argument);
  return bytes ? engine->broadcast(r->data, out, bytes, root, place_of(team, r)) : 0;
}

static int allgather(team* team, const dc_engine* engine, const dc_request* r) {
  dc_pieces pieces = team->pieces[0];
  int64_t mine = rows_of(r);
  lay_out(pieces, NULL, sizeof mine, team->size);
  DC_TRY(team->host->allgather(&mine, team->rows, pieces, on_host(team)));
  report_rows(team, r);

  void* out;
  int64_t total = lay_out(pieces, team->rows, row_bytes(r), team->size);
  DC_TRY(allocate_rows(r, total, &out));
  return total && row_bytes(r) ? engine->allgather(r->data, out, pieces, place_of(team, r)) : 0;
}

static int reducescatter(team* team, const dc_engine* engine, const dc_request* r) {
  dc_pieces pieces = team->pieces[0];
  int size = team->size, dtype = real_dtype(r->dtype);
  for (int rank = 0; rank < size; rank++) team->rows[rank] = share(r->shape[0], rank, size);
  lay_out(pieces, team->rows, row_bytes(r), size);

  void* out;
  DC_TRY(allocate_rows(r, team->rows[team->rank], &out));
  if (pieces.sizes[0] == 0) return 0;
  if (engine == team->host) return host_reducescatter(team, r->data, pieces, out, dtype, r->argument);
  return engine->reducescatter(r->data, pieces, out, dtype, r->argument, place_of(team, r));
}

static int alltoall(team* team, const dc_engine* engine, const dc_request* r) {
  dc_pieces sent = team->pieces[0], received = team->pieces[1];
  int size = team->size;
  int64_t* splits = team->pieces[2].sizes;
  for (int rank = 0; rank < size; rank++)
    splits[rank] = r->split_count ? r->splits[rank] : r->shape[0] / size;
  lay_out(sent, NULL, sizeof *splits, size);
  DC_TRY(team->host->alltoall(splits, sent, team->rows, sent, on_host(team)));
  report_rows(team, r);

  void* out;
  lay_out(sent, splits, row_bytes(r), size);
  DC_TRY(allocate_rows(r, lay_out(received, team->rows, row_bytes(r), size), &out));
  return engine->alltoall(r->data, sent, out, received, place_of(team, r));
}

static int barrier(team* team) {
  int32_t token = 0;
  /* Agreeing on the request has already made the ranks meet. */
  return team->check ? 0 : team->host->allreduce(&token, &token, 1, DC_INT32, DC_SUM, on_host(team));
}

/* One rank's result is its input. Copying that is left to the adapter, which needs no NCCL for it. */
static int alone_on_device(team* team, const dc_request* r) {
  void* out;
  team->rows[0] = rows_of(r);
  report_rows(team, r);
  return r->kind == DC_ALLGATHER ? allocate_rows(r, rows_of(r), &out) : allocate_same(r, &out);
}

int run_collective(team* team, const dc_engine* engine, const dc_request* request) {
  if (!engine) return alone_on_device(team, request);
  switch (request->kind) {
    case DC_ALLREDUCE:
      return allreduce(team, engine, request);
    case DC_ALLGATHER:
      return allgather(team, engine, request);
    case DC_BROADCAST:
      return broadcast(team, engine, request);
    case DC_REDUCESCATTER:
      return reducescatter(team, engine, request);
    case DC_ALLTOALL:
      return alltoall(team, engine, request);
    default:
      return barrier(team);
  }
}
