// The VLAN options of a bridge port.
import type { Field } from "../cni/config-field.ts";

const MAX_VLAN = 4094;

interface VlanRange {
  readonly first: number;
  readonly last: number;
}

export interface Vlans {
  /** The access VLAN is 0 if there is none. */
  readonly access: number;
  readonly trunk: readonly VlanRange[];
  /** A new bridge filters by VLAN if either option is set, even to an empty trunk. */
  readonly filters: boolean;
  readonly preservesDefault: boolean;
}

function parseTrunkId(item: Field, name: string): number {
  const field = item.get(name);
  const id = field.anyInteger();
  if (!field.isPresent() || (id >= 1 && id <= MAX_VLAN)) return id;
  throw field.invalid(`incorrect trunk ${name} parameter`, `use 1 to ${MAX_VLAN}`);
}

function parseTrunkItem(item: Field): VlanRange[] {
  const first = parseTrunkId(item, "minID");
  const last = parseTrunkId(item, "maxID");
  const id = parseTrunkId(item, "id");
  if ((first === 0) !== (last === 0)) {
    const problem = `minID and maxID should be configured simultaneously, ${first === 0 ? "minID" : "maxID"} is missing`;
    throw item.invalid(problem, "give both");
  }
  if (first > last) throw item.invalid("minID is greater than maxID in trunk parameter", "swap them");
  const ranges: VlanRange[] = [
    { first, last },
    { first: id, last: id },
  ];
  return ranges.filter((range) => range.first !== 0);
}

export function parseVlans(options: Field): Vlans {
  const vlan = options.get("vlan");
  const trunk = options.get("vlanTrunk");
  const access = vlan.anyInteger();
  if (access < 0 || access > MAX_VLAN) {
    throw vlan.invalid(`invalid VLAN ID ${access} (must be between 0 and ${MAX_VLAN})`, "use 0 for no VLAN");
  }
  return {
    access,
    trunk: trunk.items().flatMap((item) => parseTrunkItem(item)),
    filters: access !== 0 || trunk.isPresent(),
    preservesDefault: options.get("preserveDefaultVlan").boolean(),
  };
}
