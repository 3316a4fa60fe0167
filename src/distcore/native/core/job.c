/* The life of this process's part in the job: joining, running one request at a time, leaving. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* on_exit */
#endif
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local char last_error[ERROR_BYTES];

static job current;
static bool joined;
static bool forked;
/* A collective failed half way on this rank, so the others may be waiting inside it. */
static bool broken;
static const dc_engine* device_engine;
static int opened_device = DC_HOST;
static void (*leave_engine)(int status);
static int64_t completed;

int dc_fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return 1;
}

const char* dc_last_error(void) { return last_error; }
int dc_rank(void) { return joined ? current.world.rank : -1; }
int dc_size(void) { return joined ? current.world.size : -1; }
int dc_local_rank(void) { return joined ? current.world.local_rank : -1; }
int dc_local_size(void) { return joined ? current.world.local_size : -1; }
int64_t dc_completed(void) { return completed; }

static void part(void) {
  if (!joined) return;
  /* A rank still in a collective gets the error. This one asked to leave, and does. */
  if (!broken && current.departed < 0) agree_on_shutdown(&current);
  if (!broken) {
    if (opened_device != DC_HOST) device_engine->close();
    current.host->close();
  }
  opened_device = DC_HOST;
  free(current.rows);
  joined = false;
}

/* Python's atexit cannot see the exit status, and a rank that failed must not wait for the rest. */
static void at_exit(int status, void* unused) {
  if (forked || !leave_engine) return;
  if (pthread_mutex_trylock(&lock) != 0) {
    leave_engine(status ? status : 1);
    return;
  }
  if (status == 0 && broken) status = 1;
  /* CUDA may have been torn down by now; the driver frees what the device engine holds. */
  opened_device = DC_HOST;
  if (status == 0) part();
  leave_engine(status);
  pthread_mutex_unlock(&lock);
}

static void in_forked_child(void) {
  forked = leave_engine != NULL;
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static int check_version(const dc_engine* engine) {
  if (engine->version == DC_ENGINE_VERSION) return 0;
  return dc_fail("the engine speaks version %d of the core's interface, not %d; reinstall distcore",
                 engine->version, DC_ENGINE_VERSION);
}

static int check_usable(void) {
  if (forked) return dc_fail("a forked child of a rank cannot take part in the job");
  if (broken) return dc_fail("an earlier collective failed half way, so the job cannot go on");
  return 0;
}

static int join(const dc_engine* host, bool check) {
  static bool hooked;
  if (joined) return 0;
  DC_TRY(check_usable());
  DC_TRY(check_version(host));
  current = (job){.host = host, .departed = -1};
  DC_TRY(host->open(&current.world, NULL, ON_HOST));
  if (host->leave) leave_engine = host->leave;
  if (host->leave && !hooked) {
    /* After open(), so that it runs before whatever the engine registered. */
    on_exit(at_exit, NULL);
    pthread_atfork(NULL, NULL, in_forked_child);
    hooked = true;
  }

  /* Ranks that differed on whether to check would mismatch at once: one that wants it decides. */
  int32_t wanted = check;
  DC_TRY(host->allreduce(&wanted, &wanted, 1, DC_INT32, DC_MAX, ON_HOST));
  current.check = wanted;

  size_t size = current.world.size, layouts = sizeof current.pieces / sizeof *current.pieces;
  int64_t* room = current.rows = calloc((1 + 2 * layouts) * size, sizeof *room);
  if (!room) return dc_fail("out of memory");
  for (size_t i = 0; i < layouts; i++)
    current.pieces[i] = (dc_pieces){room + (1 + 2 * i) * size, room + (2 + 2 * i) * size};
  joined = true;
  return 0;
}

static const char* device_problem(const dc_request* request) {
  if (request->kind == DC_BARRIER || request->device == DC_HOST) return NULL;
  if (!device_engine) return "CUDA tensors need the NCCL engine, which is not loaded";
  if (opened_device != DC_HOST && opened_device != request->device)
    return "a rank drives one CUDA device, and this tensor is on another";
  bool reduces = request->kind == DC_ALLREDUCE || request->kind == DC_REDUCESCATTER;
  if (reduces && (request->dtype == DC_INT16 || request->dtype == DC_UINT16))
    return "NCCL cannot reduce 16-bit integers";
  if (reduces && request->argument == DC_AVERAGE && request->dtype < DC_FLOAT16)
    return "on CUDA, op=Average needs a floating-point dtype";
  return NULL;
}

static int run_agreed(const dc_request* request) {
  if (request->kind == DC_BARRIER || request->device == DC_HOST)
    return run_collective(&current, current.host, request);
  if (opened_device == DC_HOST) {
    dc_place place = {request->device, request->stream};
    DC_TRY(device_engine->open(&current.world, current.host, place));
    opened_device = request->device;
  }
  return run_collective(&current, device_engine, request);
}

static int run(const dc_request* request) {
  if (!joined) return dc_fail("distcore is not initialized; call init() first");
  DC_TRY(check_usable());
  if (current.departed >= 0) return dc_fail("rank %d has shut down or exited", current.departed);

  char text[ERROR_BYTES];
  bool invalid = find_problem(request, current.world.size, text, sizeof text);
  DC_TRY(agree_on_request(&current, request, invalid ? text : device_problem(request)));
  int status = run_agreed(request);
  broken = status != 0 && current.world.size > 1;
  completed += status == 0;
  return status;
}

int dc_run(const dc_request* request) {
  pthread_mutex_lock(&lock);
  int status = run(request);
  pthread_mutex_unlock(&lock);
  return status;
}

int dc_init(const dc_engine* host, int check) {
  pthread_mutex_lock(&lock);
  int status = join(host ? host : &local_engine, check);
  pthread_mutex_unlock(&lock);
  return status;
}

int dc_attach(const dc_engine* device) {
  DC_TRY(check_version(device));
  pthread_mutex_lock(&lock);
  device_engine = device;
  pthread_mutex_unlock(&lock);
  return 0;
}

int dc_shutdown(void) {
  pthread_mutex_lock(&lock);
  if (!forked) part();
  pthread_mutex_unlock(&lock);
  return 0;
}
