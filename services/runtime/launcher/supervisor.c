// launcher supervise <pid>
//
// The supervisor, which supervisor.h describes. <pid> is the container's command, which is already its
// child, or 0. It exits as that does.
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

// A record, with its process if it has one. The runtime chooses the keys.
struct entry {
  struct entry *next;
  char *key, *record;
  // Its `pid` is 0 for a bare record.
  struct process process;
  bool was_announced, has_exited, was_exit_told;
  int status;
  // Where its events are in the list for `poll`, or 0.
  size_t polled_at;
};

// Oldest first.
static struct entry *entries;
static size_t entry_count;
// Whether the runtime that attached last releases spooled output.
static bool runtime_releases;

// The link that points to the entry with that key, or else the one at the end.
static struct entry **find(const char *key) {
  struct entry **link = &entries;
  while (*link && strcmp((*link)->key, key) != 0) link = &(*link)->next;
  return link;
}

static struct entry *keep(const char *key, const char *record) {
  struct entry **link = find(key);
  if (!*link) {
    if (!(*link = malloc(sizeof **link))) abort();
    **link = (struct entry){.key = strdup(key), .process = {.ends = {-1, -1, -1}, .failure = -1}};
    entry_count++;
  }
  struct entry *entry = *link;
  free(entry->record);
  if (!entry->key || !(entry->record = strdup(record))) abort();
  return entry;
}

static void forget(struct entry *entry) {
  *find(entry->key) = entry->next;
  entry_count--;
  free_process(&entry->process);
  free(entry->key);
  free(entry->record);
  free(entry);
}

// After a signal the runtime reads on for only a moment, so it hears of an exit after the replay.
static void tell_exit(struct entry *entry) {
  struct spool **spools = entry->process.spools;
  if (!entry->was_announced || !entry->has_exited || entry->was_exit_told) return;
  if (is_replaying(spools[0]) || is_replaying(spools[1])) return;
  tell("exited %s %d", entry->key, entry->status);
  entry->was_exit_told = true;
}

static void announce(struct entry *entry) {
  const struct process *process = &entry->process;
  tell("started %s %d %s %d %d %d%s", entry->key, process->pid, process->has_terminal ? "terminal" : "pipes",
       process->ends[0], process->ends[1], process->ends[2], process->spools[0] ? " spooled" : "");
  entry->was_announced = true;
  entry->was_exit_told = false;
  tell_exit(entry);
}

static void attach(const struct request *request) {
  runtime_releases = request->is_spooled;
  discard_events();
  tell("attached %s %d", request->key, SUPERVISOR_VERSION);
  for (struct entry *entry = entries; entry; entry = entry->next) {
    tell("record %s %s", entry->key, entry->record);
    struct process *process = &entry->process;
    for (int each = 0; each < 2; each++) {
      if (process->spools[each]) rewind_spool(process->spools[each], &process->ends[STDOUT_FILENO + each]);
    }
    if (process->pid) announce(entry);
  }
}

static void start_process(const struct request *request) {
  struct process process;
  const char *failed = spawn(request, &process);
  if (failed) tell("refused %s %d %s", request->key, errno, failed);
  else keep(request->key, request->record)->process = process;
}

static void release_output(struct process *process, const size_t *sizes) {
  for (int each = 0; each < 2; each++) {
    if (process->spools[each]) release_spool(process->spools[each], sizes[each]);
  }
}

static void obey(const struct request *request) {
  const char *verb = request->verb;
  struct entry *entry = *find(request->key);
  if (strcmp(verb, "attach") == 0) attach(request);
  if (strcmp(verb, "sync") == 0) tell("synced %s", request->key);
  if (strcmp(verb, "keep") == 0) keep(request->key, request->record);
  if (strcmp(verb, "spawn") == 0 && !entry) start_process(request);
  if (!entry) return;
  struct process *process = &entry->process;
  if (strcmp(verb, "resize") == 0 && process->terminal) resize_terminal(process->terminal, request->size);
  if (strcmp(verb, "close-stdin") == 0 && !process->terminal) close_fd(&process->ends[STDIN_FILENO]);
  if (strcmp(verb, "release") == 0) release_output(process, request->released);
  if (strcmp(verb, "close") == 0) close_stdio(process);
  if (strcmp(verb, "forget") == 0) forget(entry);
}

static void read_requests(void) {
  static char bytes[16384];
  ssize_t size = read(REQUESTS_READ_FD, bytes, sizeof bytes);
  if (size > 0) take_requests(bytes, size, obey);
}

// For a process whose `failure` pipe has something to read, or was closed by its exec.
static void finish_start(struct entry *entry) {
  char failure[2048];
  ssize_t size = read(entry->process.failure, failure, sizeof failure);
  close_fd(&entry->process.failure);
  // A runtime that attached meanwhile has heard of it, and hears of its exit.
  if (entry->was_announced) return;
  if (size <= 0) return announce(entry);
  tell("failed %s %.*s", entry->key, (int)size, failure);
  forget(entry);
}

static void relay(struct entry *entry) {
  struct process *process = &entry->process;
  if (!process->terminal || relay_terminal(process->terminal, entry->has_exited)) return;
  close_terminal(process->terminal);
  process->terminal = NULL;
}

// Fills in the events that a process waits for, and returns how many there are.
static size_t poll_process(const struct process *process, struct pollfd *events) {
  if (process->failure >= 0) return *events = (struct pollfd){process->failure, POLLIN, 0}, 1;
  for (int each = 0; each < 2; each++) events[each] = poll_spool(process->spools[each]);
  if (process->terminal) return poll_terminal(process->terminal, &events[2]), 4;
  return events[0].fd >= 0 || events[1].fd >= 0 ? 2 : 0;
}

// Acts on the events that `poll_process` has filled in.
static void serve_process(struct entry *entry, const struct pollfd *events) {
  struct process *process = &entry->process;
  if (process->failure >= 0) {
    if (events[0].revents) finish_start(entry);
    return;
  }
  if (process->terminal && (events[2].revents || events[3].revents)) relay(entry);
  for (int each = 0; each < 2; each++) {
    if (events[each].revents) relay_spool(process->spools[each]);
  }
  if (!runtime_releases) release_output(process, (size_t[]){SIZE_MAX, SIZE_MAX});
  tell_exit(entry);
}

// Reaps the children that have ended, and exits if the container's command has. That one is left for
// the launcher, which so learns its status even if we are killed now.
static void reap(pid_t command) {
  for (;;) {
    siginfo_t info = {0};
    if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) || !info.si_pid) return;
    if (info.si_pid == command) exit(info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status);
    int status = 0;
    waitpid(info.si_pid, &status, 0);
    for (struct entry *entry = entries; entry; entry = entry->next) {
      if (entry->process.pid != info.si_pid || entry->has_exited) continue;
      entry->has_exited = true;
      entry->status = status;
      tell_exit(entry);
      relay(entry);
    }
  }
}

// The launcher signals the command itself, so a `pkill` or a `kill $PPID` that hits us is ignored.
// The hang-up of the container's terminal comes only to us, as the leader of its session.
static void take_signals(int signals, pid_t command) {
  for (struct signalfd_siginfo info; read(signals, &info, sizeof info) > 0;) {
    if (command && info.ssi_code == SI_KERNEL) kill(command, info.ssi_signo);
  }
  reap(command);
}

static bool open_pipe_at(int read_fd, int write_fd) {
  int ends[2];
  if (pipe2(ends, O_NONBLOCK) || dup2(ends[0], read_fd) < 0 || dup2(ends[1], write_fd) < 0) return false;
  return !close(ends[0]) && !close(ends[1]);
}

// Returns the descriptor from which signals are read, or -1.
static int set_up(void) {
  prctl(PR_SET_NAME, SUPERVISOR_NAME);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  closefrom(SUPERVISOR_READY_FD + 1);
  // Each command takes up to nine descriptors here. Commands inherit the limit.
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  // Commands would inherit one that is ignored.
  for (int each = 1; each < NSIG; each++) signal(each, SIG_DFL);
  if (!open_pipe_at(REQUESTS_READ_FD, REQUESTS_WRITE_FD) || !open_pipe_at(EVENTS_READ_FD, EVENTS_WRITE_FD)) return -1;
  return signalfd(-1, &all, SFD_NONBLOCK);
}

int supervise(pid_t command) {
  int signals = set_up();
  if (signals < 0) return perror("sandbar: cannot set up the supervisor"), 126;
  close(SUPERVISOR_READY_FD);
  reap(command);

  enum { SIGNALS, REQUESTS, EVENTS, FIRST_OF_ENTRIES };
  enum { MAX_EVENTS_OF_ENTRY = 4 };
  for (struct pollfd *events = NULL;;) {
    if (!(events = realloc(events, (FIRST_OF_ENTRIES + MAX_EVENTS_OF_ENTRY * entry_count) * sizeof *events))) abort();
    events[SIGNALS] = (struct pollfd){signals, POLLIN, 0};
    events[REQUESTS] = (struct pollfd){REQUESTS_READ_FD, POLLIN, 0};
    events[EVENTS] = (struct pollfd){flush_events() ? EVENTS_WRITE_FD : -1, POLLOUT, 0};
    size_t count = FIRST_OF_ENTRIES;
    for (struct entry *entry = entries; entry; entry = entry->next) {
      size_t own = poll_process(&entry->process, &events[count]);
      entry->polled_at = own ? count : 0;
      count += own;
    }
    if (poll(events, count, -1) < 0) continue;

    for (struct entry *entry = entries, *next; entry; entry = next) {
      next = entry->next;
      if (entry->polled_at) serve_process(entry, &events[entry->polled_at]);
    }
    if (events[SIGNALS].revents) take_signals(signals, command);
    if (events[REQUESTS].revents) read_requests();
  }
}
