// The supervisor is the parent of the container's command and of all that the runtime starts, and the
// subreaper of what they leave behind. It holds their pipes, their terminals, and a record of each for
// the runtime. So its tree is complete without the runtime, and any runtime can attach to it.
//
// CRIU cannot save half of a unix connection. So the two talk through pipes of which the supervisor
// holds both ends, and which the runtime opens in /proc/<pid>/fd.
//
// Each message is a frame, from a byte 0xFE to a byte 0xFF. UTF-8 has neither, so a frame's start
// discards whatever an earlier runtime left half written.
//
// A request is a verb, then fields that are each led by a letter. All end with NUL.
//
//   attach k<nonce> [s]   Answers `attached`, then `record`, `started` and `exited` for all that it holds.
//                         Spooled output comes again, from its oldest byte that was not released.
//                         Without `s` the runtime releases nothing, so no more is kept
//   sync k<nonce>         Answers `synced`
//   spawn k<key> r<record> m<mark> d<cwd> a<word>... e<NAME=value>... [u<uid>:<gid>[:<group>...]]
//         [i] [t<cols> <rows>] [s]    `i` asks for a stdin, `t` for a terminal, and `s` for spooled output
//   release k<key> n<output> <errors> Drops that many of the oldest spooled bytes
//   keep k<key> r<record>             Stores a record, which means nothing to the supervisor
//   resize k<key> t<cols> <rows>
//   close-stdin k<key>
//   close k<key>          Closes a process's pipes, and keeps its record, status and spooled output
//   forget k<key>
//
// An event is words with spaces between. The last may hold spaces itself.
//
//   attached <nonce> <version>
//   synced <nonce>
//   record <key> <record>
//   started <key> <pid> <pipes|terminal> <input> <output> <errors> [spooled]   The descriptors to open, or -1
//   exited <key> <status of waitpid>
//   refused <key> <errno> <action>    No process could be made
//   failed <key> <errno> <message>    It could not become the command
//
// Version 2 added spools.
//
// A restored supervisor lives on under newer runtimes, so only ever add to this, and raise the version.
// Either side ignores a verb, a field or an event that it does not know.
// services/runtime/supervisor/ is the other side.
#pragma once
#include "launcher.h"

#include <poll.h>
#include <sys/ioctl.h>

enum { SUPERVISOR_VERSION = 2 };
enum { REQUESTS_READ_FD = 10, REQUESTS_WRITE_FD, EVENTS_READ_FD, EVENTS_WRITE_FD };

// A field that was not given is empty, or for `identity` NULL.
struct request {
  const char *verb, *key, *record, *mark, *cwd;
  char *identity;
  // Both end with NULL.
  char **argv, **env;
  bool has_stdin, has_terminal, is_spooled;
  struct winsize size;
  size_t released[2];
};

// frames.c

// Takes the next bytes from the runtime, and calls `obey` for each request that they complete.
void take_requests(const char *bytes, size_t size, void (*obey)(const struct request *));
// Queues an event.
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
// Writes as much of the queue as the pipe takes. True if some is left.
bool flush_events(void);
void discard_events(void);

// terminal.c

// A pseudo-terminal. Its master cannot be opened through /proc, so it is relayed to two pipes.
struct terminal;
// Makes one, with the runtime's two ends and a slave for the command. NULL on failure.
struct terminal *open_terminal(struct winsize size, int *input, int *output, int *slave);
// Fills in the two events that it waits for.
void poll_terminal(const struct terminal *terminal, struct pollfd *events);
// Moves what can be moved. False once it has delivered the last output of a command that has exited.
bool relay_terminal(struct terminal *terminal, bool has_exited);
void resize_terminal(const struct terminal *terminal, struct winsize size);
// Hangs it up, and frees it.
void close_terminal(struct terminal *terminal);

// spool.c

// One of a command's outputs, on its way to the runtime. It is kept until the runtime releases it.
struct spool;
// Takes over a pipe's end for reading, and replaces it with the runtime's. NULL on failure.
struct spool *open_spool(int *end);
// Replaces the runtime's end with that of a new pipe, which starts with all that is kept. False on failure.
bool rewind_spool(struct spool *spool, int *end);
// Whether some of what was kept at the last rewind is yet to be written. Takes NULL too.
bool is_replaying(const struct spool *spool);
// The event that it waits for. Takes NULL too.
struct pollfd poll_spool(const struct spool *spool);
// Moves what can be moved.
void relay_spool(struct spool *spool);
// Drops its oldest bytes, but none that the runtime has not been sent.
void release_spool(struct spool *spool, size_t size);
// Closes its pipes, and keeps its bytes.
void close_spool(struct spool *spool);
void free_spool(struct spool *spool);

// spawn.c

// A process that the runtime has asked for.
struct process {
  pid_t pid;
  // The runtime's ends of its stdin, stdout and stderr, or -1. Only a request closes one, so a number
  // that the runtime has been told is never another pipe's.
  int ends[3];
  bool has_terminal;
  struct terminal *terminal;
  // For its stdout or terminal, and for its stderr. Either can be NULL.
  struct spool *spools[2];
  // Until its exec, a pipe on which it writes `<errno> <message>` if it fails. Then -1.
  int failure;
};

// Starts a process in a session of its own. Returns NULL, or the action that failed, with `errno` set.
const char *spawn(const struct request *request, struct process *process);
// Closes its pipes and its terminal.
void close_stdio(struct process *process);
// Closes and frees all that it has.
void free_process(struct process *process);
// Closes a descriptor unless it is -1, and sets it to that.
void close_fd(int *fd);
