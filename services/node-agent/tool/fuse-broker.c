// Makes a sandbox's FUSE mounts for it. The sandbox can neither mount in its own namespace nor open the
// device, so every one of its FUSE connections is known here, and can be aborted.
//
// node-tool fuse-broker <runtime volume> <launcher's PID> [<cgroup>...]
//   Descriptor 3 is the launcher's folder in /proc. It exits once it listens, and leaves a process in those
//   cgroups that lasts as long as the container does, also through restarts of the node agent.
#include "nesting.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

// In the runtime volume. As in services/runtime/launcher/fusermount.c and services/node-agent/nesting/fuse.ts.
#define SOCKET "fuse.sock"
#define IN_USE_MARK "fuse-in-use"
#define ABORT_MARK "fuse-abort"

// Our work counts against no limit of the sandbox's, so it is paced.
enum { MAX_CONNECTIONS = 64, LOOK_MS = 500, PAUSE_MS = 20 };

// The folders in fusectl of the sandbox's connections. Unlike its number, one never passes to another's.
static int connections[MAX_CONNECTIONS], connection_count;
static const char *launcher_pid;

static void forget_ended_connections(void) {
  int before = connection_count;
  for (int i = connection_count - 1; i >= 0; i--) {
    if (faccessat(connections[i], "abort", F_OK, 0) == 0) continue;
    close(connections[i]);
    connections[i] = connections[--connection_count];
  }
  if (before > 0 && connection_count == 0) unlink(IN_USE_MARK);
}

static void abort_connections(void) {
  for (int i = 0; i < connection_count; i++) {
    int file = openat(connections[i], "abort", O_WRONLY);
    dprintf(file, "1");
    close(file);
  }
}

// Waits until there is something to read. Meanwhile it looks after the connections, and ends with the container.
static void await(int fd) {
  for (bool is_ready = false; !is_ready;) {
    is_ready = poll(&(struct pollfd){fd, POLLIN, 0}, 1, LOOK_MS) > 0;
    // The launcher loses its namespaces as it starts to exit. It cannot finish while any process waits
    // for a FUSE server, as one that waits for itself does for ever.
    bool has_ended = faccessat(LAUNCHER_FOLDER, "ns/mnt", F_OK, 0) < 0;
    if (has_ended || unlink(ABORT_MARK) == 0) abort_connections();
    if (has_ended) exit(0);
    forget_ended_connections();
  }
}

static bool record_connection(int fusectl, unsigned number) {
  if (connection_count == MAX_CONNECTIONS) return false;
  char name[16];
  snprintf(name, sizeof name, "%u", number);
  int folder = openat(fusectl, name, O_PATH | O_DIRECTORY);
  if (folder < 0) return false;
  connections[connection_count++] = folder;
  // A link, since the sandbox could hold up whoever opens a file, by a lease.
  return connection_count > 1 || symlink(launcher_pid, IN_USE_MARK) == 0;
}

// Only a child touches the client: even to close a descriptor that it sent can wait for a FUSE server.
// The sandbox can stop or kill that child, which holds up only its own mounts.
static void serve_next(int listener, int fusectl) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends)) return;
  if (fork() == 0) serve_fuse_request(or_exit(accept(listener, NULL, NULL), "accept"), ends[1]);
  close(ends[1]);
  for (unsigned number; await(ends[0]), read(ends[0], &number, sizeof number) > 0;) {
    bool is_recorded = number && record_connection(fusectl, number);
    send(ends[0], &is_recorded, sizeof is_recorded, MSG_NOSIGNAL);
  }
  close(ends[0]);
}

// -1 on a node with no FUSE, where each mount then fails with its cause.
static int mount_fusectl(void) {
  int context = fsopen("fusectl", 0);
  fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
  return fsmount(context, 0, 0);
}

static void join_cgroup(const char *folder) {
  int cgroup = or_exit(open(folder, O_PATH), "open a cgroup");
  int processes = or_exit(openat(cgroup, "cgroup.procs", O_WRONLY), "join a cgroup");
  or_exit(dprintf(processes, "0"), "join a cgroup");
  close(processes), close(cgroup);
}

int fuse_broker(int argc, char **argv) {
  if (argc < 2) return fputs("usage: node-tool fuse-broker <volume> <pid> [<cgroup>...]\n", stderr), 2;
  launcher_pid = argv[1];
  umask(0);
  or_exit(chdir(argv[0]), "enter the runtime volume");
  unlink(SOCKET), unlink(IN_USE_MARK), unlink(ABORT_MARK);
  int listener = or_exit(socket(AF_UNIX, SOCK_SEQPACKET, 0), "make a socket");
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET};
  or_exit(bind(listener, (struct sockaddr *)&address, sizeof address), "listen");
  or_exit(listen(listener, MAX_CONNECTIONS), "listen");
  for (int i = 2; i < argc; i++) join_cgroup(argv[i]);
  int processes = open_namespace("ns/pid"), fusectl = mount_fusectl();
  if (or_exit(fork(), "fork") > 0) return 0;

  setsid();
  signal(SIGCHLD, SIG_IGN);
  prctl(PR_SET_DUMPABLE, 0);
  // Our children are born there, so a FUSE server is told its callers' PIDs as the sandbox knows them.
  or_exit(setns(processes, CLONE_NEWPID), "enter the container");
  int nothing = or_exit(open("/dev/null", O_RDWR), "open /dev/null");
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(nothing, fd);
  for (;; usleep(PAUSE_MS * 1000)) {
    await(listener);
    serve_next(listener, fusectl);
  }
}
