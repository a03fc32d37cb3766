// What the subcommands for containers and FUSE inside a sandbox share.
#pragma once
#include "tool.h"

// The descriptor of the launcher's folder in the node's /proc.
enum { LAUNCHER_FOLDER = 3 };

// Returns a system call's result, or exits with "cannot <what>" and the cause.
long or_exit(long result, const char *what);
// Opens one of the launcher's namespaces, such as "ns/mnt".
int open_namespace(const char *path);
// Carries out the request of one client of the FUSE broker. Call it in a child that is in the sandbox's PID
// namespace. Before a new filesystem is mounted, it sends `broker` its number and waits for a `bool`.
_Noreturn void serve_fuse_request(int client, int broker);
