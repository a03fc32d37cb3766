// PID 1 of every sandbox. It waits for the node agent, then starts the runtime, and a supervisor with
// the container's own command. It forwards signals to that command, and exits as it does.
//
//   launcher start <with-runtime|no-runtime> command <argv...>   the pod names the command
//   launcher start <with-runtime|no-runtime> args <argv...>      the image's entrypoint runs
//   launcher detach [-- <argv...>]                               a postStart hook, where no node agent is
//   launcher await                                               an init container that only waits
//   launcher idle                                                the command of a template built from an image
//   launcher build <json>                                        one call of a template's build
//   launcher probe ...                                           a probe that passes while frozen
//   launcher supervise <pid>                                     the supervisor of that command
//   launcher xattrs ... | watch                                  what the runtime cannot do in Node
//   fusermount3 ...                                              by a link of that name, or `fusermount`
#include "launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int build(char *call) {
  char **argv = concat((char *[]){NODE, RUNTIME_DIR "/builder.mjs", call, NULL}, environ);
  execve(argv[0], argv, node_environment());
  perror("sandbar: cannot start the builder");
  return 127;
}

static int idle(void) {
  // Run from a copy in memory, it would be named after a descriptor.
  prctl(PR_SET_NAME, "launcher");
  pause();
  return 0;
}

int main(int argc, char **argv) {
  if (argc > 0 && strncmp(basename(argv[0]), "fusermount", strlen("fusermount")) == 0) return fusermount(argc, argv);
  const char *subcommand = argc > 1 ? argv[1] : "";
  if (strcmp(subcommand, "supervise") == 0 && argc == 3) return supervise(atoi(argv[2]));
  if (strcmp(subcommand, "xattrs") == 0) return xattrs(argc - 2, argv + 2);
  if (strcmp(subcommand, "probe") == 0) return probe(argc - 2, argv + 2);
  if (strcmp(subcommand, "watch") == 0) return watch();
  if (strcmp(subcommand, "await") == 0) return await_agent(), 0;
  if (strcmp(subcommand, "detach") == 0) return detach(argc > 3 ? argv + 3 : NULL);
  if (strcmp(subcommand, "idle") == 0) return idle();
  if (strcmp(subcommand, "build") == 0 && argc == 3) return build(argv[2]);
  if (strcmp(subcommand, "start") == 0 && argc >= 4) {
    return start(strcmp(argv[2], "with-runtime") == 0, strcmp(argv[3], "command") == 0, argv + 4);
  }
  fputs("usage: launcher start|detach|await|idle|build|probe|supervise|xattrs|watch ...\n", stderr);
  return 2;
}
