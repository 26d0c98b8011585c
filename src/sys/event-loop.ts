// One poll() over descriptors and timers, for a process that runs for months. Callbacks must not block.
import { libc } from "#libc";
import { EINTR, lastErrno, SystemError } from "./errno.ts";
import { closeDescriptor } from "./file.ts";

// poll.h
export const POLLIN = 1;
export const POLLOUT = 4;
const POLLFD_SIZE = 8;

const LONGEST_WAIT_MS = 3600000;

/** A descriptor that the loop polls. `onReady` also runs when the descriptor has an error or has been hung up on. */
export class Watch {
  readonly fd: number;
  /** POLLIN, POLLOUT or both. A change takes effect in the next turn of the loop. */
  events: number;
  readonly onReady: () => void;
  isOpen = true;

  constructor(fd: number, events: number, onReady: () => void) {
    this.fd = fd;
    this.events = events;
    this.onReady = onReady;
  }

  /** Closes the descriptor, and so ends the watch. */
  close(): void {
    if (this.isOpen) closeDescriptor(this.fd);
    this.isOpen = false;
  }
}

/** An action that the loop runs once for each `start`. */
export class Timer {
  readonly #loop: EventLoop;
  readonly action: () => void;
  /** The time on the clock of `performance.now()`, or Infinity while the timer is stopped. */
  dueAt = Infinity;
  isListed = false;

  constructor(loop: EventLoop, action: () => void) {
    this.#loop = loop;
    this.action = action;
  }

  /** Sets the time anew, whether or not the timer is running. */
  start(delayMs: number): void {
    this.dueAt = performance.now() + delayMs;
    if (!this.isListed) this.#loop.list(this);
  }

  stop(): void {
    this.dueAt = Infinity;
  }

  isRunning(): boolean {
    return this.dueAt !== Infinity;
  }
}

export class EventLoop {
  #watches: Watch[] = [];
  #timers: Timer[] = [];

  /** Polls a non-blocking descriptor, which the watch then owns. */
  watch(fd: number, events: number, onReady: () => void): Watch {
    const watch = new Watch(fd, events, onReady);
    this.#watches.push(watch);
    return watch;
  }

  /** Only `Timer` calls this. The loop forgets a timer that is not running, so that its owner can be freed. */
  list(timer: Timer): void {
    timer.isListed = true;
    this.#timers.push(timer);
  }

  /** Closes every descriptor. A forked child does so, or a connection would stay open after its parent closed it. */
  closeAll(): void {
    for (const watch of this.#watches) watch.close();
  }

  /** Never returns. An error that a callback lets through is thrown from here. */
  run(): void {
    for (;;) {
      this.#poll(this.#timeToNextTimer());
      this.#runDueTimers();
    }
  }

  #timeToNextTimer(): number {
    const running: Timer[] = [];
    let next = Infinity;
    for (const timer of this.#timers) {
      timer.isListed = timer.isRunning();
      if (timer.isListed) running.push(timer);
      next = Math.min(next, timer.dueAt);
    }
    this.#timers = running;
    return Math.min(Math.max(Math.ceil(next - performance.now()), 0), LONGEST_WAIT_MS);
  }

  #runDueTimers(): void {
    const now = performance.now();
    for (const timer of this.#timers.slice()) {
      if (timer.dueAt > now) continue;
      timer.stop();
      timer.action();
    }
  }

  #poll(timeoutMs: number): void {
    const watches = this.#watches.filter((watch) => watch.isOpen);
    this.#watches = watches.slice();
    const pollfds = Buffer.alloc(watches.length * POLLFD_SIZE);
    let offset = 0;
    for (const watch of watches) {
      pollfds.writeInt32LE(watch.fd, offset);
      pollfds.writeUInt16LE(watch.events, offset + 4);
      offset += POLLFD_SIZE;
    }
    if (libc.poll(pollfds.subarray(0, watches.length), timeoutMs) < 0) {
      const errno = lastErrno();
      if (errno === EINTR) return;
      throw new SystemError("poll", errno, "");
    }
    offset = 0;
    for (const watch of watches) {
      // An earlier callback of this turn may have closed the watch.
      if (watch.isOpen && pollfds.readUInt16LE(offset + 6) !== 0) watch.onReady();
      offset += POLLFD_SIZE;
    }
  }
}
