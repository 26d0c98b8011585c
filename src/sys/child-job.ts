// Work that may block, done in a forked child while the loop goes on. The child's memory, descriptors and mistakes end
// with it. `handleSignals` reaps it.
import { libc } from "#libc";
import { openPipe, readSome, WOULD_BLOCK, writeSome } from "./descriptor.ts";
import { lastErrno, SystemError } from "./errno.ts";
import { type EventLoop, POLLIN, Timer, type Watch } from "./event-loop.ts";
import { closeDescriptor } from "./file.ts";
import { SIGKILL } from "./libc-api.ts";
import { scratch } from "./scratch.ts";
import { unblockSignals } from "./signals.ts";

declare function cGetppid(): number;

const PR_SET_PDEATHSIG = 1;

/** The answer follows its length, a 32-bit number, so that the parent can tell a whole answer from a cut one. */
const LENGTH_SIZE = 4;
const MAX_ANSWER_BYTES = 1024 * 1024;

/** Receives the child's answer, or else why there is none. */
type Completion = (answer: Buffer, failure: string) => void;

/** The forked child's whole life. It leads a process group, so that the deadline also ends the programs that it runs. */
function runAsChild(loop: EventLoop, parent: number, writer: number, work: () => Buffer): void {
  let status = 1;
  try {
    libc.setpgid(0, 0);
    libc.prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (cGetppid() !== parent) return; // the parent died before that request
    loop.closeAll();
    unblockSignals();
    const answer = work();
    const framed = Buffer.concat([Buffer.alloc(LENGTH_SIZE), answer]);
    framed.writeUInt32LE(answer.length, 0);
    for (let sent = 0; sent < framed.length;) sent += Math.max(writeSome(writer, framed.subarray(sent)), 0);
    status = 0;
  } finally {
    libc.exit(status);
  }
}

export class ChildJob {
  readonly #pid: number;
  readonly #pipe: Watch;
  readonly #deadline: Timer;
  readonly #onDone: Completion;
  #received: Buffer = Buffer.alloc(0);

  /** Use `startChildJob`. */
  constructor(loop: EventLoop, pid: number, reader: number, timeoutMs: number, onDone: Completion) {
    this.#pid = pid;
    this.#onDone = onDone;
    this.#pipe = loop.watch(reader, POLLIN, () => this.#read());
    this.#deadline = new Timer(loop, () => this.#fail(`it did not end within ${timeoutMs / 1000} s`));
    this.#deadline.start(timeoutMs);
  }

  /** Kills the child if it is still at work. `onDone` is not called. */
  cancel(): void {
    if (this.#pipe.isOpen) libc.kill(-this.#pid, SIGKILL);
    this.#stopWaiting();
  }

  #stopWaiting(): void {
    this.#pipe.close();
    this.#deadline.stop();
  }

  #fail(failure: string): void {
    this.cancel();
    this.#onDone(Buffer.alloc(0), failure);
  }

  /** The pipe blocks, but one read after poll() never does. */
  #read(): void {
    const count = readSome(this.#pipe.fd, scratch);
    if (count === WOULD_BLOCK) return;
    const received = Buffer.concat([this.#received, scratch.subarray(0, count)]);
    this.#received = received;
    if (received.length >= LENGTH_SIZE && received.length === LENGTH_SIZE + received.readUInt32LE(0)) {
      this.#stopWaiting();
      this.#onDone(received.subarray(LENGTH_SIZE), "");
    } else if (count === 0) this.#fail("its process died");
    else if (received.length > MAX_ANSWER_BYTES) this.#fail(`its answer is over ${MAX_ANSWER_BYTES} bytes`);
  }
}

/** Forks a child that runs `work` on a copy of this process's memory. Throws if there can be no child. */
export function startChildJob(loop: EventLoop, timeoutMs: number, work: () => Buffer, onDone: Completion): ChildJob {
  const { reader, writer } = openPipe();
  const parent = process.pid;
  const pid = libc.fork();
  if (pid === 0) {
    closeDescriptor(reader);
    runAsChild(loop, parent, writer, work);
  }
  const errno = pid < 0 ? lastErrno() : 0;
  closeDescriptor(writer);
  if (pid < 0) {
    closeDescriptor(reader);
    throw new SystemError("fork", errno, "");
  }
  libc.setpgid(pid, pid); // the child may not have run yet
  return new ChildJob(loop, pid, reader, timeoutMs, onDone);
}
