// What every file of the node's tool shares. Each includes this first.
#pragma once
#define _GNU_SOURCE

// The exit status for what no second try will do better. As in services/node-agent/node-tool.ts.
#define EXIT_REFUSED 3

// Subcommands, each described at the top of its own file. They return the exit code.
int allow_nesting(int argc, char **argv);
int attach(int argc, char **argv);
int changed(int argc, char **argv);
int cover(int argc, char **argv);
int fuse_broker(int argc, char **argv);
int origins(void);
int pack(int argc, char **argv);
int pin(int argc, char **argv);
int replace(int argc, char **argv);
int resize(int argc, char **argv);
int revert(int argc, char **argv);
int unpack(int argc, char **argv);
