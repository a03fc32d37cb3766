// Shows files of the node in place of some of a container's, read-only.
//
// node-tool cover [<file> <target>]...
//   Descriptor 3 is the container's mount namespace. The mounts are only ever there, so they end with it.
//   A target that the container lacks is left out.
#include "tool.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CONTAINER_NAMESPACE = 3 };

int cover(int argc, char **argv) {
  if (argc == 0 || argc % 2) return fputs("usage: node-tool cover [<file> <target>]...\n", stderr), 2;
  int count = argc / 2, mounts[count];
  struct mount_attr limits = {
      .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC,
      .propagation = MS_PRIVATE,
  };
  for (int i = 0; i < count; i++) {
    const char *file = argv[2 * i];
    mounts[i] = open_tree(AT_FDCWD, file, OPEN_TREE_CLONE | AT_SYMLINK_NOFOLLOW);
    if (mounts[i] < 0 || mount_setattr(mounts[i], "", AT_EMPTY_PATH, &limits, sizeof limits)) return perror(file), 1;
  }

  if (setns(CONTAINER_NAMESPACE, CLONE_NEWNS)) return perror("the container"), 1;
  for (int i = 0; i < count; i++) {
    const char *path = argv[2 * i + 1];
    struct open_how how = {.flags = O_PATH, .resolve = RESOLVE_NO_SYMLINKS};
    int target = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    if (target < 0 && errno == ENOENT) continue;
    if (target < 0 || move_mount(mounts[i], "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH)) {
      return perror(path), 1;
    }
  }
  return 0;
}
