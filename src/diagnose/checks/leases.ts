// Warns of address ranges that run out.
import type { Area } from "../../node/findings/areas.ts";
import { toolCommand } from "../../node/spec/directories.ts";
import { type RangeUsage, usageOf } from "../../node/spec/leases.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";

const NEARLY_FULL = 0.9;
/** A larger capacity, such as an IPv6 /64's, is shown as "many". */
const MAX_SHOWN_CAPACITY = 2 ** 32;

export function checkRanges({ findings, notes }: Area, spec: NetworkSpec): RangeUsage[] {
  const usages = usageOf(spec.network, spec.leases());
  for (const { set, used, dead, capacity } of usages) {
    notes.push(`${used} of ${capacity > MAX_SHOWN_CAPACITY ? "many" : `${capacity}`} in use`);
    const evidence = `${set.text()}: ${used} of ${capacity} addresses are leased, ${dead} of them dead`;
    const fix = `run fewer pods here, or give nodes larger subnets; \`${toolCommand(spec.directories, "leases")}\` shows who holds what`;
    if (used - dead >= capacity) findings.problem("range-full", "no address is left for a new pod", evidence, fix);
    else if (used >= capacity * NEARLY_FULL)
      findings.warning("range-nearly-full", "the address range is nearly full", evidence, fix);
  }
  return usages;
}
