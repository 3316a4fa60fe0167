/* What makes a request valid, and how it reads in a message. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core.h"

static const struct {
  const char* name;
  int64_t size;
} DTYPES[DC_DTYPE_COUNT] = {
    [DC_BOOL] = {"bool", 1},       [DC_UINT8] = {"uint8", 1},         [DC_INT8] = {"int8", 1},
    [DC_UINT16] = {"uint16", 2},   [DC_INT16] = {"int16", 2},         [DC_UINT32] = {"uint32", 4},
    [DC_INT32] = {"int32", 4},     [DC_UINT64] = {"uint64", 8},       [DC_INT64] = {"int64", 8},
    [DC_FLOAT16] = {"float16", 2}, [DC_BFLOAT16] = {"bfloat16", 2},   [DC_FLOAT32] = {"float32", 4},
    [DC_FLOAT64] = {"float64", 8}, [DC_COMPLEX64] = {"complex64", 8}, [DC_COMPLEX128] = {"complex128", 16},
};
static const char* const OPS[DC_OP_COUNT] = {"Average", "Sum", "Min", "Max", "Product"};
static const char* const KINDS[DC_KIND_COUNT] = {"allreduce",     "allgather", "broadcast",
                                                 "reducescatter", "alltoall",  "barrier"};

static bool within(int value, int count) { return value >= 0 && value < count; }
static bool reduces(int kind) { return kind == DC_ALLREDUCE || kind == DC_REDUCESCATTER; }

int64_t dc_dtype_size(int dtype) { return DTYPES[dtype].size; }
const char* dc_dtype_name(int dtype) { return DTYPES[dtype].name; }
const char* kind_name(int kind) { return within(kind, DC_KIND_COUNT) ? KINDS[kind] : "collective"; }
bool rows_may_differ(int kind) { return kind == DC_ALLGATHER || kind == DC_ALLTOALL; }

/* Always true, so that a check can `return append(...)`. */
__attribute__((format(printf, 3, 4))) static bool append(char* text, size_t capacity, const char* format,
                                                         ...) {
  size_t used = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + used, capacity - used, format, arguments);
  va_end(arguments);
  return true;
}

static bool reduction_problem(const dc_request* r, char* text, size_t capacity) {
  int op = r->argument;
  if (!within(op, DC_OP_COUNT)) return append(text, capacity, "%d is not a reduction", op);
  bool is_complex = r->dtype == DC_COMPLEX64 || r->dtype == DC_COMPLEX128;
  if ((is_complex && op != DC_SUM && op != DC_AVERAGE) || (r->dtype == DC_BOOL && op == DC_AVERAGE))
    return append(text, capacity, "op=%s is not supported for dtype %s", OPS[op], DTYPES[r->dtype].name);
  return false;
}

static bool splits_problem(const dc_request* r, int size, char* text, size_t capacity) {
  int64_t left = r->shape[0];
  if (r->split_count == 0)
    return left % size != 0 &&
           append(text, capacity, "%" PRId64 " rows do not divide among %d ranks; pass splits", left, size);
  if (r->split_count != size)
    return append(text, capacity, "splits has %" PRId64 " entries for %d ranks", r->split_count, size);
  for (int rank = 0; rank < size && left >= 0; rank++) {
    if (r->splits[rank] < 0) return append(text, capacity, "splits has a negative entry");
    left -= r->splits[rank];
  }
  return left != 0 &&
         append(text, capacity, "splits must add up to the tensor's %" PRId64 " rows", r->shape[0]);
}

bool find_problem(const dc_request* r, const team* team, char* text, size_t capacity) {
  int size = team->size;
  text[0] = '\0';
  if (r->refusal) return append(text, capacity, "%s", r->refusal);
  if (!within(r->kind, DC_KIND_COUNT)) return append(text, capacity, "%d is not a collective", r->kind);
  if (r->kind == DC_BARRIER) return false;
  if (!within(r->dtype, DC_DTYPE_COUNT)) return append(text, capacity, "unsupported dtype");
  if (!within(r->ndim, DC_MAX_DIMS + 1))
    return append(text, capacity, "a tensor may have at most %d dimensions", DC_MAX_DIMS);
  if (!r->allocate && r->kind != DC_ALLREDUCE && r->kind != DC_BROADCAST)
    return append(text, capacity, "it has no in-place form");
  if (r->ndim == 0 && (r->kind == DC_REDUCESCATTER || r->kind == DC_ALLTOALL))
    return append(text, capacity, "a scalar has no first dimension to split");
  if (r->kind == DC_BROADCAST && place_among(team->members, size, r->argument) < 0) {
    if (team->id) return append(text, capacity, "root_rank %d is not in the process set", r->argument);
    return append(text, capacity, "root_rank %d is not among ranks 0 to %d", r->argument, size - 1);
  }
  if (r->kind == DC_ALLTOALL) return splits_problem(r, size, text, capacity);
  return reduces(r->kind) && reduction_problem(r, text, capacity);
}

void describe(const dc_request* r, char* text, size_t capacity) {
  snprintf(text, capacity, "%s(", KINDS[r->kind]);
  if (r->kind != DC_BARRIER) {
    append(text, capacity, "%s[", DTYPES[r->dtype].name);
    for (int dim = 0; dim < r->ndim; dim++)
      append(text, capacity, "%s%" PRId64, dim ? ", " : "", r->shape[dim]);
    append(text, capacity, "]%s", r->device == DC_HOST ? "" : " on cuda");
  }
  if (reduces(r->kind)) append(text, capacity, ", op=%s", OPS[r->argument]);
  if (r->kind == DC_BROADCAST) append(text, capacity, ", root_rank=%d", r->argument);
  if (r->name && r->name[0]) append(text, capacity, ", name='%s'", r->name);
  append(text, capacity, ")");
}
