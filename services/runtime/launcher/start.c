// Keeps the runtime and the supervisor running, as PID 1 or from a hook.
#include "stop.h"
#include "tree.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// How often a missing runtime or supervisor is tried again. The node agent's SIGCHLD comes sooner.
enum { RETRY_MS = 100 };

static int remove_entry(const char *path, const struct stat *stat, int type, struct FTW *walk) {
  (void)stat;
  // The files of services/protocol/runtime/readings.ts, which tell how the last container ended.
  bool is_readings = type == FTW_F && walk->level == 2 && strstr(path + walk->base, ".jsonl");
  if (walk->level > 0 && !is_readings) remove(path);
  return 0;
}

// The tmpfs outlives a container. A restarted one has lost its files, so it must lose its token too.
static void forget_claim(void) { nftw(STATE_DIR, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT); }

// With `tty: true`, leaves the terminal for the supervisor's session to take.
static void give_up_terminal(void) {
  if (!isatty(STDIN_FILENO) || ioctl(STDIN_FILENO, TIOCNOTTY)) return;
  // That has sent us these two. Ignoring a signal discards it.
  signal(SIGHUP, SIG_IGN), signal(SIGHUP, SIG_DFL);
  signal(SIGCONT, SIG_IGN), signal(SIGCONT, SIG_DFL);
}

// Waits for a signal, and returns the one that the command is to get now, or 0.
static int next_signal(struct stop *stop, bool has_to_retry) {
  sigset_t all;
  sigfillset(&all);
  struct timespec timeout = {.tv_nsec = (is_stopping(stop) ? STOP_LOOK_MS : RETRY_MS) * 1000000L};
  siginfo_t info;
  int signal = sigtimedwait(&all, &info, is_stopping(stop) || has_to_retry ? &timeout : NULL);
  if (signal <= 0 || signal == SIGCHLD) return release_stop(stop);
  if (!is_from_the_node(&info)) return signal;
  hold_stop(stop, signal);
  return release_stop(stop);
}

// A child that has ended and is not reaped yet, or 0.
static pid_t ended_child(void) {
  siginfo_t info = {0};
  waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT);
  return info.si_pid;
}

// With no `argv` there is no command, and it goes on for as long as the container lasts.
static int keep_running(char **argv, bool with_runtime) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  // In a pod that shares its process namespace, we are not PID 1.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  hide_io_uring();
  give_up_terminal();
  // The node agent may replace any other folder.
  char *workdir = getcwd(NULL, 0) ?: "/";
  if (chdir("/")) return perror("sandbar: cannot enter /"), 126;
  if (argv && !serve_probes()) return perror("sandbar: cannot serve probes"), 126;

  struct runtime runtime = {.pid = with_runtime ? -1 : 0, .socket = -1};
  struct tree tree = {
      .argv = argv,
      .workdir = workdir,
      .is_awaited = is_restoring(),
      .unadopted_exit_code = 128 + SIGKILL,
  };
  struct stop stop = {0};

  for (int code;;) {
    bool is_news = runtime.pid < 0 || !tree.supervisor;
    if (runtime.pid < 0) start_runtime(&runtime, workdir);
    if (!tree.supervisor && (code = provide_supervisor(&tree, &runtime)) != GOES_ON) return code;
    if (is_news && tree.supervisor) announce_supervisor(&runtime, tree.supervisor, tree.origin);

    int signal = next_signal(&stop, runtime.pid < 0 || !tree.supervisor);
    if (signal && argv) {
      // A command that is paused, or not there, cannot answer the kubelet's stop signal. The node
      // agent ends the rest.
      if (!tree.command || is_restoring() || access(PAUSED_MARK, F_OK) == 0) return 128 + signal;
      kill(tree.command, signal);
    }

    for (pid_t pid; (pid = ended_child());) {
      if ((code = reap_child(&tree, pid)) != GOES_ON) return code;
      if (pid == runtime.pid) runtime.pid = -1;
    }
    if (argv && is_overdue(&stop)) return 128 + SIGKILL;
  }
}

int start(bool with_runtime, bool has_command, char **given) {
  refuse_tracing();
  struct image image = await_agent();
  // Kubernetes' rule: `command` replaces the entrypoint and the cmd, `args` only the cmd.
  char **argv = has_command ? given : concat(image.entrypoint, given[0] ? given : image.cmd);
  if (!argv[0]) {
    fputs("sandbar: neither the pod nor the image names a command\n", stderr);
    return 127;
  }
  if (with_runtime) forget_claim();
  return keep_running(argv, with_runtime);
}

int detach(char **next_hook) {
  forget_claim();
  pid_t pid = fork();
  if (pid < 0) return perror("sandbar: cannot fork"), 126;
  if (pid == 0) {
    setsid();
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    int log = open("/proc/1/fd/2", O_WRONLY | O_NOCTTY | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    dup2(log < 0 ? nothing : log, STDERR_FILENO);
    return keep_running(NULL, true);
  }
  if (!next_hook) return 0;
  execvp(next_hook[0], next_hook);
  fprintf(stderr, "sandbar: cannot run %s: %s\n", next_hook[0], strerror(errno));
  return 127;
}
