// Faults at chosen system calls, injected by strace into the unmodified binary.
import { expect } from "vitest";
import type { CallOptions, TestNode } from "../../support/index.ts";

export const TRACE_FILE = "/run/trace";

/** What each call fails with. With recvfrom, the kernel has done the work and only its answer is lost. */
const ERRNOS = {
  open: "EMFILE",
  openat: "EMFILE",
  pread64: "EIO",
  pwrite64: "ENOSPC",
  stat: "EIO",
  lstat: "EIO",
  fstat: "EIO",
  newfstatat: "EIO",
  getdents64: "EIO",
  mkdir: "ENOSPC",
  unlink: "EIO",
  rename: "EIO",
  ftruncate: "EIO",
  utimensat: "EIO",
  flock: "ENOLCK",
  socket: "ENOMEM",
  setsockopt: "ENOPROTOOPT",
  bind: "ENOMEM",
  sendto: "ENOMEM",
  recvfrom: "ENOBUFS",
  setns: "ENOMEM",
  clone: "EAGAIN",
  clone3: "EAGAIN",
  fork: "EAGAIN",
  vfork: "EAGAIN",
};

const SWEEP_ATTEMPTS = 3;

const CHANGING_CALLS = ["pwrite64", "mkdir", "unlink", "rename", "ftruncate", "utimensat", "write"];

/** One system call of a run: the `ordinal`th of its name, counted from 1. */
export interface Step {
  call: string;
  ordinal: number;
  line: string;
  /** It starts a program, or talks to netfilter. Only such steps differ from one kind of firewall to another. */
  isFirewalls: boolean;
  /** Another run may lack this step, because the kernel's events came in fewer datagrams. */
  mayNotCome: boolean;
}

export function strace(calls: string[], ...options: string[]) {
  // A leading "?" excuses a name that this architecture lacks.
  return ["strace", "-o", TRACE_FILE, "-s1", "-e", `trace=${calls.map((call) => `?${call}`).join(",")}`, ...options];
}

/** Options for a call whose steps `recordedSteps` then returns. */
export const RECORDING: CallOptions = { wrapper: strace([...Object.keys(ERRNOS), "write"]) };

export function recordedSteps(node: TestNode): Step[] {
  const counts = new Map<string, number>();
  const netfilterSockets = new Set<string>();
  const eventSockets = new Set<string>();
  let eventsRead = 0;
  const steps = node
    .read(TRACE_FILE)
    .split("\n")
    .flatMap((line) => {
      const call = /^(\w+)\(/.exec(line)?.[1];
      // The kernel restarts a sysctl's write for as long as another namespace holds the network's lock.
      if (call === undefined || line.includes("= ? ERESTART")) return [];
      counts.set(call, (counts.get(call) ?? 0) + 1);
      const descriptor = (call === "socket" ? /= (\d+)$/ : /^(?:bind|sendto|recvfrom)\((\d+)/).exec(line)?.[1] ?? "";
      if (call === "socket") netfilterSockets[line.includes("NETLINK_NETFILTER") ? "add" : "delete"](descriptor);
      if (call === "socket") eventSockets.delete(descriptor);
      if (call === "bind" && /nl_groups=0x0*[1-9a-f]/.test(line)) eventSockets.add(descriptor);
      if (call === "recvfrom" && eventSockets.has(descriptor)) eventsRead++;
      const isFirewalls = startsProcess({ call }) || (call !== "bind" && netfilterSockets.has(descriptor));
      return [{ call, ordinal: counts.get(call)!, line: line.slice(0, 200), isFirewalls }];
    });
  const surelyReceived = (counts.get("recvfrom") ?? 0) - eventsRead;
  return steps.map((step) => ({ ...step, mayNotCome: step.call === "recvfrom" && step.ordinal > surelyReceived }));
}

export function startsProcess({ call }: Pick<Step, "call">) {
  return ["clone", "clone3", "fork", "vfork"].includes(call);
}

/** Netlink requests that change something are those that ask for an acknowledgement, and batches of several messages. */
export function changesState({ call, line }: Step) {
  if (call === "open" || call === "openat") return line.includes("O_CREAT");
  if (call === "sendto") return /NLM_F_ACK|^sendto\(\d+, \[\[/.test(line);
  return CHANGING_CALLS.includes(call) || startsProcess({ call });
}

export function canFail({ call }: Step) {
  return call in ERRNOS;
}

/** strace delivers the signal on entry, so the call is never made. */
export function killedBefore({ call, ordinal }: Pick<Step, "call" | "ordinal">): CallOptions {
  return { wrapper: strace([call], "-e", `inject=${call}:signal=KILL:when=${ordinal}`), mayBeKilled: true };
}

function failing(call: string, when: string): CallOptions {
  return { wrapper: strace([call], "-e", `inject=${call}:error=${ERRNOS[call]}:when=${when}`) };
}

export function failingAt({ call, ordinal }: Pick<Step, "call" | "ordinal">) {
  return failing(call, `${ordinal}`);
}

/** Every later call of that name fails too, so the undoing meets the same trouble. */
export function failingFrom({ call, ordinal }: Pick<Step, "call" | "ordinal">) {
  return failing(call, `${ordinal}+`);
}

/** Whether the last run got as far as its fault. */
export function faultStruck(node: TestNode) {
  return /\(INJECTED\)|killed by SIGKILL/.test(node.read(TRACE_FILE));
}

/**
 * Runs a sweep, which rehearses a call and returns the steps whose fault did not strike. There must be none. Now and then a
 * rehearsal has to wait for the kernel, and takes steps that no trial takes. So such a sweep is made again, from the start.
 */
export async function expectEveryFaultStrikes(sweep: () => Step[] | Promise<Step[]>) {
  let missed: Step[] = [];
  for (let attempt = 0; attempt < SWEEP_ATTEMPTS; attempt++) {
    missed = (await sweep()).filter((step) => !step.mayNotCome);
    if (missed.length === 0) return;
  }
  expect.fail(
    `these faults never struck:\n${missed.map((step) => `${step.call} #${step.ordinal}, ${step.line}`).join("\n")}`,
  );
}
