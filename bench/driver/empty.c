// The least that any plugin pays: a static program that starts and ends, without the start-up code of a C library.
#include <unistd.h>

void _start(void) { _exit(0); }
