// libc for the Node build and for unit tests.
import { dlopen } from "node:ffi";
import { EHWPOISON, type Libc, LOCK_EX, LOCK_NB } from "./libc-api.ts";

/** Describes a C function that returns an int. */
function takes<const Types extends string[]>(...types: Types): { arguments: Types; return: "i32" } {
  return { arguments: types, return: "i32" };
}

const { functions: c } = dlopen(null, {
  socket: takes("i32", "i32", "i32"),
  bind: takes("i32", "buffer", "u64"),
  setsockopt: takes("i32", "i32", "i32", "buffer", "u64"),
  send: takes("i32", "buffer", "u64", "i32"),
  sendto: takes("i32", "buffer", "u64", "i32", "buffer", "u64"),
  connect: takes("i32", "buffer", "u64"),
  recv: takes("i32", "buffer", "u64", "i32"),
  poll: takes("buffer", "u64", "i32"),
  flock: takes("i32", "i32"),
  usleep: takes("u32"),
  setns: takes("i32", "i32"),
  unshare: takes("i32"),
  chroot: takes("buffer"),
  sighold: takes("i32"),
  sigpending: takes("buffer"),
  ioctl: takes("i32", "u64"),
  futimens: takes("i32", "buffer"),
  pwrite: takes("i32", "buffer", "u64", "i64"),
  ftruncate: takes("i32", "i64"),
  symlinkat: takes("buffer", "i32", "buffer"),
  gethostname: takes("buffer", "u64"),
  dup2: takes("i32", "i32"),
  memfd_create: takes("buffer", "u32"),
  snprintf: takes("buffer", "u64", "buffer"),
  __xpg_strerror_r: takes("i32", "buffer", "u64"),
  open: takes("buffer", "i32", "u32"),
  pipe: takes("buffer"),
  setpgid: takes("i32", "i32"),
  prctl: takes("i32", "u64"),
  kill: takes("i32", "i32"),
  waitpid: takes("i32", "buffer", "i32"),
});

const LOCK_RETRY_MICROSECONDS = 1000;

// These buffers are allocated ahead, because allocating may overwrite errno.
const errnoFormat = Buffer.from("%m\0");
const errnoOutput = Buffer.alloc(64);
const errnoOutputSize = BigInt(errnoOutput.length);

const textInOutput = (): string => errnoOutput.toString("latin1", 0, errnoOutput.indexOf(0));

/** Node's FFI cannot read the variable, so this prints its text with `%m` and looks for the number that has that text. */
function readErrno(): number {
  c.snprintf(errnoOutput, errnoOutputSize, errnoFormat);
  const text = textInOutput();
  for (let errno = 1; errno <= EHWPOISON; errno++) {
    c.__xpg_strerror_r(errno, errnoOutput, errnoOutputSize);
    if (textInOutput() === text) return errno;
  }
  return Number(text.replace("Unknown error ", "")) || 0;
}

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
  errno: readErrno,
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
