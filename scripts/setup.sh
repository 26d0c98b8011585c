#!/bin/sh
# Installs the locked dependencies when they are missing or out of date. They include Node 26, which runs everything else.
set -eu
cd "$(dirname "$0")/.."
if [ ! -x node_modules/.bin/node ] || [ package-lock.json -nt node_modules/.package-lock.json ]; then
  npm ci --include=dev --no-audit --no-fund --loglevel=error >&2
fi
