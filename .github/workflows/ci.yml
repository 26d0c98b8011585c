name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, "npm run test:release"]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # The tests fetch their tools from Debian 12. They make namespaces and run containerd, which takes privileges,
      # and DEL forks its child only in the initial PID namespace.
      image: node:22-bookworm
      options: --privileged --pid=host
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The tests build earlier releases from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Let an ordinary user make namespaces, which Ubuntu's kernel forbids
        run: echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - name: Let root use the runner's checkout
        run: chown -R root:root .
      - run: ${{ matrix.command }}
