// Prepares a container, whose launcher still waits, for containers of its own. See docs/containers.md.
//
// node-tool allow-nesting <root's UID> <root's GID>
//   Descriptor 3 is the launcher's folder in /proc. The IDs are the node's.
#include "nesting.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

// From <linux/fs.h>, which older libcs cannot include beside <sys/mount.h>.
#ifndef FS_IOC_SETFLAGS
#define FS_IOC_SETFLAGS _IOW('f', 2, long)
#endif
#ifndef FS_IOC_GETFLAGS
#define FS_IOC_GETFLAGS _IOR('f', 1, long)
#endif
#define IMMUTABLE_FLAG 0x10

// Of each kind. They also count towards the node's limit, which all new pods need room under.
#define MAX_NAMESPACES 256
#define FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW)

long or_exit(long result, const char *what) {
  if (result >= 0) return result;
  fprintf(stderr, "cannot %s: %s\n", what, strerror(errno));
  exit(EXIT_FAILURE);
}

int open_namespace(const char *path) { return or_exit(openat(LAUNCHER_FOLDER, path, O_RDONLY), "find the container"); }

// A mount that is nowhere yet. `options` are names and values in turn, up to a NULL.
static int new_mount(const char *type, unsigned attributes, const char **options) {
  int context = or_exit(fsopen(type, 0), "make a filesystem");
  for (; *options; options += 2) {
    or_exit(fsconfig(context, FSCONFIG_SET_STRING, options[0], options[1], 0), "set a mount option");
  }
  or_exit(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0), "make a filesystem");
  return or_exit(fsmount(context, 0, MOUNT_ATTR_NOSUID | attributes), "mount");
}

static int make_folder(int parent, const char *name) {
  if (mkdirat(parent, name, 0755) < 0 && errno != EEXIST) or_exit(-1, "make a folder in /dev");
  return or_exit(openat(parent, name, FOLDER), "open a folder in /dev");
}

static void mount_on(int folder, int mount) {
  or_exit(move_mount(mount, "", folder, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH), "mount in /dev");
}

// Whoever has a mount namespace of their own can remove or rename another's mount points, unless those
// are immutable. The launcher, its probes and CRIU rely on these. overlayfs keeps the flag to itself.
static void pin_mount_points(void) {
  int root = or_exit(open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE), "look under the mounts");
  struct statfs filesystem;
  or_exit(fstatfs(root, &filesystem), "examine /");
  if (filesystem.f_type != OVERLAYFS_SUPER_MAGIC) errno = ENOTSUP, or_exit(-1, "do without overlayfs");
  struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
  or_exit(mount_setattr(root, "", AT_EMPTY_PATH, &writable, sizeof writable), "look under the mounts");

  int mnt = or_exit(openat(root, "mnt", FOLDER), "open /mnt");
  int points[] = {
      openat(root, "proc", FOLDER), openat(root, "sys", FOLDER),      openat(root, "dev", FOLDER),
      openat(mnt, "envd", FOLDER),  openat(mnt, "envd-state", FOLDER),
  };
  for (size_t i = 0; i < sizeof points / sizeof *points; i++) {
    // A sandbox with no runtime has no state.
    if (points[i] < 0) continue;
    int flags;
    or_exit(ioctl(points[i], FS_IOC_GETFLAGS, &flags), "pin a mount point");
    flags |= IMMUTABLE_FLAG;
    or_exit(ioctl(points[i], FS_IOC_SETFLAGS, &flags), "pin a mount point");
  }
}

// /dev is a new tmpfs in each container, so neither an image nor a saved state has put a link there.
static void fill_dev(int sys, uid_t root_uid, gid_t root_gid) {
  // Container runtimes let every container open this device. Its file works only on a filesystem of the node's.
  int net = new_mount("tmpfs", MOUNT_ATTR_NOEXEC, (const char *[]){"mode", "755", "nr_inodes", "2", NULL});
  or_exit(mknodat(net, "tun", S_IFCHR | 0666, makedev(10, 200)), "make /dev/net/tun");
  int proc = new_mount("proc", MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC, (const char *[]){NULL});
  int scratch = new_mount("tmpfs", MOUNT_ATTR_NODEV, (const char *[]){"mode", "1777", "size", "64m", NULL});

  int dev = or_exit(open("/dev", FOLDER), "open /dev");
  setfsgid(root_gid), setfsuid(root_uid);
  mount_on(make_folder(dev, "net"), net);
  // libfuse opens this, fails to mount, and only then runs fusermount, which brings the real device.
  if (symlinkat("null", dev, "fuse") < 0 && errno != EEXIST) or_exit(-1, "make /dev/fuse");
  // Linux lets a container mount /proc or /sys only where one is mounted with nothing over its files. No path
  // leads to these, since CRIU knows the files that it must not open by their paths.
  int covered = make_folder(dev, "containers");
  mount_on(make_folder(covered, "proc"), proc);
  mount_on(make_folder(covered, "sys"), sys);
  mount_on(covered, scratch);
}

// So that a nested network can be set up. The node's settings still take the node's root, and those of the pod's
// network CAP_NET_ADMIN. A /proc that a nested container mounts would be as writable.
static void open_sysctls(void) {
  struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
  // With `procMount: Unmasked` it is no mount.
  if (mount_setattr(AT_FDCWD, "/proc/sys", 0, &writable, sizeof writable) < 0 && errno != EINVAL) {
    or_exit(-1, "make /proc/sys writable");
  }
}

// Only CAP_SYS_RESOURCE can raise these again, and no sandbox's root has that.
static void limit_namespaces(int node_proc) {
  const char *kinds[] = {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup", "time"};
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    char path[64];
    snprintf(path, sizeof path, "sys/user/max_%s_namespaces", kinds[i]);
    int limit = or_exit(openat(node_proc, path, O_WRONLY), "limit namespaces");
    or_exit(dprintf(limit, "%d", MAX_NAMESPACES), "limit namespaces");
  }
}

int allow_nesting(int argc, char **argv) {
  if (argc != 2) return fputs("usage: node-tool allow-nesting <uid> <gid>\n", stderr), 2;
  umask(0);
  int users = open_namespace("ns/user"), mounts = open_namespace("ns/mnt");
  int node_proc = or_exit(open("/proc", O_PATH), "open /proc");
  // Of an empty network, and made out here: the pod's own is read-only, and so would all others have to be.
  or_exit(unshare(CLONE_NEWNET), "make a network");
  int sys = new_mount("sysfs", MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC, (const char *[]){NULL});
  // A new /proc shows the PID namespace of whoever makes it, and only a child can enter that.
  or_exit(setns(open_namespace("ns/pid"), CLONE_NEWPID), "enter the container");
  pid_t child = or_exit(fork(), "enter the container");
  if (child > 0) {
    int status;
    or_exit(waitpid(child, &status, 0), "wait");
    return status == 0 ? 0 : EXIT_FAILURE;
  }

  or_exit(setns(mounts, CLONE_NEWNS), "enter the container");
  pin_mount_points();
  fill_dev(sys, atol(argv[0]), atol(argv[1]));
  open_sysctls();
  // So that its containers see what is mounted later. Nothing spreads back, to it or to the node.
  or_exit(mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL), "share the mounts");
  or_exit(setns(users, CLONE_NEWUSER), "enter the user namespace");
  limit_namespaces(node_proc);
  return 0;
}
