// connect <server's namespace> <its port> <address> <port> <count>
//
// Makes and ends TCP connections, one after another, from this namespace to an address that leads to the server's.
// One process plays both ends, so that no time goes to scheduling. Prints the connections per second.
#include "driver.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int listen_in(const char *namespace, int port) {
  int home = must(open("/proc/self/ns/net", O_RDONLY), "open"), on = 1;
  must(setns(must(open(namespace, O_RDONLY), namespace), CLONE_NEWNET), "setns");
  int listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(setns(home, CLONE_NEWNET), "setns");
  struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
  must(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "setsockopt");
  must(bind(listener, (struct sockaddr *)&any, sizeof any), "bind");
  must(listen(listener, 16), "listen");
  return listener;
}

int main(int argc, char **argv) {
  if (argc != 6) errx(2, "usage: connect <server's namespace> <its port> <address> <port> <count>");
  int listener = listen_in(argv[1], atoi(argv[2])), count = atoi(argv[5]);
  struct sockaddr_in target = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[4])), .sin_addr = {inet_addr(argv[3])}};
  // Closing with a reset leaves no socket in TIME_WAIT to use up the client's ports.
  struct linger reset = {.l_onoff = 1, .l_linger = 0};

  int64_t start = now();
  for (int i = 0; i < count; i++) {
    int client = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(setsockopt(client, SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
    must(connect(client, (struct sockaddr *)&target, sizeof target), "connect");
    int server = must(accept(listener, NULL, NULL), "accept");
    close(client);
    close(server);
  }
  printf("%.0f\n", count * 1e9 / (now() - start));
  return 0;
}
