// Starts one of the runtime's commands, as a child of the supervisor.
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// The child's end of its `failure` pipe.
enum { FAILURE_FD = 3 };

void close_fd(int *fd) {
  int error = errno;
  if (*fd >= 0) close(*fd);
  *fd = -1;
  errno = error;
}

void close_stdio(struct process *process) {
  for (int fd = 0; fd <= STDERR_FILENO; fd++) close_fd(&process->ends[fd]);
  if (process->terminal) close_terminal(process->terminal);
  process->terminal = NULL;
  for (int each = 0; each < 2; each++) {
    if (process->spools[each]) close_spool(process->spools[each]);
  }
}

void free_process(struct process *process) {
  close_stdio(process);
  close_fd(&process->failure);
  for (int each = 0; each < 2; each++) {
    if (process->spools[each]) free_spool(process->spools[each]);
  }
}

static void check(bool has_failed, const char *action, const char *subject) {
  if (!has_failed) return;
  int error = errno;
  // Short enough to be written, and read, in one piece.
  char text[2048];
  int size = snprintf(text, sizeof text, "%d cannot %s %.1500s: %s", error, action, subject, strerror(error));
  _exit(write(FAILURE_FD, text, size) > 0 && error == ENOENT ? 127 : 126);
}

// Linux does not enforce this limit, but every descendant inherits it and /proc shows it. That
// lets the runtime find the ones that left their parent and their session.
static void set_mark(const char *mark) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_LOCKS, &limit)) return;
  limit.rlim_cur = strtoull(mark, NULL, 10);
  setrlimit(RLIMIT_LOCKS, &limit);
}

// Some nodes allow a billion open files, and a program that closes each possible one then seems to hang.
// The hard limit stays.
static void cap_open_files(void) {
  enum { MOST_FILES = 1 << 20 };
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur <= MOST_FILES) return;
  limit.rlim_cur = MOST_FILES;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// When memory runs out, a command should die before the runtime does.
static void offer_to_oom_killer(void) {
  int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (fd >= 0) dprintf(fd, "1000");
}

// Gives the user its stdio too, so that it can open /dev/stdout.
static void become_user(const struct request *request) {
  char *identity = request->identity, *rest;
  gid_t *groups = calloc(strlen(identity), sizeof *groups);
  size_t count = 0;
  uid_t uid = strtoul(identity, &rest, 10);
  while (groups && *rest == ':') groups[count++] = strtoul(rest + 1, &rest, 10);
  int first = request->has_stdin || request->has_terminal ? STDIN_FILENO : STDOUT_FILENO;
  for (int fd = first; fd <= STDERR_FILENO; fd++) check(fchown(fd, uid, -1), "own", "its stdio");
  errno = EINVAL;
  check(!count || setgroups(count, groups) || setgid(groups[0]) || setuid(uid), "become", identity);
}

static _Noreturn void become_command(const struct request *request, const int *stdio, int failure) {
  setsid();
  for (int fd = 0; fd <= STDERR_FILENO; fd++) dup2(stdio[fd], fd);
  dup2(failure, FAILURE_FD);
  fcntl(FAILURE_FD, F_SETFD, FD_CLOEXEC);
  // At once, since a step below can hang on a mount, and other commands wait for their pipes to close.
  closefrom(FAILURE_FD + 1);
  if (request->has_terminal) check(ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take", "its terminal");
  umask(022);
  set_mark(request->mark);
  cap_open_files();
  offer_to_oom_killer();
  if (request->identity) become_user(request);
  check(chdir(request->cwd), "enter", request->cwd);
  unblock_signals();
  const char *program = request->argv[0] ?: "";
  // It is the command's own PATH that is searched.
  environ = request->env;
  check(execvp(program, request->argv), "run", program);
  _exit(126);
}

// Fills in the runtime's ends and the command's. These are real pipes: `> /dev/stdout` fails on a socket.
static bool open_pipes(bool has_stdin, int *ends, int *stdio) {
  if (!has_stdin && (stdio[STDIN_FILENO] = open("/dev/null", O_RDONLY)) < 0) return false;
  for (int fd = has_stdin ? STDIN_FILENO : STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
    int pair[2], is_output = fd != STDIN_FILENO;
    if (pipe(pair)) return false;
    stdio[fd] = pair[is_output];
    ends[fd] = pair[!is_output];
  }
  return true;
}

static bool open_spools(struct process *process) {
  for (int each = 0; each < 2; each++) {
    int *end = &process->ends[STDOUT_FILENO + each];
    if (*end >= 0 && !(process->spools[each] = open_spool(end))) return false;
  }
  return true;
}

const char *spawn(const struct request *request, struct process *process) {
  *process = (struct process){.ends = {-1, -1, -1}, .has_terminal = request->has_terminal};
  int stdio[3] = {-1, -1, -1}, failure[2] = {-1, -1}, *ends = process->ends;
  const char *failed = NULL;
  if (request->has_terminal) {
    process->terminal = open_terminal(request->size, &ends[STDIN_FILENO], &ends[STDOUT_FILENO], stdio);
    if (!process->terminal) failed = "open a terminal";
  } else if (!open_pipes(request->has_stdin, ends, stdio)) {
    failed = "create a pipe";
  }
  if (!failed && request->is_spooled && !open_spools(process)) failed = "create a pipe";
  if (!failed && pipe(failure)) failed = "create a pipe";
  if (!failed && (process->pid = fork()) < 0) failed = "fork";
  if (!failed && process->pid == 0) {
    become_command(request, request->has_terminal ? (int[]){*stdio, *stdio, *stdio} : stdio, failure[1]);
  }

  for (int fd = 0; fd <= STDERR_FILENO; fd++) close_fd(&stdio[fd]);
  close_fd(&failure[1]);
  process->failure = failure[0];
  if (failed) free_process(process);
  return failed;
}
