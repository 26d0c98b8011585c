// The kernel's own time for what a plugin asks of its network stack.
#include "driver.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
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

enum part { OWN, NETLINK, SYSCTL, PARTS };

// Time from one stop of the tracee to the next, by one clock. The quickest step is taken as the price of tracing one.
struct tally {
  int64_t total[PARTS], steps[PARTS], quickest;
};

static void count_step(struct tally *tally, enum part part, int64_t elapsed) {
  if (tally->quickest == 0 || elapsed < tally->quickest) tally->quickest = elapsed;
  tally->total[part] += elapsed;
  tally->steps[part]++;
}

static int64_t net_time(const struct tally *tally, enum part part) {
  return tally->total[part] - tally->steps[part] * tally->quickest;
}

static int is_network_sysctl(pid_t pid, uint64_t path) {
  static const char directory[] = "/proc/sys/net/";
  long start[] = {ptrace(PTRACE_PEEKDATA, pid, path, 0), ptrace(PTRACE_PEEKDATA, pid, path + sizeof(long), 0)};
  return memcmp(start, directory, strlen(directory)) == 0;
}

// What the tracee does from this stop to the next. The kernel does the work of a request inside the send, and of a
// dump inside the receive; the plugin has no sockets but netlink's.
static enum part part_after(pid_t pid, const struct __ptrace_syscall_info *stop) {
  if (stop->op != PTRACE_SYSCALL_INFO_ENTRY) return OWN;
  long call = stop->entry.nr;
  if (call == SYS_sendto || call == SYS_recvfrom || call == SYS_sendmsg || call == SYS_recvmsg) return NETLINK;
  return call == SYS_openat && is_network_sysctl(pid, stop->entry.args[1]) ? SYSCTL : OWN;
}

// Steps the real binary through its system calls, so the requests are its own by construction.
void trace_call(pid_t pid, struct sample *sample) {
  struct __ptrace_syscall_info stop = {0};
  struct tally wall = {0}, cpu = {0};
  clockid_t cpu_clock;
  int status;
  must(waitpid(pid, NULL, 0), "waitpid");
  must(ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL), "ptrace");
  if (clock_getcpuclockid(pid, &cpu_clock) != 0) errx(1, "the traced call has no CPU clock");
  while (stop.op != PTRACE_SYSCALL_INFO_ENTRY || stop.entry.nr != SYS_exit_group) {
    enum part part = part_after(pid, &stop);
    int64_t cpu_start = read_clock(cpu_clock), start = now();
    must(ptrace(PTRACE_SYSCALL, pid, 0, 0), "ptrace");
    must(waitpid(pid, &status, 0), "waitpid");
    count_step(&wall, part, now() - start);
    if (!WIFSTOPPED(status)) errx(1, "the traced call was killed");
    must(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof stop, &stop), "ptrace (the floor needs Linux 5.3)");
    count_step(&cpu, part, read_clock(cpu_clock) - cpu_start);
  }
  must(ptrace(PTRACE_DETACH, pid, 0, 0), "ptrace");
  sample->kernel = net_time(&wall, NETLINK);
  sample->sysctls = net_time(&cpu, SYSCTL);
  sample->own = net_time(&cpu, OWN);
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
