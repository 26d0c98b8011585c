// A host port as the runtime asks for it.
import type { Address } from "../ip/address.ts";
import { PORT_MAX } from "../ip/protocol.ts";

/** A mapping is one entry of `portMappings`, or a run of `count` entries in which both ports count up. */
export interface PortMapping {
  readonly protocol: number;
  /** No hostIP means every local address. 0.0.0.0 and :: mean every one of that family. */
  readonly hostIP: Address | undefined;
  readonly hostPort: number;
  readonly containerPort: number;
  readonly count: number;
}

/**
 * Beyond this many mappings, runs of ports are written as ranges. Upstream's CHECK wants a rule for each port and would
 * fail such a pod, but only after minutes.
 */
const MAX_UNFOLDED_MAPPINGS = 2048;

function continues(run: PortMapping, next: PortMapping): boolean {
  const isSameKind = run.protocol === next.protocol && run.hostIP?.text === next.hostIP?.text;
  return (
    isSameKind && run.hostPort + run.count === next.hostPort && run.containerPort + run.count === next.containerPort
  );
}

/** Joins consecutive ports into runs, if there are very many. Runs with a hostIP come first. */
export function foldRuns(mappings: PortMapping[]): PortMapping[] {
  if (mappings.length <= MAX_UNFOLDED_MAPPINGS) return mappings;
  const hostIPs = new Map<string, number>();
  const rank = ({ protocol, hostIP, hostPort }: PortMapping): number => {
    if (hostIP !== undefined && !hostIPs.has(hostIP.text)) hostIPs.set(hostIP.text, hostIPs.size);
    const group = hostIP === undefined ? mappings.length : (hostIPs.get(hostIP.text) ?? 0);
    return (group * 256 + protocol) * (PORT_MAX + 1) + hostPort;
  };
  const runs: PortMapping[] = [];
  for (const next of mappings.sort((a, b) => rank(a) - rank(b))) {
    const run = runs.pop();
    if (run !== undefined && continues(run, next)) {
      const { protocol, hostIP, hostPort, containerPort } = run;
      runs.push({ protocol, hostIP, hostPort, containerPort, count: run.count + next.count });
    } else {
      if (run !== undefined) runs.push(run);
      runs.push(next);
    }
  }
  return runs;
}
