// driver <time|trace|chain|trace-chain|unlink> <calls at a time>
//
// Runs a batch of calls as a container runtime would. It is in C because a spawn from Node takes longer than the
// plugin runs, and because a child's peak memory starts at that of the process that spawned it.
//
// Stdin has NUL-terminated fields. Each call is: its stdin, a link that must be gone afterwards or "", its arguments,
// "", its environment, "". Stdout gets a line for each call, but only after the last, so that no reader wakes early.
//
// In a chain, each call follows the one before at once, and gets its output in place of PREVIOUS_RESULT.
#include "driver.h"

#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CALLS = 2048, MAX_WORDS = 16, MAX_JOB_BYTES = 4 << 20 };

#define PREVIOUS_RESULT "\"<previous result>\""

struct call {
  char *input, *link, *argv[MAX_WORDS], *env[MAX_WORDS];
};

struct shared {
  _Atomic int next_call;
  struct sample samples[MAX_CALLS];
};

static char job[MAX_JOB_BYTES], *cursor = job;
static struct call calls[MAX_CALLS];

static char *next_field(void) {
  char *field = cursor;
  cursor += strlen(field) + 1;
  return field;
}

static void read_words(char **words) {
  int count = 0;
  for (char *word; *(word = next_field()); words[count++] = word) {
    if (count == MAX_WORDS - 1) errx(1, "too many arguments or variables");
  }
}

static int read_calls(void) {
  size_t size = fread(job, 1, sizeof job - MAX_WORDS, stdin);
  int count = 0;
  for (; cursor < job + size; count++) {
    if (count == MAX_CALLS || !feof(stdin)) errx(1, "the batch is too large");
    calls[count].input = next_field();
    calls[count].link = next_field();
    read_words(calls[count].argv);
    read_words(calls[count].env);
  }
  return count;
}

// Keeps the start of the output, on one line.
static void read_output(int fd, struct sample *sample) {
  char chunk[4096];
  size_t kept = 0;
  for (long length; (length = must(read(fd, chunk, sizeof chunk), "read")) > 0;) {
    for (long i = 0; i < length && kept < sizeof sample->output - 1; i++) {
      if (chunk[i] != '\n') sample->output[kept++] = chunk[i];
    }
  }
}

static void add_usage(struct sample *sample, const struct rusage *usage) {
  sample->cpu += (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000000LL;
  sample->cpu += (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000LL;
  if (usage->ru_maxrss > sample->peak_kib) sample->peak_kib = usage->ru_maxrss;
}

// vfork, as Go's os/exec uses.
static pid_t spawn(const struct call *call, int input, int output, int is_traced) {
  pid_t pid = vfork();
  if (pid != 0) return must(pid, "vfork");
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  if (!is_traced || ptrace(PTRACE_TRACEME, 0, 0, 0) == 0) execve(call->argv[0], call->argv, call->env);
  _exit(127);
}

// The pipe has room for the whole input.
static void write_input(int fd, const char *input, const struct sample *previous) {
  const char *hole = previous ? strstr(input, PREVIOUS_RESULT) : NULL;
  if (hole) {
    must(write(fd, input, hole - input), "write");
    must(write(fd, previous->output, strlen(previous->output)), "write");
    input = hole + strlen(PREVIOUS_RESULT);
  }
  must(write(fd, input, strlen(input)), "write");
}

// What a call left running is ours to reap. Its CPU time counts, and it must not run into the next sample.
static void reap_orphans(struct sample *sample) {
  struct rusage usage;
  while (wait4(-1, NULL, 0, &usage) > 0) add_usage(sample, &usage);
}

static void run(const struct call *call, struct sample *sample, const struct sample *previous, int is_traced) {
  int input[2], output[2];
  struct rusage usage;
  must(pipe2(input, O_CLOEXEC), "pipe");
  must(pipe2(output, O_CLOEXEC), "pipe");
  write_input(input[1], call->input, previous);
  close(input[1]);

  sample->start = now();
  pid_t pid = spawn(call, input[0], output[1], is_traced);
  close(output[1]);
  if (is_traced) trace_call(pid, sample);
  read_output(output[0], sample);
  must(wait4(pid, &sample->status, 0, &usage), "wait4");
  sample->end = now();

  if (sample->status == 0 && *call->link && if_nametoindex(call->link)) errx(1, "%s outlived its DEL", call->link);
  add_usage(sample, &usage);
  close(input[0]);
  close(output[0]);
}

static void work(const char *mode, int count, struct shared *shared) {
  int is_traced = strstr(mode, "trace") != NULL, is_chain = strstr(mode, "chain") != NULL;
  must(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
  if (is_traced) stay_on_this_cpu();
  for (int i; (i = shared->next_call++) < count;) {
    struct sample *sample = &shared->samples[i];
    if (strcmp(mode, "unlink") == 0) time_link_removal(calls[i].link, sample);
    else run(&calls[i], sample, is_chain && i > 0 ? sample - 1 : NULL, is_traced);
    if (!is_chain || i == count - 1) reap_orphans(sample);
  }
  exit(0);
}

int main(int argc, char **argv) {
  if (argc != 3) errx(2, "usage: driver <time|trace|chain|trace-chain|unlink> <calls at a time>");
  int count = read_calls();
  struct shared *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) err(1, "mmap");
  for (int workers = atoi(argv[2]); workers > 0; workers--) {
    if (must(fork(), "fork") == 0) work(argv[1], count, shared);
  }
  for (int status; wait(&status) > 0;) {
    if (status != 0) return 1;
  }
  for (const struct sample *s = shared->samples; s < shared->samples + count; s++) {
    printf("%d %ld %ld %ld %ld %ld %ld %ld %s\n", s->status, s->start, s->end, s->cpu, s->kernel, s->sysctls, s->own,
           s->peak_kib, s->output);
  }
  return 0;
}
