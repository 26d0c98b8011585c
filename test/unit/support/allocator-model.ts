// Random scripts for the allocator, and what the most naive host-local would make of them: lists and a linear search.
import fc from "fast-check";

/** Ranges lie around this host number, where one node of the bitmap ends and the next begins. */
const BOUNDARY = 256;

const FAMILIES = [
  { subnet: "10.1.0.0/23", spell: (host: number) => `10.1.${host >> 8}.${host & 0xff}` },
  { subnet: "fd00::/64", spell: (host: number) => `fd00::${host.toString(16)}` },
];

const hosts = fc.integer({ min: BOUNDARY - 8, max: BOUNDARY + 8 });

function rangeSets({ subnet, spell }: (typeof FAMILIES)[number]) {
  const bounds = fc.uniqueArray(hosts, { minLength: 2, maxLength: 6 });
  return fc.tuple(bounds, hosts, fc.boolean()).map(([unsorted, gateway, reversed]) => {
    const sorted = unsorted.toSorted((a, b) => a - b);
    const ranges = Array.from({ length: sorted.length >> 1 }, (_, number) => {
      const [first, last] = sorted.slice(2 * number);
      const addresses = Array.from({ length: last - first + 1 }, (_, offset) => spell(first + offset));
      return { subnet, rangeStart: spell(first), rangeEnd: spell(last), gateway: spell(gateway), addresses };
    });
    return reversed ? ranges.toReversed() : ranges;
  });
}

const owner = fc.integer({ min: 1, max: 20 }).map((number) => `pod${number}`);
const address = fc.tuple(fc.constantFrom(...FAMILIES), hosts).map(([family, host]) => family.spell(host));
const verb = (name: string) => fc.constant(name);

const step = fc.oneof<
  { weight: number; arbitrary: fc.Arbitrary<{ verb: string; owner?: string; address?: string }> }[]
>(
  { weight: 8, arbitrary: fc.record({ verb: verb("add"), owner }) },
  { weight: 2, arbitrary: fc.record({ verb: verb("add"), owner, address }) },
  { weight: 6, arbitrary: fc.record({ verb: verb("del"), owner }) },
  // What upstream or an operator does behind the index's back.
  { weight: 1, arbitrary: fc.record({ verb: verb("create file"), owner, address }) },
  { weight: 1, arbitrary: fc.record({ verb: verb("remove file"), address }) },
  { weight: 1, arbitrary: fc.record({ verb: verb("lose index") }) },
);

/** A host-local config with a list of steps. */
export const allocatorScripts = fc
  .tuple(fc.shuffledSubarray(FAMILIES, { minLength: 1 }), fc.array(step, { maxLength: 60, size: "max" }))
  .chain(([families, steps]) =>
    fc
      .tuple(...families.map(rangeSets))
      .map((ranges) => ({ cniVersion: "1.0.0", name: "net", ipam: { ranges }, steps })),
  );

type Script = typeof allocatorScripts extends fc.Arbitrary<infer T> ? T : never;

export function expectedOutcomes({ ipam, steps }: Script): string[] {
  const leases = new Map<string, string>();
  const cursors: string[] = [];
  const ownedBy = (owner: string) => [...leases.keys()].filter((address) => leases.get(address) === owner);

  function add(owner: string, wish = "") {
    const chosen: string[] = [];
    for (const [number, set] of ipam.ranges.entries()) {
      const all = set.flatMap((range) => range.addresses);
      const isWished = all.includes(wish);
      if (isWished && wish === set[0].gateway) return "error 7";
      if (!isWished && ownedBy(owner).some((address) => all.includes(address))) return "error 100";
      const start = all.indexOf(cursors[number]) + 1;
      const candidates = isWished ? [wish] : [...all.slice(start), ...all.slice(0, start)];
      const free = candidates.find((address) => address !== set[0].gateway && !leases.has(address));
      if (free === undefined) return "error 11";
      cursors[number] = free;
      chosen.push(free);
    }
    for (const address of chosen) leases.set(address, owner);
    return chosen.join(" ");
  }

  const outcomes = steps.map(({ verb, owner = "", address }) => {
    if (verb === "add") return add(owner, address);
    const released = verb === "del" ? ownedBy(owner).sort() : [];
    for (const each of released) leases.delete(each);
    if (verb === "create file" && !leases.has(address!)) leases.set(address!, owner);
    if (verb === "remove file") leases.delete(address!);
    return released.join(" ");
  });
  const remaining = [...leases].map(([address, owner]) => `${address}=${owner}`);
  return [...outcomes, remaining.sort().join(" ")];
}
