// Dead leases, and ranges that run out.
import { type Directories, toolCommand } from "../node/directories.ts";
import { reportLeases, usageOf } from "../node/lease-report.ts";
import type { Network } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { counted, someOf } from "../report/wording.ts";

const NEARLY_FULL = 0.9;

export function checkLeases(findings: Findings, directories: Directories, network: Network): void {
  const leases = reportLeases(network);
  const dead = leases.filter((entry) => entry.state === "dead").map((entry) => entry.lease.address.text);
  if (dead.length > 0) {
    findings.warning(
      "dead-leases",
      `${counted(dead.length, "lease")} of pods that are gone`,
      `network ${network.conf.name}: no pod holds ${someOf(dead)}`,
      `${toolCommand(directories, "gc")} (flannelette also takes them back itself once the range is full)`,
    );
  }
  for (const usage of usageOf(network, leases)) {
    const evidence = `${usage.set.text()}: ${usage.used} of ${usage.capacity} addresses are leased, ${usage.dead} of them dead`;
    const fix = `run fewer pods here, or give nodes larger subnets; \`${toolCommand(directories, "leases")}\` shows who holds what`;
    if (usage.used - usage.dead >= usage.capacity) {
      findings.problem("range-full", "no address is left for a new pod", evidence, fix);
    } else if (usage.used >= usage.capacity * NEARLY_FULL) {
      findings.warning("range-nearly-full", "the address range is nearly full", evidence, fix);
    }
  }
}
