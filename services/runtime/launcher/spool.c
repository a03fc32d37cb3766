// Passes one of a command's outputs on to the runtime, and keeps it until the runtime releases it.
// A save of memory comes without warning and leaves the runtime out, so nothing may be only there.
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

// What a pipe holds.
enum { BLOCK_BYTES = 64 * 1024 };

// All but the last are full.
struct block {
  struct block *next;
  char bytes[BLOCK_BYTES];
};

struct spool {
  // The command's pipe and the runtime's. Each is -1 after its end.
  int from, to;
  struct block *blocks;
  // Offsets from the start of the first block: released <= written <= size.
  size_t released, written, size;
  bool is_replaying;
};

// The byte at an offset. It adds a block if that is just past the last one.
static char *byte_at(struct spool *spool, size_t offset) {
  struct block **link = &spool->blocks;
  for (; offset >= BLOCK_BYTES; offset -= BLOCK_BYTES) link = &(*link)->next;
  if (!*link) {
    if (!(*link = malloc(sizeof **link))) abort();
    (*link)->next = NULL;
  }
  return (*link)->bytes + offset;
}

static void drop_first_block(struct spool *spool) {
  struct block *first = spool->blocks;
  spool->blocks = first->next;
  free(first);
}

// It reads only when it has written all, so a runtime that does not read holds up the command.
static bool has_written_all(const struct spool *spool) { return spool->written == spool->size; }

static void fill(struct spool *spool) {
  ssize_t size = read(spool->from, byte_at(spool, spool->size), BLOCK_BYTES - spool->size % BLOCK_BYTES);
  if (size > 0) spool->size += size;
  else if (size == 0 || errno != EAGAIN) close_fd(&spool->from);
}

static void flush(struct spool *spool) {
  while (!has_written_all(spool)) {
    size_t in_block = BLOCK_BYTES - spool->written % BLOCK_BYTES, left = spool->size - spool->written;
    ssize_t size = write(spool->to, byte_at(spool, spool->written), left < in_block ? left : in_block);
    if (size <= 0) return;
    spool->written += size;
  }
  spool->is_replaying = false;
  if (spool->from < 0) close_fd(&spool->to);
}

struct spool *open_spool(int *end) {
  struct spool *spool = malloc(sizeof *spool);
  if (!spool) return NULL;
  *spool = (struct spool){.from = *end, .to = -1};
  fcntl(spool->from, F_SETFL, O_NONBLOCK);
  *end = -1;
  if (rewind_spool(spool, end)) return spool;
  free_spool(spool);
  return NULL;
}

bool rewind_spool(struct spool *spool, int *end) {
  close_fd(end);
  close_fd(&spool->to);
  spool->is_replaying = false;
  int pair[2];
  if (pipe2(pair, O_NONBLOCK)) return false;
  *end = pair[0];
  spool->to = pair[1];
  spool->written = spool->released;
  spool->is_replaying = true;
  flush(spool);
  return true;
}

bool is_replaying(const struct spool *spool) { return spool && spool->is_replaying; }

struct pollfd poll_spool(const struct spool *spool) {
  if (!spool || spool->to < 0) return (struct pollfd){-1, 0, 0};
  return has_written_all(spool) ? (struct pollfd){spool->from, POLLIN, 0} : (struct pollfd){spool->to, POLLOUT, 0};
}

void relay_spool(struct spool *spool) {
  if (has_written_all(spool)) fill(spool);
  flush(spool);
}

void release_spool(struct spool *spool, size_t size) {
  size_t most = spool->written - spool->released;
  spool->released += size < most ? size : most;
  if (spool->released == spool->size) {
    while (spool->blocks) drop_first_block(spool);
    spool->released = spool->written = spool->size = 0;
  }
  for (; spool->released >= BLOCK_BYTES; drop_first_block(spool)) {
    spool->released -= BLOCK_BYTES;
    spool->written -= BLOCK_BYTES;
    spool->size -= BLOCK_BYTES;
  }
}

void close_spool(struct spool *spool) {
  close_fd(&spool->from);
  close_fd(&spool->to);
  spool->is_replaying = false;
}

void free_spool(struct spool *spool) {
  close_spool(spool);
  while (spool->blocks) drop_first_block(spool);
  free(spool);
}
