/* A thread that looks for faults in work that has been queued.
 *
 * After a network fault NCCL's kernel never ends, and the program waits for it inside CUDA, where no error
 * can reach it. Aborting frees the stream but leaves garbage in the result, so the process must end too.
 * The launcher then ends the other ranks, which may have seen no fault. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* pthread_timedjoin_np */
#endif
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "group.h"

#define POLL_MICROSECONDS 100000
#define ABORT_SECONDS 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static group* watched;

static void* abort_all(void* unused) {
  for (group* g = watched; g; g = g->next) ncclCommAbort(g->comm);
  return NULL;
}

void end_process(void) {
  /* Never released, so that nothing polls a communicator that has been aborted. */
  pthread_mutex_lock(&lock);
  dprintf(STDERR_FILENO, "distcore: ending the job, because %s\n", dc_last_error());
  /* ncclCommAbort may itself wait for ranks that will never call it. */
  pthread_t aborter;
  struct timespec limit = {.tv_sec = time(NULL) + ABORT_SECONDS};
  if (pthread_create(&aborter, NULL, abort_all, NULL) == 0) pthread_timedjoin_np(aborter, NULL, &limit);
  _exit(1);
}

static void* patrol(void* unused) {
  int status = 0;
  while (status == 0) {
    usleep(POLL_MICROSECONDS);
    pthread_mutex_lock(&lock);
    for (group* g = watched; g && status == 0; g = g->next)
      status = checked(state_of(g), "NCCL's queued work");
    pthread_mutex_unlock(&lock);
  }
  end_process();
  return NULL;
}

int watch(group* g) {
  static bool started;
  if (!started) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, patrol, NULL);
    if (error) return dc_fail("could not start the thread that watches NCCL: %s", strerror(error));
    started = true;
  }
  pthread_mutex_lock(&lock);
  g->next = watched;
  watched = g;
  pthread_mutex_unlock(&lock);
  return 0;
}

void unwatch(group* g) {
  pthread_mutex_lock(&lock);
  group** link = &watched;
  while (*link != g) link = &(*link)->next;
  *link = g->next;
  pthread_mutex_unlock(&lock);
}
