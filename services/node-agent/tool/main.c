// Makes the system calls that the node agent cannot make from Node. It runs as root on the node,
// and is never placed in a sandbox.
//
//   node-tool pack ...            writes a folder or an overlay's layers as an archive
//   node-tool unpack ...          fills a folder from an archive
//   node-tool replace ...         makes a running container's files those of an archive
//   node-tool revert ...          undoes what a running container has changed
//   node-tool changed ...         tells whether files were written after a time
//   node-tool attach ...          mounts a volume into a running container
//   node-tool cover ...           shows files in place of some of a container's
//   node-tool resize ...          gives a tmpfs another size
//   node-tool pin ...             sets the CPU affinity of a container's threads
//   node-tool allow-nesting ...   prepares a container for containers of its own
//   node-tool fuse-broker ...     makes its FUSE mounts for it
//   node-tool origins             tells where redirected connections were bound for
#include "tool.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  const char *subcommand = argc > 1 ? argv[1] : "";
  if (strcmp(subcommand, "pack") == 0) return pack(argc - 2, argv + 2);
  if (strcmp(subcommand, "unpack") == 0) return unpack(argc - 2, argv + 2);
  if (strcmp(subcommand, "replace") == 0) return replace(argc - 2, argv + 2);
  if (strcmp(subcommand, "revert") == 0) return revert(argc - 2, argv + 2);
  if (strcmp(subcommand, "changed") == 0) return changed(argc - 2, argv + 2);
  if (strcmp(subcommand, "attach") == 0) return attach(argc - 2, argv + 2);
  if (strcmp(subcommand, "cover") == 0) return cover(argc - 2, argv + 2);
  if (strcmp(subcommand, "resize") == 0) return resize(argc - 2, argv + 2);
  if (strcmp(subcommand, "pin") == 0) return pin(argc - 2, argv + 2);
  if (strcmp(subcommand, "allow-nesting") == 0) return allow_nesting(argc - 2, argv + 2);
  if (strcmp(subcommand, "fuse-broker") == 0) return fuse_broker(argc - 2, argv + 2);
  if (strcmp(subcommand, "origins") == 0) return origins();
  fputs("usage: node-tool pack|unpack|replace|revert|changed|attach|cover|resize|pin|allow-nesting|fuse-broker|origins ...\n", stderr);
  return 2;
}
