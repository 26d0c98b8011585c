// Running a program, for the scriptc build. At its timeout, scriptc's spawnSync kills only the program itself, and then
// waits for as long as any descendant keeps the pipes: a shell script's `sleep` is enough. So a forked child calls
// spawnSync and reports through a pipe, while this process keeps the time.
import { spawnSync } from "node:child_process";
import { readSync, writeSync } from "node:fs";
import { libc } from "#libc";
import { checked, ECHILD, errnoOf, ETIMEDOUT, messageOf, SystemError } from "./errno.ts";
import { closeDescriptor, File, fileCall, readToEnd } from "./file.ts";
import { SIGKILL, STDERR, STDOUT } from "./libc-api.ts";
import { awaitReadable } from "./poll.ts";
import { type ProgramResult, MAX_OUTPUT_BYTES, timeoutResult } from "./spawn-api.ts";

const PR_SET_PDEATHSIG = 1;

/** A report is four 32-bit numbers (status, started, two lengths), then the failure, stdout and stderr. */
const REPORT_HEAD = 16;

function runAndReport(path: string, args: string[], sharesStdin: boolean): Buffer {
  const child = sharesStdin
    ? spawnSync(path, args, { encoding: "utf8", stdio: ["inherit", "pipe", "pipe"] })
    : spawnSync(path, args, { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
  const signal = child.signal;
  const startFailure = child.error?.message;
  const failure = Buffer.from(startFailure ?? (signal === null ? "" : `killed by ${signal}`));
  const stdout = Buffer.from(child.stdout);
  const head = Buffer.alloc(REPORT_HEAD);
  head.writeInt32LE(child.status ?? -1, 0);
  head.writeUInt32LE(startFailure === undefined ? 1 : 0, 4);
  head.writeUInt32LE(failure.length, 8);
  head.writeUInt32LE(stdout.length, 12);
  return Buffer.concat([head, failure, stdout, Buffer.from(child.stderr)]);
}

/** Decodes the child's report, which also makes its texts valid UTF-8. */
function decodeReport(report: Buffer): ProgramResult {
  const stdoutAt = REPORT_HEAD + report.readUInt32LE(8);
  const stderrAt = stdoutAt + report.readUInt32LE(12);
  return {
    status: report.readInt32LE(0),
    failure: report.toString("utf8", REPORT_HEAD, stdoutAt),
    started: report.readUInt32LE(4) !== 0,
    timedOut: false,
    stdout: report.toString("utf8", stdoutAt, stderrAt),
    stderr: report.toString("utf8", stderrAt, report.length),
  };
}

/** Runs `work` in the forked child, and exits. The child leads a new process group, which the program inherits. */
function actAsChild(reader: number, writer: number, work: () => Buffer): void {
  let status = 1;
  try {
    libc.setpgid(0, 0);
    // The child dies with its parent, so that nobody waits for its copies of the parent's locks and streams.
    libc.prctl(PR_SET_PDEATHSIG, SIGKILL);
    libc.dup2(writer, STDOUT);
    libc.dup2(writer, STDERR);
    for (const fd of [reader, writer]) if (fd > STDERR) closeDescriptor(fd);
    const report = work();
    for (let sent = 0; sent < report.length;) sent += writeSync(STDOUT, report, sent, report.length - sent, null);
    status = 0;
  } finally {
    libc.exit(status);
  }
}

/** Waits for the child and returns its status. That is 0 if SIGCHLD is ignored and the kernel has reaped the child. */
function reap(pid: number): number {
  const status = Buffer.alloc(4);
  libc.waitpid(pid, status.subarray(0, 0));
  return status.readInt32LE(0);
}

/** Returns what `work` yields in a forked child. At the deadline it kills the child's group and throws ETIMEDOUT. */
function inChild(operation: string, deadline: number, work: () => Buffer): Buffer {
  const ends = Buffer.alloc(8);
  checked(libc.pipe(ends), operation);
  using reader = new File(ends.readInt32LE(0), operation);
  let pid: number;
  {
    using writer = new File(ends.readInt32LE(4), operation);
    pid = checked(libc.fork(), operation);
    if (pid === 0) actAsChild(reader.fd, writer.fd, work);
  }
  libc.setpgid(pid, pid); // the child may not have run yet
  let report: Buffer;
  try {
    report = readToEnd("its output", MAX_OUTPUT_BYTES, (into, _position) => {
      if (!awaitReadable(reader.fd, deadline)) throw new SystemError(operation, ETIMEDOUT, "");
      return fileCall("read", "its output", () => readSync(reader.fd, into, 0, into.length, null));
    });
  } catch (error) {
    libc.kill(-pid, SIGKILL);
    reap(pid);
    throw error;
  }
  if (reap(pid) !== 0) throw new SystemError(operation, ECHILD, "the process that waited for it died");
  return report;
}

export function spawn(path: string, args: string[], timeoutMs: number, sharesStdin: boolean): ProgramResult {
  try {
    const deadline = performance.now() + timeoutMs;
    return decodeReport(inChild(`run ${path}`, deadline, () => runAndReport(path, args, sharesStdin)));
  } catch (error) {
    if (errnoOf(error) === ETIMEDOUT) return timeoutResult(timeoutMs);
    return { status: -1, failure: messageOf(error), started: false, timedOut: false, stdout: "", stderr: "" };
  }
}
