// A host port as the runtime asks for it.
import type { Address } from "../ip/address.ts";
import { PORT_MAX } from "../ip/protocol.ts";

/** One entry of `portMappings`, or a run of entries whose host ports and container ports both count up. */
export interface PortMapping {
  readonly protocol: number;
  /** Undefined means every local address. 0.0.0.0 and :: mean every one of that family. */
  readonly hostIP: Address | undefined;
  readonly hostPort: number;
  readonly containerPort: number;
  /** How many ports the run has. */
  readonly count: number;
}

/**
 * A pod with more mappings than this has its runs of ports written as ranges. Upstream's CHECK looks for each port's own
 * rule, and so would fail such a pod, but it would need minutes to find out.
 */
const FOLDING_THRESHOLD = 2048;

function continues(run: PortMapping, next: PortMapping): boolean {
  const isSameKind = run.protocol === next.protocol && run.hostIP?.text === next.hostIP?.text;
  return (
    isSameKind && run.hostPort + run.count === next.hostPort && run.containerPort + run.count === next.containerPort
  );
}

/** Joins the mappings of a pod that has very many into runs. Those with a hostIP come first. */
export function foldRuns(mappings: PortMapping[]): PortMapping[] {
  if (mappings.length <= FOLDING_THRESHOLD) return mappings;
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
