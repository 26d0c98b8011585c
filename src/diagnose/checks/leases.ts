// Dead leases, and ranges that run out.
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { type LeaseReport, reportLeases, type Usage, usageOf } from "../../node/snapshot/lease-report.ts";
import type { Network } from "../../node/spec/network.ts";
import type { Area } from "../../node/findings/areas.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { counted, someOf } from "../../node/wording.ts";
import { Churn, type Look } from "./churn.ts";

const NEARLY_FULL = 0.9;
/** Beyond this, as in an IPv6 /64, the number tells a person nothing. */
const MANY = 2 ** 32;

function describeLease({ lease, pod }: LeaseReport): string {
  return pod === "" ? lease.address.text : `${lease.address.text} (${pod})`;
}

/** A DEL takes the link away before the lease, which looks dead in between. */
function checkDeadLeases(
  findings: Findings,
  directories: Directories,
  network: Network,
  suspects: readonly LeaseReport[],
  look: Look,
): void {
  const churn = new Churn(network);
  const dead = suspects.filter(
    ({ lease: { address, owner } }) =>
      !churn.touchesContainer(owner.containerId) && look.confirms(`lease ${address.text} ${owner.containerId}`),
  );
  if (dead.length === 0) return;
  findings.add({
    severity: "warning",
    id: "dead-leases",
    summary: `${counted(dead.length, "lease")} of pods that are gone`,
    evidence: `network ${network.conf.name}: no pod holds ${someOf(dead.map((entry) => describeLease(entry)))}`,
    fix: `${toolCommand(directories, "gc")}  # the plugin also takes them back itself once the range is full`,
    isRepairable: true,
  });
}

/** Returns the use of each range. */
export function checkLeases(area: Area, directories: Directories, network: Network, look: Look): Usage[] {
  const { findings } = area;
  if (!network.hasLeases()) return [];
  const leases = reportLeases(network);
  const suspects = leases.filter((entry) => entry.state === "dead");
  if (suspects.length > 0) checkDeadLeases(findings, directories, network, suspects, look);
  const usages = usageOf(network, leases);
  for (const usage of usages) {
    area.notes.push(`${usage.used} of ${usage.capacity > MANY ? "many" : `${usage.capacity}`} in use`);
    const evidence = `${usage.set.text()}: ${usage.used} of ${usage.capacity} addresses are leased, ${usage.dead} of them dead`;
    const fix = `run fewer pods here, or give nodes larger subnets; \`${toolCommand(directories, "leases")}\` shows who holds what`;
    if (usage.used - usage.dead >= usage.capacity) {
      findings.problem("range-full", "no address is left for a new pod", evidence, fix);
    } else if (usage.used >= usage.capacity * NEARLY_FULL) {
      findings.warning("range-nearly-full", "the address range is nearly full", evidence, fix);
    }
  }
  return usages;
}
