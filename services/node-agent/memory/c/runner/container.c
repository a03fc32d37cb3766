// Ways into the container whose launcher is LAUNCHER_FD.
#include "runner.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// The launcher keeps the PIDs up to this one for itself and the runtime.
#define LAST_RESERVED_PID 99
#define MAX_HIERARCHIES 32

void open_as(int target, int folder, const char *path, int flags) {
  int file = must(openat(folder, path, flags), path);
  must(dup2(file, target), path);
  close(file);
}

void join_namespace(const char *path) {
  int namespace = must(openat(LAUNCHER_FD, path, O_RDONLY), path);
  must(setns(namespace, 0), path);
  close(namespace);
}

void open_user_namespace(void) {
  struct stat theirs, ours;
  must(fstatat(LAUNCHER_FD, "ns/user", &theirs, 0) | stat("/proc/self/ns/user", &ours), "find the user namespace");
  if (theirs.st_ino != ours.st_ino) open_as(USER_NAMESPACE_FD, LAUNCHER_FD, "ns/user", O_RDONLY);
}

// Moving a whole process makes the kernel wait for some milliseconds. So the child is born in v2's
// cgroup, and moves its only thread into those of v1.
void fork_into_cgroups(bool hides_pid) {
  struct clone_args clone = {.exit_signal = SIGCHLD};
  int task_lists[MAX_HIERARCHIES], count = 0;
  char *paths = strdup(setting("CGROUPS") ?: "");
  for (char *path = strtok(paths, "\n"); path && count < MAX_HIERARCHIES; path = strtok(NULL, "\n")) {
    int cgroup = must(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open a cgroup");
    int tasks = openat(cgroup, "tasks", O_WRONLY | O_CLOEXEC);
    if (tasks >= 0) {
      task_lists[count++] = tasks;
    } else {
      clone.flags = CLONE_INTO_CGROUP;
      clone.cgroup = cgroup;
    }
  }

  pid_t wanted = LAST_RESERVED_PID, child;
  if (hides_pid) {
    clone.set_tid = (uintptr_t)&wanted;
    clone.set_tid_size = 1;
  }
  while ((child = syscall(SYS_clone3, &clone, sizeof clone)) < 0 && errno == EEXIST) wanted--;
  if (must(child, "start a process in the container") == 0) {
    for (int i = 0; i < count; i++) must(write(task_lists[i], "0", 1), "join a cgroup");
    return;
  }
  int status;
  must(waitpid(child, &status, 0), "wait");
  exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

void inherit_from_launcher(void) {
  // This also sets the lowest score that a process may give itself, which would else be the agent's.
  char score[16];
  int theirs = must(openat(LAUNCHER_FD, "oom_score_adj", O_RDONLY | O_CLOEXEC), "read oom_score_adj");
  int ours = must(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "set oom_score_adj");
  must(write(ours, score, must(read(theirs, score, sizeof score), "read oom_score_adj")), "set oom_score_adj");

  // The launcher is PID 1 here. Where its CPUs do not fit the set, the container's cpuset narrows ours.
  cpu_set_t cpus;
  if (sched_getaffinity(1, sizeof cpus, &cpus)) memset(&cpus, 0xff, sizeof cpus);
  must(sched_setaffinity(0, sizeof cpus, &cpus), "set the CPU affinity");

  // Not the agent's keyring.
  if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS) must(-1, "make a keyring");
}

void remove_system_v_objects(void) {
  struct shmid_ds segment;
  struct shm_info segments;
  for (int index = shmctl(0, SHM_INFO, (void *)&segments); index >= 0; index--) {
    shmctl(shmctl(index, SHM_STAT, &segment), IPC_RMID, NULL);
  }
  struct semid_ds set;
  struct seminfo sets;
  for (int index = semctl(0, 0, SEM_INFO, &sets); index >= 0; index--) {
    semctl(semctl(index, 0, SEM_STAT, &set), 0, IPC_RMID);
  }
  struct msqid_ds queue;
  struct msginfo queues;
  for (int index = msgctl(0, MSG_INFO, (void *)&queues); index >= 0; index--) {
    msgctl(msgctl(index, MSG_STAT, &queue), IPC_RMID, NULL);
  }
}
