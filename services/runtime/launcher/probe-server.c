// An exec is costly, so PID 1 itself serves the main container's plain HTTP and TCP probes, and
// passes them while the sandbox is frozen or being restored.
//
// `GET /<name>` runs the one in SANDBAR_PROBE_<name>, which is `<port>` or `<port> <request head>`.
// The caller chooses nothing else, so this port is no way around the gateway's checks.
#include "launcher.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

// The port is as in crds/ports.ts.
enum { PROBE_PORT = 49982, PROBE_THREADS = 3 };

// False once the probe has to pass, or the kubelet has given up.
static bool probe_await(int app, short event, int kubelet) {
  struct pollfd ends[] = {{app, event, 0}, {kubelet, POLLRDHUP, 0}};
  while (poll(ends, 2, PROBE_LOOK_MS) <= 0) {
    if (probes_must_pass()) return false;
  }
  return ends[0].revents;
}

// A connected socket, or -1 with the cause in errno.
static int probe_connect(const void *address, socklen_t length, int kubelet) {
  const struct sockaddr *to = address;
  int app = socket(to->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  int error = connect(app, to, length) ? errno : 0;
  if (error == EINPROGRESS && probe_await(app, POLLOUT, kubelet)) {
    getsockopt(app, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
  }
  if (!error) return app;
  close(app);
  errno = error;
  return -1;
}

// The same for a port on loopback. The addresses are as in protocol/runtime/tunnel.ts.
static int probe_connect_loopback(int port, int kubelet) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  int app = probe_connect(&v4, sizeof v4, kubelet);
  return app < 0 && errno == ECONNREFUSED ? probe_connect(&v6, sizeof v6, kubelet) : app;
}

int probe_ask(int app, int kubelet, const char *head, const char *host) {
  int status = 502;
  if (!*head) return 200;

  if (strcasestr(head, "\r\nHost:")) dprintf(app, "%s\r\n", head);
  else dprintf(app, "%sHost: %s\r\n\r\n", head, host);
  // The rest of the reply gets a moment too, since some servers log a reset as an error.
  char reply[10 * 1024 + 1] = "";
  size_t size = 0;
  for (ssize_t got = 1; got > 0 && size < sizeof reply - 1; size += got > 0 ? got : 0) {
    bool has_more = strchr(reply, '\n') ? poll(&(struct pollfd){app, POLLIN, 0}, 1, PROBE_LOOK_MS) > 0
                                        : probe_await(app, POLLIN, kubelet);
    if (!has_more) break;
    got = read(app, reply + size, sizeof reply - 1 - size);
  }
  return sscanf(reply, "HTTP/%*s %3d", &status) == 1 && status >= 100 ? status : 502;
}

void probe_answer(int kubelet) {
  char request[8192] = "", name[32] = "SANDBAR_PROBE_", ip[INET6_ADDRSTRLEN], host[64], *head;
  setsockopt(kubelet, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
  if (read(kubelet, request, sizeof request - 1) <= 0) return;
  char *spec = sscanf(request, "GET /%16[A-Z]", name + strlen(name)) == 1 ? getenv(name) : NULL;
  if (!spec) return;
  int port = strtol(spec, &head, 10);
  if (*head) head++;

  // The app is asked at the address that the kubelet called. Both families keep the port in one place.
  struct sockaddr_in6 to;
  socklen_t length = sizeof to;
  getsockname(kubelet, (struct sockaddr *)&to, &length);
  to.sin6_port = htons(port);
  bool mapped = to.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&to.sin6_addr);
  bool v6 = to.sin6_family == AF_INET6 && !mapped;
  void *v4 = mapped ? (void *)&to.sin6_addr.s6_addr[12] : &((struct sockaddr_in *)&to)->sin_addr;
  inet_ntop(v6 ? AF_INET6 : AF_INET, v6 ? &to.sin6_addr : v4, ip, sizeof ip);
  snprintf(host, sizeof host, v6 ? "[%s]:%d" : "%s:%d", ip, port);

  bool passes = probes_must_pass();
  int status = 502, app = passes ? -1 : probe_connect(&to, length, kubelet);
  // With our runtime, a server on loopback is reached by the gateway, and so counts as up.
  bool on_loopback = !passes && app < 0 && errno == ECONNREFUSED && getenv("SANDBAR_INIT_KEY");
  if (on_loopback) app = probe_connect_loopback(port, kubelet);
  if (app >= 0) {
    status = probe_ask(app, kubelet, head, host);
    close(app);
  }
  // The kubelet cannot follow a redirect to loopback, and passes one that it does not follow.
  if (passes || probes_must_pass() || (on_loopback && status / 100 == 3)) status = 200;

  const char *rest = "Content-Length: 0\r\nConnection: close\r\n\r\n";
  if (status / 100 == 2 || status >= 400) {
    dprintf(kubelet, "HTTP/1.1 %d \r\n%s", status, rest);
    return;
  }
  // The kubelet has rules of its own for a redirect or an interim reply, so it is sent to ask the app itself.
  char *path = head + strlen("GET ");
  dprintf(kubelet, "HTTP/1.1 307 \r\nLocation: //%s%.*s\r\n%s", host, (int)strcspn(path, " "), path, rest);
}

static void *probe_accept(void *listener) {
  for (;;) {
    int kubelet = accept4((intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
    if (kubelet < 0) usleep(PROBE_LOOK_MS * 1000);
    else probe_answer(kubelet), close(kubelet);
  }
  return NULL;
}

bool serve_probes(void) {
  if (!getenv("SANDBAR_PROBE_LIVENESS") && !getenv("SANDBAR_PROBE_READINESS") &&
      !getenv("SANDBAR_PROBE_STARTUP"))
    return true;
  struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(PROBE_PORT)};
  int listener = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (listener < 0) listener = socket(any.sin6_family = AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (bind(listener, (struct sockaddr *)&any, sizeof any) || listen(listener, 128)) return false;
  for (int each = 0; each < PROBE_THREADS; each++) {
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, probe_accept, (void *)(intptr_t)listener))) return false;
  }
  return true;
}
