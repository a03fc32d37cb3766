// Sets the CPU affinity of every thread in a cgroup, and in the cgroups below it.
//
// node-tool pin <cgroup> <CPU>...
#include "tool.h"

#include <errno.h>
#include <ftw.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A thread that starts during a pass can have the old affinity, and the next pass finds it. A sandbox
// that keeps setting its own must not keep us going.
enum { MAX_PASSES = 4 };
enum { MAX_CPUS = 8192, OPEN_FOLDERS = 16 };

static cpu_set_t wanted[MAX_CPUS / CPU_SETSIZE];
static bool has_changed;
static int failure;

static void pin_thread(pid_t thread) {
  cpu_set_t current[MAX_CPUS / CPU_SETSIZE];
  if (sched_getaffinity(thread, sizeof current, current) == 0 && CPU_EQUAL_S(sizeof wanted, current, wanted)) return;
  if (sched_setaffinity(thread, sizeof wanted, wanted) == 0) has_changed = true;
  else if (errno != ESRCH) failure = errno;
}

// cgroup v1 lists threads in `tasks`, and v2 in `cgroup.threads`.
static int pin_listed(const char *path, const struct stat *stat, int type, struct FTW *walk) {
  (void)stat;
  const char *name = path + walk->base;
  if (type != FTW_F || (strcmp(name, "tasks") && strcmp(name, "cgroup.threads"))) return 0;
  FILE *list = fopen(path, "r");
  if (!list) return 0;
  for (pid_t thread; fscanf(list, "%d", &thread) == 1;) {
    if (thread > 0) pin_thread(thread);
  }
  fclose(list);
  return 0;
}

int pin(int argc, char **argv) {
  if (argc < 2) return fputs("usage: node-tool pin <cgroup> <CPU>...\n", stderr), 2;
  for (int i = 1; i < argc; i++) CPU_SET_S(atoi(argv[i]), sizeof wanted, wanted);
  for (int pass = 0; pass < MAX_PASSES; pass++) {
    has_changed = false;
    if (nftw(argv[0], pin_listed, OPEN_FOLDERS, FTW_PHYS)) return perror(argv[0]), 1;
    if (!has_changed) break;
  }
  if (failure) return fprintf(stderr, "sched_setaffinity: %s\n", strerror(failure)), 1;
  return 0;
}
