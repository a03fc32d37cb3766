// What the launcher's files share. Each includes this first.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

// As in services/protocol/runtime/layout.ts.
#define RUNTIME_DIR "/mnt/envd"
#define STATE_DIR "/mnt/envd-state"
#define LAUNCHER RUNTIME_DIR "/launcher"
#define RESTORING_MARK RUNTIME_DIR "/restoring"
#define RESTORED_PID_FILE RUNTIME_DIR "/restored-pid"
#define SUPERVISOR_NAME "sandbar-super"
#define AGENT_SOCKET RUNTIME_DIR "/agent.sock"
// As in services/node-agent/freezer.ts.
#define FROZEN_MARK RUNTIME_DIR "/frozen"
#define PAUSED_MARK RUNTIME_DIR "/paused"

// The start of a command line for our own Node. It has a small heap and no optimizing compilers,
// since every sandbox pays for them.
#define NODE                                                                        \
  RUNTIME_DIR "/lib/ld.so", "--library-path", RUNTIME_DIR "/lib", RUNTIME_DIR "/node", \
      "--max-semi-space-size=1", "--no-opt", "--no-maglev", "--v8-pool-size=1"

// How often a probe that waits looks whether the sandbox has been frozen.
enum { PROBE_LOOK_MS = 20 };

// The supervisor closes this descriptor once the runtime can attach.
enum { SUPERVISOR_READY_FD = 3 };

// What the container's image would run. Both lists end with NULL.
struct image {
  char **entrypoint;
  char **cmd;
};

// process.c

// Joins two lists that end with NULL into a new one.
char **concat(char **first, char **second);
// The environment for our Node: only SANDBAR_*. The image's NODE_OPTIONS or LD_PRELOAD are not meant for it.
char **node_environment(void);
// The exit code that a shell would give for a status of waitpid.
int exit_code(int status);
// For a process that stays awake in a frozen sandbox: keeps even root from running code in it, by ptrace
// or /proc/<pid>/mem. That closes its /proc/<pid>/environ and fd too. It lasts until an exec.
void refuse_tracing(void);
void unblock_signals(void);
// The monotonic clock.
long long milliseconds_now(void);

// agent.c

// Returns once the node agent has released the pod.
struct image await_agent(void);
// Reads the agent's reply: NUL-terminated fields, each led by a letter. `e` is for a word of the
// image's entrypoint, `c` for one of its cmd. The field `.` ends it.
bool parse_reply(char *reply, size_t size, struct image *image);

// io-uring.c

// Makes io_uring's calls fail with ENOSYS, here and in all descendants. Linux takes such a filter only
// from a container that has CAP_SYS_ADMIN or may not gain privileges. We never ask for the latter, which
// would end sudo, so in other containers the runtime's seccomp profile decides.
void hide_io_uring(void);

// start.c

// Waits for the node agent, then runs the container's command until it ends.
int start(bool with_runtime, bool has_command, char **given);
// Leaves the runtime running in the background, then becomes the template's own hook, if there is one.
// The kubelet waits until a hook's output is closed.
int detach(char **next_hook);

// probe.c

bool is_frozen(void);
// Whether the node agent is replacing the container's processes.
bool is_restoring(void);
// Whether the sandbox is frozen or being restored, so that every probe has to pass.
bool probes_must_pass(void);

// probe-server.c

// Serves the container's probes, if it has any. It uses threads, since every other process can be
// frozen. Call it with all signals blocked.
bool serve_probes(void);
// Serves one of the kubelet's connections.
void probe_answer(int kubelet);
// Sends the app a probe. Returns its HTTP status, 200 for a bare connection, or 502.
int probe_ask(int app, int kubelet, const char *head, const char *host);

// watch.c

// Carries out the requests on standard input. Returns 0 once the runtime has hung up.
int watch_obey(int inotify);

// Subcommands, each described at the top of its own file. They return the exit code.

int fusermount(int argc, char **argv);
int probe(int argc, char **argv);
int supervise(pid_t command);
int watch(void);
int xattrs(int argc, char **argv);
