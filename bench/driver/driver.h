#define _GNU_SOURCE
#include <err.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

// Times are in nanoseconds.
struct sample {
  int64_t start, end;
  int64_t cpu;
  int64_t kernel, sysctls, own;
  long peak_kib;
  int status;
  char output[2000];
};

static inline int64_t read_clock(clockid_t clock) {
  struct timespec time;
  if (clock_gettime(clock, &time) != 0) err(1, "clock_gettime");
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }

static inline long must(long result, const char *what) {
  if (result < 0) err(1, "%s", what);
  return result;
}

void stay_on_this_cpu(void);
void trace_call(pid_t traced, struct sample *sample);
void time_link_removal(const char *name, struct sample *sample);
