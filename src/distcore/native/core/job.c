/* The life of this process's part in the job: joining, running one request at a time, leaving. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* on_exit */
#endif
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local char last_error[ERROR_BYTES];
static _Thread_local int last_status;

static dc_world world;
/* The whole job, and then the other sets that this rank is in, oldest first. NULL outside the job. */
static team* teams;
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
  return last_status = DC_FAILED;
}

int blame_argument(void) { return last_status = DC_BAD_ARGUMENT; }

const char* dc_last_error(void) { return last_error; }
int dc_last_status(void) { return last_status; }
int dc_rank(void) { return teams ? world.rank : -1; }
int dc_size(void) { return teams ? world.size : -1; }
int dc_local_rank(void) { return teams ? world.local_rank : -1; }
int dc_local_size(void) { return teams ? world.local_size : -1; }
int64_t dc_completed(void) { return completed; }

/* The link that points to the team with that id, or else the list's empty end. */
static team** link_to(int32_t id) {
  team** link = &teams;
  while (*link && (*link)->id != id) link = &(*link)->next;
  return link;
}

static void close_team(team** link) {
  team* closed = *link;
  if (closed->device_group) device_engine->close(closed->device_group, closed->together);
  if (!broken) closed->host->close(closed->host_group, closed->together);
  *link = closed->next;
  free_team(closed);
}

/* A rank still in a collective gets the error. This one asked to leave, and does. */
static void part(bool exiting) {
  if (teams && !broken) announce_departure(teams, exiting);
  while (teams) close_team(&teams);
  opened_device = DC_HOST;
}

/* Python's atexit cannot see the exit status, and a rank that failed must not wait for the rest. */
static void at_exit(int status, void* unused) {
  if (forked) return;
  bool idle = pthread_mutex_trylock(&lock) == 0;
  bool failed = status == 0 && (broken || !idle);
  if (leave_engine) {
    /* An engine with no `leave` may be written in Python, which has ended by now. */
    if (status == 0 && !failed && teams && teams->host->leave) part(true);
    leave_engine(failed ? 1 : status);
  } else if (failed) {
    /* The launcher ends the other ranks only if this one fails. */
    fflush(NULL);
    _exit(1);
  }
  if (idle) pthread_mutex_unlock(&lock);
}

static void in_forked_child(void) {
  forked = true;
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
  if (teams) return 0;
  DC_TRY(check_usable());
  DC_TRY(check_version(host));
  void* group = NULL;
  DC_TRY(host->open(&world, &group));
  if (host->leave) leave_engine = host->leave;
  if (host != &local_engine && !hooked) {
    /* After open(), so that it runs before whatever the engine registered. */
    on_exit(at_exit, NULL);
    pthread_atfork(NULL, NULL, in_forked_child);
    hooked = true;
  }

  /* Ranks that differed on whether to check would mismatch at once: one that wants it decides. */
  int64_t wanted[2] = {check};
  DC_TRY(host->compare(&wanted, &group, 1));
  teams = new_team(0, NULL, world.size, world.rank, host);
  if (!teams) return dc_fail("out of memory");
  teams->host_group = group;
  teams->check = wanted[0];
  return 0;
}

static int check_joined(void) {
  if (teams) return check_usable();
  dc_fail("distcore is not initialized; call init() first");
  return blame_argument();
}

static int add_set(int32_t id, const int32_t* members, int32_t size) {
  DC_TRY(check_joined());
  void* group = NULL;
  int rank = place_among(members, size, world.rank);
  DC_TRY(teams->host->split(members, size, rank, &group));
  if (rank < 0) return 0;
  team* added = new_team(id, members, size, rank, teams->host);
  if (!added) return dc_fail("out of memory");
  added->host_group = group;
  added->check = teams->check;
  *link_to(id) = added;
  return 0;
}

static int remove_set(int32_t id) {
  DC_TRY(check_joined());
  team** link = link_to(id);
  if (!*link) return 0;
  (*link)->together = true;
  close_team(link);
  return 0;
}

static bool on_device(const dc_request* request) {
  return request->kind != DC_BARRIER && request->device != DC_HOST;
}

static const char* device_problem(const team* team, const dc_request* request) {
  if (!on_device(request) || team->size == 1) return NULL;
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

static int run_agreed(team* team, const dc_request* request) {
  if (!on_device(request)) return run_collective(team, team->host, request);
  if (team->size == 1) return run_collective(team, NULL, request);
  if (!team->device_group) {
    DC_TRY(device_engine->connect(team->rank, team->size, team->host, on_host(team), &team->device_group));
    opened_device = request->device;
  }
  return run_collective(team, device_engine, request);
}

static int run(const dc_request* request) {
  DC_TRY(check_joined());
  team* team = *link_to(request->set);
  if (!team) {
    dc_fail("process set %d has been removed, or rank %d is not in it", request->set, world.rank);
    return blame_argument();
  }
  if (team->departed >= 0) return dc_fail("rank %d has shut down or exited", team->departed);

  char text[ERROR_BYTES];
  bool invalid = find_problem(request, team, text, sizeof text);
  DC_TRY(agree_on_request(team, request, invalid ? text : device_problem(team, request)));
  int status = run_agreed(team, request);
  broken = status != 0 && team->size > 1;
  completed += status == 0;
  return status;
}

#define RETURN_LOCKED(expression) \
  pthread_mutex_lock(&lock);      \
  int result = (expression);      \
  pthread_mutex_unlock(&lock);    \
  return result

int dc_run(const dc_request* request) { RETURN_LOCKED(run(request)); }
int dc_init(const dc_engine* host, int check) { RETURN_LOCKED(join(host ? host : &local_engine, check)); }
int dc_add_set(int32_t id, const int32_t* members, int32_t size) {
  RETURN_LOCKED(add_set(id, members, size));
}
int dc_remove_set(int32_t id) { RETURN_LOCKED(remove_set(id)); }
int dc_set_size(int32_t set) { RETURN_LOCKED(*link_to(set) ? (*link_to(set))->size : 0); }

int dc_attach(const dc_engine* device) {
  DC_TRY(check_version(device));
  pthread_mutex_lock(&lock);
  device_engine = device;
  pthread_mutex_unlock(&lock);
  return 0;
}

int dc_shutdown(void) {
  pthread_mutex_lock(&lock);
  if (!forked) part(false);
  pthread_mutex_unlock(&lock);
  return 0;
}
