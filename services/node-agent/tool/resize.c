// Gives a tmpfs another size, wherever it is mounted.
//
// node-tool resize <mount point> <bytes>
//   The kernel refuses less than the tmpfs holds.
#include "tool.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>

int resize(int argc, char **argv) {
  if (argc != 2) return fputs("usage: node-tool resize <mount point> <bytes>\n", stderr), 2;
  int tmpfs = fspick(AT_FDCWD, argv[0], FSPICK_SYMLINK_NOFOLLOW);
  if (tmpfs < 0 || fsconfig(tmpfs, FSCONFIG_SET_STRING, "size", argv[1], 0) ||
      fsconfig(tmpfs, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0)) {
    return perror(argv[0]), 1;
  }
  return 0;
}
