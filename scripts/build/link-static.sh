#!/bin/sh
# scriptc's linker. It is called as if it were clang, but gcc takes no -target.
[ "$1" = -target ] && shift 2
exec gcc -static "$@"
