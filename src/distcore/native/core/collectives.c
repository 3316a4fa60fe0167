/* Each collective: work out the result's shape, have the adapter allocate it, move the data. */
#include <string.h>

#include "core.h"

static dc_place place_of(const dc_request* r) { return (dc_place){r->device, r->stream}; }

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

static void report_rows(const job* job, const dc_request* r) {
  if (r->received) memcpy(r->received, job->rows, job->world.size * sizeof *job->rows);
}

static int allreduce(job* job, const dc_engine* engine, const dc_request* r) {
  void* out;
  DC_TRY(allocate_same(r, &out));
  int dtype = real_dtype(r->dtype);
  int64_t count = rows_of(r) * row_bytes(r) / dc_dtype_size(dtype);
  if (count == 0) return 0;
  if (engine == job->host) return host_allreduce(job, r->data, out, count, dtype, r->argument);
  return engine->allreduce(r->data, out, count, dtype, r->argument, place_of(r));
}

static int broadcast(const dc_engine* engine, const dc_request* r) {
  void* out;
  DC_TRY(allocate_same(r, &out));
  int64_t bytes = rows_of(r) * row_bytes(r);
  return bytes ? engine->broadcast(r->data, out, bytes, r->argument, place_of(r)) : 0;
}

static int allgather(job* job, const dc_engine* engine, const dc_request* r) {
  dc_pieces pieces = job->pieces[0];
  int64_t mine = rows_of(r);
  lay_out(pieces, NULL, sizeof mine, job->world.size);
  DC_TRY(job->host->allgather(&mine, job->rows, pieces, ON_HOST));
  report_rows(job, r);

  void* out;
  int64_t total = lay_out(pieces, job->rows, row_bytes(r), job->world.size);
  DC_TRY(allocate_rows(r, total, &out));
  return total && row_bytes(r) ? engine->allgather(r->data, out, pieces, place_of(r)) : 0;
}

static int reducescatter(job* job, const dc_engine* engine, const dc_request* r) {
  dc_pieces pieces = job->pieces[0];
  int size = job->world.size, dtype = real_dtype(r->dtype);
  for (int rank = 0; rank < size; rank++) job->rows[rank] = share(r->shape[0], rank, size);
  lay_out(pieces, job->rows, row_bytes(r), size);

  void* out;
  DC_TRY(allocate_rows(r, job->rows[job->world.rank], &out));
  if (pieces.sizes[0] == 0) return 0;
  if (engine == job->host) return host_reducescatter(job, r->data, pieces, out, dtype, r->argument);
  return engine->reducescatter(r->data, pieces, out, dtype, r->argument, place_of(r));
}

static int alltoall(job* job, const dc_engine* engine, const dc_request* r) {
  dc_pieces sent = job->pieces[0], received = job->pieces[1];
  int size = job->world.size;
  int64_t* splits = job->pieces[2].sizes;
  for (int rank = 0; rank < size; rank++)
    splits[rank] = r->split_count ? r->splits[rank] : r->shape[0] / size;
  lay_out(sent, NULL, sizeof *splits, size);
  DC_TRY(job->host->alltoall(splits, sent, job->rows, sent, ON_HOST));
  report_rows(job, r);

  void* out;
  lay_out(sent, splits, row_bytes(r), size);
  DC_TRY(allocate_rows(r, lay_out(received, job->rows, row_bytes(r), size), &out));
  return engine->alltoall(r->data, sent, out, received, place_of(r));
}

static int barrier(job* job) {
  int32_t token = 0;
  /* Agreeing on the request has already made the ranks meet. */
  return job->check ? 0 : job->host->allreduce(&token, &token, 1, DC_INT32, DC_SUM, ON_HOST);
}

int run_collective(job* job, const dc_engine* engine, const dc_request* request) {
  switch (request->kind) {
    case DC_ALLREDUCE:
      return allreduce(job, engine, request);
    case DC_ALLGATHER:
      return allgather(job, engine, request);
    case DC_BROADCAST:
      return broadcast(engine, request);
    case DC_REDUCESCATTER:
      return reducescatter(job, engine, request);
    case DC_ALLTOALL:
      return alltoall(job, engine, request);
    default:
      return barrier(job);
  }
}
