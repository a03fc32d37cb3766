// One request to the FUSE broker. services/runtime/launcher/fusermount.c has the protocol.
//
// It is read only once we are in the sandbox's user namespace, and so have no power on the node. A filesystem
// that is made there answers nobody outside: the node's own processes get EACCES, and never wait for it.
#include "nesting.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_REQUEST_BYTES = 4096, TIMEOUT_SECONDS = 10 };
enum { CLIENT = 3, BROKER, DEVICE };

#define COUNT(array) (sizeof array / sizeof *array)

// What the launcher, the runtime and CRIU look for, with all below it.
static const char *RESERVED[] = {"/proc", "/sys", "/dev", "/mnt/envd", "/mnt/envd-state"};

// The options with no value. `is_for_filesystem` ones are passed on, and the others set or clear attributes.
static const struct flag {
  const char *name;
  bool is_for_filesystem;
  unsigned sets, clears;
} FLAGS[] = {
    {"allow_other", true},
    {"default_permissions", true},
    {"sync", true},
    {"async", true},
    {"dirsync", true},
    {"ro", true, .sets = MOUNT_ATTR_RDONLY},
    {"rw", true, .clears = MOUNT_ATTR_RDONLY},
    {"noexec", .sets = MOUNT_ATTR_NOEXEC},
    {"exec", .clears = MOUNT_ATTR_NOEXEC},
    {"noatime", .sets = MOUNT_ATTR_NOATIME},
    {"atime", .clears = MOUNT_ATTR_NOATIME},
    {"relatime", .clears = MOUNT_ATTR_NOATIME},
    {"nodiratime", .sets = MOUNT_ATTR_NODIRATIME},
    {"nosuid"},
    {"nodev"},
    // mount.fuse3 adds these two by itself, and the usual fusermount too gives users neither.
    {"suid"},
    {"dev"},
    {"nonempty"},
    {"auto_unmount"},
};

static _Noreturn void refuse(const char *cause, const char *detail) {
  dprintf(CLIENT, "-%s%s%s", cause, detail ? ": " : "", detail ?: "");
  _exit(EXIT_REFUSED);
}

static long or_refuse(long result, const char *cause) { return result >= 0 ? result : (refuse(cause, strerror(errno)), -1); }

union descriptor_message {
  struct cmsghdr header;
  char room[CMSG_SPACE(sizeof(int))];
};

// Reads the request's text, and returns the folder that came with it.
static int receive(char *text) {
  union descriptor_message control = {0};
  struct iovec bytes = {text, MAX_REQUEST_BYTES};
  struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t size = or_refuse(recvmsg(CLIENT, &message, 0), "no request");
  if (message.msg_flags & MSG_TRUNC) refuse("the options are longer than 4 KiB", NULL);
  if (size < 1 || control.header.cmsg_type != SCM_RIGHTS) refuse("the request names no folder", NULL);
  text[size] = '\0';
  int folder;
  memcpy(&folder, CMSG_DATA(&control.header), sizeof folder);
  return folder;
}

static void send_device(void) {
  union descriptor_message control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &(int){DEVICE}, sizeof(int));
  struct iovec bytes = {"+", 1};
  struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  sendmsg(CLIENT, &message, MSG_NOSIGNAL);
}

// With no mask, FUSE tells anyone a file's device and mount. Its server is never asked.
static struct statx describe(int folder, const char *name, unsigned mask) {
  struct statx found;
  int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC;
  or_refuse(statx(folder, name, flags, mask, &found), "cannot examine the mount point");
  return found;
}

static bool is_within(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

static void demand_mount_point(int folder, struct ucred caller) {
  char link[32], path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
  or_refuse(readlink(link, path, sizeof path - 1), "cannot examine the mount point");
  for (size_t i = 0; i < COUNT(RESERVED); i++) {
    if (strcmp(path, "/") == 0 || is_within(path, RESERVED[i]) || is_within(RESERVED[i], path)) {
      refuse("no mount may cover this, or lie within it", RESERVED[i]);
    }
  }
  struct statx found = describe(folder, "", STATX_TYPE | STATX_MODE | STATX_UID | STATX_GID);
  if (!S_ISDIR(found.stx_mode)) refuse("the mount point is not a folder", NULL);
  bool may_write = found.stx_mode & (found.stx_gid == caller.gid ? S_IWGRP : S_IWOTH);
  if (caller.uid != 0 && caller.uid != found.stx_uid && (!may_write || found.stx_mode & S_ISVTX)) {
    refuse("you may not write to the mount point", NULL);
  }
}

// Takes the first option off a list. A backslash keeps a comma in one.
static char *next_option(char **list) {
  char *option = *list, *from = option, *to = option;
  if (!*option) return NULL;
  for (; *from && *from != ','; *to++ = *from++) from += *from == '\\' && from[1];
  *list = from + (*from == ',');
  *to = '\0';
  return option;
}

static void set_text(int context, const char *name, const char *value) {
  or_refuse(fsconfig(context, FSCONFIG_SET_STRING, name, value, 0), name);
}

static void set_number(int context, const char *name, unsigned value) {
  char text[16];
  snprintf(text, sizeof text, "%u", value);
  set_text(context, name, text);
}

// Returns the mount's attributes.
static unsigned apply_options(int context, char *options) {
  unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
  for (char *value; (value = next_option(&options));) {
    char *name = strsep(&value, "=");
    const struct flag *flag = FLAGS;
    while (flag < FLAGS + COUNT(FLAGS) && strcmp(flag->name, name)) flag++;
    if (!value && flag < FLAGS + COUNT(FLAGS)) {
      if (flag->is_for_filesystem) or_refuse(fsconfig(context, FSCONFIG_SET_FLAG, name, NULL, 0), name);
      attributes = (attributes | flag->sets) & ~flag->clears;
    } else if (value && strcmp(name, "fsname") == 0) {
      // Linux takes 255 bytes, and this is only a label.
      set_text(context, "source", strndupa(value, NAME_MAX));
    } else if (value && (strcmp(name, "subtype") == 0 || strcmp(name, "max_read") == 0)) {
      set_text(context, name, value);
    } else if (*name) {
      refuse("unknown option", name);
    }
  }
  return attributes;
}

// Returns once the broker's records are current, and whether they now have this connection. 0 is for none.
static bool tell_broker(unsigned number) {
  bool is_recorded = false;
  return write(BROKER, &number, sizeof number) > 0 && read(BROKER, &is_recorded, sizeof is_recorded) > 0 && is_recorded;
}

static void mount_fuse(int folder, char *options, struct ucred caller) {
  demand_mount_point(folder, caller);
  int context = or_refuse(fsopen("fuse", 0), "the node has no FUSE");
  unsigned attributes = apply_options(context, options);
  set_number(context, "fd", DEVICE);
  set_text(context, "rootmode", "40000");
  set_number(context, "user_id", caller.uid);
  set_number(context, "group_id", caller.gid);
  or_refuse(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0), "cannot make the filesystem");
  int mount = or_refuse(fsmount(context, 0, attributes), "cannot make the filesystem");

  if (!tell_broker(describe(mount, "", 0).stx_dev_minor)) refuse("a sandbox may have 64 FUSE mounts", NULL);
  if (move_mount(mount, "", folder, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0) {
    refuse("cannot mount there", errno == EINVAL ? "it is inside a container" : strerror(errno));
  }
  send_device();
}

// The user whose FUSE mount has this ID. -1 for any other kind of mount.
static long owner_of_mount(unsigned long long id) {
  FILE *mounts = fopen("/proc/self/mountinfo", "r");
  char *line = NULL;
  for (size_t room; mounts && getline(&line, &room, mounts) > 0;) {
    char *type = strstr(line, " - ");
    if (strtoull(line, NULL, 10) != id || !type) continue;
    char *owner = strstr(strrchr(line, ' '), ",user_id=");
    bool is_fuse = strncmp(type, " - fuse ", 8) == 0 || strncmp(type, " - fuse.", 8) == 0;
    return is_fuse && owner ? atol(owner + strlen(",user_id=")) : -1;
  }
  return -1;
}

// It goes by name, since an open mount is busy. No mount point that is reserved can come to have that name.
static void unmount_fuse(int parent, const char *name, bool is_lazy, struct ucred caller) {
  if (!*name || strchr(name, '/') || strcmp(name, "..") == 0) refuse("no FUSE filesystem is mounted there", NULL);
  long owner = owner_of_mount(describe(parent, name, 0).stx_mnt_id);
  if (owner < 0) refuse("no FUSE filesystem is mounted there", NULL);
  if (caller.uid != 0 && caller.uid != owner) refuse("another user has mounted it", NULL);
  or_refuse(fchdir(parent), "cannot unmount");
  or_refuse(umount2(name, UMOUNT_NOFOLLOW | (is_lazy ? MNT_DETACH : 0)), "cannot unmount");
  tell_broker(0);
  dprintf(CLIENT, "+");
}

_Noreturn void serve_fuse_request(int client, int broker) {
  alarm(TIMEOUT_SECONDS);
  int users = open_namespace("ns/user"), mounts = open_namespace("ns/mnt");
  // These are all above DEVICE, as the broker holds its own first.
  dup2(client, CLIENT), dup2(broker, BROKER);
  or_refuse(setns(users, CLONE_NEWUSER), "cannot enter the sandbox");
  // The node's device, by the node's cgroups. Linux wants it opened in the filesystem's user namespace.
  dup2(or_refuse(open("/dev/fuse", O_RDWR), "cannot open the node's /dev/fuse"), DEVICE);
  or_refuse(setns(mounts, CLONE_NEWNS), "cannot enter the sandbox");
  or_refuse(close_range(DEVICE + 1, ~0U, 0), "cannot enter the sandbox");
  or_refuse(setgroups(0, NULL) | setresgid(0, 0, 0) | setresuid(0, 0, 0), "cannot enter the sandbox");
  prctl(PR_SET_DUMPABLE, 0);

  struct ucred caller;
  or_refuse(getsockopt(CLIENT, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller}), "who is calling");
  static char request[MAX_REQUEST_BYTES + 1];
  int folder = receive(request);
  if (*request == 'm') mount_fuse(folder, request + 1, caller);
  else unmount_fuse(folder, request + 1, *request == 'z', caller);
  _exit(0);
}
