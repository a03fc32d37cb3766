// Stands in for libfuse's fusermount, which needs a right to mount that no sandbox has. It asks the node
// agent's FUSE broker instead. The launcher becomes this when it is run by that name, through a link.
//
// fusermount [-o <options>] [--] <folder>   mounts, and sends the device to the socket in $_FUSE_COMMFD
// fusermount -u [-z] [-q] [--] <folder>     unmounts
//
// A request is one packet with a folder's descriptor. It is `m` and the options, for that folder, or `u`
// or the lazy `z` and a name in it. The reply is `+`, with the device after a mount, or `-` and the cause.
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define BROKER_SOCKET RUNTIME_DIR "/fuse.sock"
#define USAGE "usage: fusermount [-o <options>] <folder> | -u [-z] [-q] <folder>\n"

static const char *mount_point;
static bool is_quiet;

static _Noreturn void fail(const char *cause) {
  if (!is_quiet) fprintf(stderr, "fusermount: %s: %s\n", mount_point, cause);
  exit(1);
}

static int or_fail(int result) { return result >= 0 ? result : (fail(strerror(errno)), -1); }

// Sends or receives one packet, with a descriptor.
static ssize_t transfer(int socket, bool sends, char *bytes, size_t size, int *fd) {
  union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof *fd)];
  } control = {.header = {CMSG_LEN(sizeof *fd), SOL_SOCKET, SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), fd, sizeof *fd);
  struct msghdr message = {NULL, 0, &(struct iovec){bytes, size}, 1, &control, sizeof control};
  ssize_t done = sends ? sendmsg(socket, &message, MSG_NOSIGNAL) : recvmsg(socket, &message, 0);
  memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
  return done;
}

// Returns the descriptor that comes with the reply, or -1.
static int ask_broker(char verb, const char *text, const char *path) {
  int folder = or_fail(open(path, O_PATH | O_DIRECTORY)), device = -1;
  int broker = or_fail(socket(AF_UNIX, SOCK_SEQPACKET, 0));
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = BROKER_SOCKET};
  if (connect(broker, (struct sockaddr *)&address, sizeof address)) {
    fail(errno == ENOENT ? "FUSE takes a pool with the option `containers`" : "the node does not answer");
  }
  char *request, reply[512] = "";
  int size = or_fail(asprintf(&request, "%c%s", verb, text));
  // A refusal can come before the request is read.
  transfer(broker, true, request, size, &folder);
  close(folder);
  if (transfer(broker, false, reply, sizeof reply - 1, &device) <= 0) fail("the node does not answer");
  if (*reply != '+') fail(reply + 1);
  close(broker);
  return device;
}

static void unmount(bool is_lazy) {
  ask_broker(is_lazy ? 'z' : 'u', basename(strdup(mount_point)), dirname(strdup(mount_point)));
}

// Waits until the server has gone, and unmounts unless it did so itself.
static void unmount_after(int server) {
  setsid();
  for (char byte; read(server, &byte, 1) > 0;) continue;
  is_quiet = true;
  if (open(mount_point, O_RDONLY) < 0 && (errno == ENOTCONN || errno == ECONNABORTED)) unmount(true);
}

int fusermount(int argc, char **argv) {
  static const struct option names[] = {
      {"unmount", 0, NULL, 'u'}, {"lazy", 0, NULL, 'z'},    {"quiet", 0, NULL, 'q'},
      {"help", 0, NULL, 'h'},    {"version", 0, NULL, 'V'}, {"comm-fd", 1, NULL, 'c'},
      {0},
  };
  char *options = "", *server = getenv("_FUSE_COMMFD");
  bool unmounts = false, is_lazy = false;
  for (int letter; (letter = getopt_long(argc, argv, "o:uzqhV", names, NULL)) != -1;) {
    if (letter == 'o') options = optarg;
    else if (letter == 'c') server = optarg;
    else if (letter == 'u') unmounts = true;
    else if (letter == 'z') is_lazy = true;
    else if (letter == 'q') is_quiet = true;
    else if (letter == 'V') return puts("fusermount3 version: 3 (Sandbar)") < 0;
    else return fputs(USAGE, stderr), 1;
  }
  if (optind != argc - 1) return fputs(USAGE, stderr), 1;
  mount_point = argv[optind];
  if (unmounts) return unmount(is_lazy), 0;
  if (!server) fail("only a FUSE server can mount, by setting _FUSE_COMMFD");

  // Now, while no server has to answer for it.
  mount_point = realpath(mount_point, NULL) ?: mount_point;
  int device = ask_broker('m', options, mount_point);
  if (transfer(atoi(server), true, "", 1, &device) < 0) return unmount(true), 1;
  close(device);
  if (strstr(options, "auto_unmount")) unmount_after(atoi(server));
  return 0;
}
