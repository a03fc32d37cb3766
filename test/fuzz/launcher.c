// libFuzzer on what the launcher parses. An input's first byte picks the parser, and an `a` before an
// archive from `launcher pack` makes a good seed. docs/development.md has the command.
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

static jmp_buf gave_up;
static void *taken[1 << 16];
static size_t taken_count;

// The launcher leaves its memory to its exit, which here is only the end of one input.
static void *kept(void *memory) { return taken[taken_count++] = memory; }
static void let_go(void *memory) {
  for (size_t i = 0; i < taken_count; i++) {
    if (taken[i] == memory) taken[i] = NULL;
  }
  free(memory);
}

#define main launcher_main
#define exit(status) longjmp(gave_up, 1)
#define calloc(count, size) kept(calloc(count, size))
#define free let_go
#define connect(...) (errno = ECONNREFUSED, -1)
#define inotify_add_watch(fd, path, mask) ((int)strlen(path))
#include "../../services/runtime/launcher.c"
#undef free

const char *__asan_default_options(void) { return "detect_leaks=0"; }

static int holding(const uint8_t *bytes, size_t size) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || write(ends[1], bytes, size) < 0) abort();
  shutdown(ends[1], SHUT_WR);
  return ends[0];
}

static int open_up(const char *path, const struct stat *stat, int type, struct FTW *walk) {
  if (S_ISDIR(stat->st_mode)) chmod(path, 0700);
  if (type == FTW_DNR) nftw(path, open_up, 16, FTW_PHYS);
  return 0;
}

static void try_archive(const uint8_t *bytes, size_t size) {
  static char home[] = "/tmp/sandbar-fuzz-XXXXXX";
  if (strstr(home, "XXXXXX") && !mkdtemp(home)) abort();
  if (chdir(home) || mkdir("root", 0700)) abort();
  FILE *original = stdin;
  stdin = fmemopen((void *)bytes, size, "r");
  if (!setjmp(gave_up)) {
    int root = must(open("root", INTO_FOLDER));
    take_entry();
    expect(S_ISDIR(pending.mode) && pending.path_size == 0);
    fill_folder(root, root);
  }
  fclose(stdin);
  stdin = original;

  if (chdir(home)) abort();
  nftw("root", open_up, 16, FTW_PHYS);
  nftw("root", remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  // Only an empty folder can be removed, so this also shows that nothing was made beside the root.
  if (rmdir("root") || rmdir(home) || mkdir(home, 0700)) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length) {
  if (getuid() == 0) fputs("Run it as a user other than root\n", stderr), abort();
  if (length < 2) return 0;
  const uint8_t *bytes = input + 1;
  size_t size = length - 1;
  int first_free = dup(STDIN_FILENO);
  struct image image;

  switch (input[0]) {
    case 'a':
      try_archive(bytes, size);
      break;
    case 'r':
      if (parse_reply(memcpy(kept(malloc(size)), bytes, size), size, &image)) concat(image.entrypoint, image.cmd);
      break;
    case 'w':
      dup2(holding(bytes, size), STDIN_FILENO);
      while (watch_obey(-1)) continue;
      break;
    case 'k':
      setenv("SANDBAR_PROBE_LIVENESS", "80 GET / HTTP/1.1\r\n", 0);
      probe_answer(holding(bytes, size));
      break;
    case 'p':
      probe_ask(holding(bytes, size), -1, "GET / HTTP/1.1\r\n", "host");
      break;
  }
  close_range(first_free, ~0U, 0);
  while (taken_count > 0) free(taken[--taken_count]);
  return 0;
}
