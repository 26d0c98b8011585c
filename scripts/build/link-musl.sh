#!/bin/sh
# scriptc's linker for the plugin, with the musl in $MUSL_LIBRARIES. It is called as if it were clang.
# The allocator has no locks, so --wrap makes the link fail if anything could start a thread.
[ "$1" = -target ] && shift 2
musl=$MUSL_LIBRARIES
exec gcc -static -nostdlib -L"$musl" -Wl,--wrap=pthread_create \
  "$musl/crt1.o" "$musl/crti.o" "$@" "$musl/libc.a" "$musl/crtn.o"
