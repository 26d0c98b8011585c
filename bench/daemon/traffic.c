// traffic <server's namespace> <its address> <exchange|connect|bulk> <count>
//
// Sends TCP traffic from this namespace to the server's, and prints the microseconds that one round took. One process
// plays both ends, and the kernel carries each packet all the way within its sender's system call. So that time is
// processor time, of both nodes together, with none for scheduling.
#include "../driver/driver.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PORT = 8080, MESSAGE = 100, MEGABYTE = 1000000, PIECE = 62500 };

static char buffer[PIECE];
static struct sockaddr_in target = {.sin_family = AF_INET};
static int listener, client, server, on = 1;

static void open_connection(void) {
  // Closing with a reset leaves no socket in TIME_WAIT to use up the client's ports.
  struct linger reset = {.l_onoff = 1, .l_linger = 0};
  client = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(setsockopt(client, SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
  must(connect(client, (struct sockaddr *)&target, sizeof target), "connect");
  server = must(accept(listener, NULL, NULL), "accept");
}

static void close_connection(void) {
  close(client);
  close(server);
}

static void carry(int from, int to, int size) {
  for (int sent = 0, received = 0; received < size;) {
    int count = sent < size ? send(from, buffer, size - sent, MSG_DONTWAIT) : 0;
    if (count > 0) sent += count;
    received += must(recv(to, buffer, size - received, 0), "recv");
  }
}

int main(int argc, char **argv) {
  if (argc != 5) errx(2, "usage: traffic <server's namespace> <its address> <exchange|connect|bulk> <count>");
  int home = must(open("/proc/self/ns/net", O_RDONLY), "open"), count = atoi(argv[4]);
  must(setns(must(open(argv[1], O_RDONLY), argv[1]), CLONE_NEWNET), "setns");
  listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(setns(home, CLONE_NEWNET), "setns");
  target.sin_port = htons(PORT);
  target.sin_addr.s_addr = inet_addr(argv[2]);
  must(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "setsockopt");
  must(bind(listener, (struct sockaddr *)&target, sizeof target), "bind");
  must(listen(listener, 16), "listen");
  open_connection();
  must(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");

  int64_t start = now();
  for (int round = 0; round < count; round++) {
    if (strcmp(argv[3], "connect") == 0) {
      close_connection();
      open_connection();
    } else if (strcmp(argv[3], "bulk") == 0) {
      for (int done = 0; done < MEGABYTE; done += PIECE) carry(client, server, PIECE);
    } else {
      carry(client, server, MESSAGE);
      carry(server, client, MESSAGE);
    }
  }
  printf("%.3f\n", (now() - start) / 1e3 / count);
  close_connection();
  return 0;
}
