// Warns of address ranges that run out.
import type { Area } from "../../node/findings/areas.ts";
import { toolCommand } from "../../node/spec/directories.ts";
import { type Usage, usageOf } from "../../node/spec/leases.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";

const NEARLY_FULL = 0.9;
/** A capacity beyond this, as that of an IPv6 /64, tells a person nothing. */
const MANY = 2 ** 32;

/** Returns the use of each range. */
export function checkRanges(area: Area, spec: NetworkSpec): Usage[] {
  const { findings } = area;
  const { directories } = spec;
  const usages = usageOf(spec.network, spec.leases());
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
