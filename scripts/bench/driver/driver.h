#define _GNU_SOURCE
#include <err.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

// Times are in nanoseconds.
struct sample {
  int64_t start, end;
  int64_t cpu;
  int64_t kernel;
  long peak_kib;
  int status;
  char output[2000];
};

static inline int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline long must(long result, const char *what) {
  if (result < 0) err(1, "%s", what);
  return result;
}

void stay_on_this_cpu(void);
int64_t time_in_netlink(pid_t traced);
void time_link_removal(const char *name, struct sample *sample);
