// Counting the system calls of one plugin call.
import type { CallOptions, TestNode } from "../support/node.ts";

const TRACE = "/run/cost.trace";

export interface Cost {
  /** The calls that are the same on every run, by name. */
  steady: Record<string, number>;
  total: number;
  /** Reads and writes of the lease index, whose number depends on which keys share a page. */
  indexAccesses: number;
  /** Sockets opened to wait for the kernel, which is needed or not as scheduling has it. */
  watches: number;
  /** Netlink replies and file contents. */
  bytesRead: number;
}

interface SystemCall {
  name: string;
  /** The first argument, if it is a descriptor, with what it refers to. */
  descriptor: string;
  line: string;
  result: number;
}

function parse(trace: string): SystemCall[] {
  return trace.split("\n").flatMap((line) => {
    const match = /^(\w+)\((\d+<[^>]*>)?.*\) += (-?\d+|\?|0x)/.exec(line);
    // The kernel restarts a call that finds its network lock taken.
    return match && !line.includes("ERESTART")
      ? [{ name: match[1], descriptor: match[2] ?? "", line, result: Number(match[3]) || 0 }]
      : [];
  });
}

/**
 * Drops what a wait costs: the event socket and all that happens while it is open, which is a read and a look for
 * each event that the kernel happens to send, and the visit to a pod's namespace to open it there.
 */
function withoutWaits(calls: SystemCall[]) {
  const kept: SystemCall[] = [];
  let watches = 0;
  for (let at = 0; at < calls.length; at++) {
    const { name, descriptor, line } = calls[at];
    if (name !== "bind" || /nl_groups=0+\}/.test(line)) {
      kept.push(calls[at]);
      continue;
    }
    watches++;
    kept.length = kept.findLastIndex((call) => call.name === "socket");
    if (kept.at(-1)?.name === "setns") kept.length -= kept.at(-2)?.line.includes("/ns/net") ? 2 : 1;
    const end = calls.findIndex((call, later) => later > at && call.name === "close" && call.descriptor === descriptor);
    if (end < 0) throw new Error(`an event socket is never closed: ${line}`);
    at = end;
  }
  return { kept, watches };
}

/** Makes a call that has to succeed. The child that DEL leaves to wait for the kernel is not followed. */
export function traced(
  node: TestNode,
  verb: string,
  pod: { id: string },
  config: Record<string, unknown>,
  options?: CallOptions,
) {
  const wrapper = ["strace", "-y", "-s0", "-e", "verbose=bind", "-o", TRACE];
  const result = node.succeeds(verb, pod, config, { ...options, wrapper });
  const { kept, watches } = withoutWaits(parse(node.read(TRACE)));
  const cost: Cost = { steady: {}, total: 0, indexAccesses: 0, watches, bytesRead: 0 };
  for (const { name, descriptor, result } of kept) {
    // The heap grows with the events of a wait, and with the pages of the index.
    if (name === "brk" || name === "mmap") continue;
    if (/^p(read|write)/.test(name) && descriptor.endsWith("/index>")) {
      cost.indexAccesses++;
      continue;
    }
    cost.steady[name] = (cost.steady[name] ?? 0) + 1;
    cost.total++;
    if (/^(p?read|recv|getdents)/.test(name) && result > 0) cost.bytesRead += result;
  }
  return { result, cost };
}
