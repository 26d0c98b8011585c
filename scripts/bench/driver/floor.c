// The kernel's own time for a plugin's netlink requests.
#include "driver.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Handing over between tracer and tracee is quick and steady only when they share a CPU.
void stay_on_this_cpu(void) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  must(sched_setaffinity(0, sizeof cpus, &cpus), "sched_setaffinity");
}

static struct __ptrace_syscall_info next_stop(pid_t pid, int64_t *elapsed) {
  struct __ptrace_syscall_info info;
  int status;
  int64_t start = now();
  must(ptrace(PTRACE_SYSCALL, pid, 0, 0), "ptrace");
  must(waitpid(pid, &status, 0), "waitpid");
  *elapsed = now() - start;
  if (!WIFSTOPPED(status)) errx(1, "the traced call was killed");
  must(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof info, &info), "ptrace (the floor needs Linux 5.3)");
  return info;
}

// Steps the real binary through its system calls, so the requests are its own by construction. The kernel does the
// work of a request inside the send, and of a dump inside the receive; the plugin has no sockets but netlink's. The
// quickest call of the run is taken as the price of tracing one.
int64_t time_in_netlink(pid_t pid) {
  int64_t total = 0, quickest = INT64_MAX, elapsed;
  int count = 0, is_netlink = 0;
  must(waitpid(pid, NULL, 0), "waitpid");
  must(ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL), "ptrace");
  for (;;) {
    struct __ptrace_syscall_info info = next_stop(pid, &elapsed);
    if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
      long call = info.entry.nr;
      if (call == SYS_exit_group) break;
      is_netlink = call == SYS_sendto || call == SYS_recvfrom || call == SYS_sendmsg || call == SYS_recvmsg;
    } else if (info.op == PTRACE_SYSCALL_INFO_EXIT) {
      if (elapsed < quickest) quickest = elapsed;
      if (is_netlink) total += elapsed, count++;
    }
  }
  must(ptrace(PTRACE_DETACH, pid, 0, 0), "ptrace");
  return total - count * quickest;
}

struct link_message {
  struct nlmsghdr header;
  struct ifinfomsg link;
};

// Sends one RTM_DELLINK. `start` to `end` is how long the sender is kept; `kernel` is the time until the link is gone.
void time_link_removal(const char *name, struct sample *sample) {
  int index = if_nametoindex(name);
  if (index == 0) err(1, "%s", name);
  int fd = must(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), "socket");
  struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
  must(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");

  struct link_message message = {{sizeof message, RTM_DELLINK, NLM_F_REQUEST, 0, 0}, {.ifi_index = index}};
  if (must(fork(), "fork") == 0) {
    sample->start = now();
    send(fd, &message, sizeof message, 0);
    sample->end = now();
    _exit(0);
  }
  do {
    must(recv(fd, &message, sizeof message, 0), "recv");
    if (message.header.nlmsg_type == NLMSG_ERROR) errx(1, "the kernel refused to delete %s", name);
  } while (message.header.nlmsg_type != RTM_DELLINK || message.link.ifi_family != AF_UNSPEC ||
           message.link.ifi_index != index);
  int64_t gone = now();
  wait(NULL);
  sample->kernel = gone - sample->start;
  close(fd);
}
