#include "remove.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_sparing;
static struct stat working;

void spare_what_is_in_use(int working_folder) {
  must(fstat(working_folder, &working));
  is_sparing = true;
}

int open_inside(int folder, const char *name, int flags) {
  if (!is_sparing) return openat(folder, name, flags | O_NOFOLLOW);
  struct open_how how = {.flags = flags | O_NOFOLLOW, .resolve = RESOLVE_NO_XDEV};
  int fd = syscall(SYS_openat2, folder, name, &how, sizeof how);
  if (fd < 0 && errno == ENOSYS) fail(EXIT_REFUSED, "it takes Linux 5.6 or later to replace");
  return fd;
}

static bool is_working_folder(int folder) {
  struct stat stat;
  if (!is_sparing) return false;
  must(fstat(folder, &stat));
  return stat.st_dev == working.st_dev && stat.st_ino == working.st_ino;
}

static enum removal outcome_of(int unlinked) {
  if (unlinked == 0 || errno == ENOENT) return REMOVED;
  return errno == EBUSY && is_sparing ? MOUNT_POINT : must(-1);
}

enum removal remove_name(int folder, const char *name) {
  int unlinked = unlinkat(folder, name, 0);
  // EPERM is for a mount point that nesting.c has pinned.
  if (unlinked == 0 || (errno != EISDIR && errno != EPERM)) return outcome_of(unlinked);
  int inner = open_inside(folder, name, O_PATH | O_DIRECTORY);
  if (inner < 0 && errno == EXDEV) return MOUNT_POINT;
  bool is_free = empty_folder(must(inner)) && !is_working_folder(inner);
  close(inner);
  return is_free ? outcome_of(unlinkat(folder, name, AT_REMOVEDIR)) : IN_USE;
}

bool empty_folder(int folder) {
  bool is_empty = true;
  DIR *listing = open_listing(folder);
  for (const char *name; (name = next_name(listing));) {
    if (remove_name(folder, name) != REMOVED) is_empty = false;
  }
  closedir(listing);
  return is_empty;
}
