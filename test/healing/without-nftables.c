// Runs a command as if the kernel had no nftables: opening a netfilter socket fails, in its children too.
// strace cannot do this, since it picks the calls to fail by their count and not by their arguments.
#include <errno.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// On a little-endian machine this loads the low half of an argument.
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)

int main(int argc, char **argv) {
  struct sock_filter steps[] = {
      LOAD(nr),      SKIP_UNLESS(SYS_socket, 5),
      LOAD(args[0]), SKIP_UNLESS(AF_NETLINK, 3),
      LOAD(args[2]), SKIP_UNLESS(NETLINK_NETFILTER, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPROTONOSUPPORT),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (argc > 1 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) execv(argv[1], argv + 1);
  perror("without-nftables");
  return 2;
}
