// libc for the Node build and for unit tests.
import { dlopen } from "node:ffi";
import { type Libc, LOCK_EX, LOCK_NB } from "./libc-api.ts";

const { functions: c } = dlopen(null, {
  socket: { arguments: ["i32", "i32", "i32"], return: "i32" },
  bind: { arguments: ["i32", "buffer", "u64"], return: "i32" },
  setsockopt: { arguments: ["i32", "i32", "i32", "buffer", "u64"], return: "i32" },
  send: { arguments: ["i32", "buffer", "u64", "i32"], return: "i32" },
  sendto: { arguments: ["i32", "buffer", "u64", "i32", "buffer", "u64"], return: "i32" },
  connect: { arguments: ["i32", "buffer", "u64"], return: "i32" },
  recv: { arguments: ["i32", "buffer", "u64", "i32"], return: "i32" },
  poll: { arguments: ["buffer", "u64", "i32"], return: "i32" },
  flock: { arguments: ["i32", "i32"], return: "i32" },
  usleep: { arguments: ["u32"], return: "i32" },
  setns: { arguments: ["i32", "i32"], return: "i32" },
  unshare: { arguments: ["i32"], return: "i32" },
  chroot: { arguments: ["buffer"], return: "i32" },
  sighold: { arguments: ["i32"], return: "i32" },
  sigpending: { arguments: ["buffer"], return: "i32" },
  ioctl: { arguments: ["i32", "u64"], return: "i32" },
  futimens: { arguments: ["i32", "buffer"], return: "i32" },
  pwrite: { arguments: ["i32", "buffer", "u64", "i64"], return: "i32" },
  ftruncate: { arguments: ["i32", "i64"], return: "i32" },
  symlinkat: { arguments: ["buffer", "i32", "buffer"], return: "i32" },
  gethostname: { arguments: ["buffer", "u64"], return: "i32" },
  dup2: { arguments: ["i32", "i32"], return: "i32" },
  memfd_create: { arguments: ["buffer", "u32"], return: "i32" },
  snprintf: { arguments: ["buffer", "u64", "buffer"], return: "i32" },
  __xpg_strerror_r: { arguments: ["i32", "buffer", "u64"], return: "i32" },
  open: { arguments: ["buffer", "i32", "u32"], return: "i32" },
  pipe: { arguments: ["buffer"], return: "i32" },
  setpgid: { arguments: ["i32", "i32"], return: "i32" },
  prctl: { arguments: ["i32", "u64"], return: "i32" },
  kill: { arguments: ["i32", "i32"], return: "i32" },
  waitpid: { arguments: ["i32", "buffer", "i32"], return: "i32" },
});

const LOCK_RETRY_MICROSECONDS = 1000;

export const libc: Libc = {
  open: (path, flags, mode) => c.open(Buffer.from(`${path}\0`), flags, mode),
  socket: (domain, type, protocol) => c.socket(domain, type, protocol),
  bind: (fd, address) => c.bind(fd, address, BigInt(address.length)),
  setsockopt: (fd, level, option, value) => c.setsockopt(fd, level, option, value, BigInt(value.length)),
  send: (fd, data, flags) => c.send(fd, data, BigInt(data.length), flags),
  sendto: (fd, data, flags, address) => c.sendto(fd, data, BigInt(data.length), flags, address, BigInt(address.length)),
  connect: (fd, address) => c.connect(fd, address, BigInt(address.length)),
  recv: (fd, into, flags) => c.recv(fd, into, BigInt(into.length), flags),
  poll: (pollfds, timeoutMs) => c.poll(pollfds, BigInt(pollfds.length), timeoutMs),
  flock: (fd, operation) => c.flock(fd, operation),
  // Node's own handlers restart a call that a signal interrupts, so this build can only try again.
  awaitFlock: (fd) => {
    c.usleep(LOCK_RETRY_MICROSECONDS);
    return c.flock(fd, LOCK_EX | LOCK_NB);
  },
  setns: (fd, type) => c.setns(fd, type),
  unshare: (flags) => c.unshare(flags),
  chroot: (path) => c.chroot(path),
  sighold: (signal) => c.sighold(signal),
  sigpending: (into) => c.sigpending(into),
  ioctl: (fd, request) => c.ioctl(fd, BigInt(request)),
  futimens: (fd, times) => c.futimens(fd, times),
  pwrite: (fd, data, position) => c.pwrite(fd, data, BigInt(data.length), BigInt(position)),
  ftruncate: (fd, size) => c.ftruncate(fd, BigInt(size)),
  symlinkat: (target, path) => c.symlinkat(target, target.length, path),
  presetErrno: () => false,
  gethostname: (into) => c.gethostname(into, BigInt(into.length)),
  dup2: (from, to) => c.dup2(from, to),
  memfdCreate: (name) => c.memfd_create(name, name.length),
  snprintf: (into, format) => c.snprintf(into, BigInt(into.length), format),
  strerror: (errno, into) => c.__xpg_strerror_r(errno, into, BigInt(into.length)),
  pipe: (ends) => c.pipe(ends),
  setpgid: (pid, group) => c.setpgid(pid, group),
  prctl: (option, argument) => c.prctl(option, BigInt(argument)),
  kill: (pid, signal) => c.kill(pid, signal),
  waitpid: (pid, status) => c.waitpid(pid, status, status.length),
  // A forked copy of Node has lost its threads, and crashes.
  fork: () => -1,
  exit: (status) => process.exit(status),
};
