// Random configs and call sequences. FLANNELETTE_SEED picks others.
import fc from "fast-check";
import { expect, test } from "vitest";
import { effort, SEED } from "../support/effort.ts";
import { bridgeConfig, hostLocalConfig, LEASES } from "../support/index.ts";
import { openTwins, type Twins } from "./support/twins.ts";
import { OLD_VERSIONS, UPSTREAM_IS_CURRENT } from "./support/upstream.ts";

const VERSIONS = UPSTREAM_IS_CURRENT ? [...OLD_VERSIONS, "1.1.0"] : OLD_VERSIONS;
const maybe = <T>(arbitrary: fc.Arbitrary<T>) => fc.option(arbitrary, { nil: undefined, freq: 2 });

/** Address `host` of network `network`. Networks below 10 are IPv4. */
const address = (network: number, host: number) =>
  network < 10 ? `10.${network}.0.${host}` : `fd00:${network}::${host}`;

/** At most six addresses, so that a short sequence fills it and wraps around. */
const range = (network: number) =>
  fc
    .record({
      start: maybe(fc.integer({ min: 1, max: 3 })),
      end: maybe(fc.integer({ min: 3, max: 6 })),
      gateway: maybe(fc.integer({ min: 1, max: 6 })),
    })
    .map(({ start, end, gateway }) => ({
      subnet: `${address(network, 0)}/${network < 10 ? 29 : 125}`,
      rangeStart: start && address(network, start),
      rangeEnd: end && address(network, end),
      gateway: gateway && address(network, gateway),
    }));

const rangeSet = (networks: number[]) =>
  fc.shuffledSubarray(networks, { minLength: 1 }).chain((chosen) => fc.tuple(...chosen.map(range)));

const rangeSets = (sets: number[][]) =>
  fc.shuffledSubarray(sets, { minLength: 1 }).chain((chosen) => fc.tuple(...chosen.map(rangeSet)));

const hostLocal = fc
  .record({ ranges: rangeSets([[1, 2], [3], [11, 12]]), cniVersion: fc.constantFrom(...VERSIONS.slice(2)) })
  .map(({ ranges, cniVersion }) => hostLocalConfig({ ranges }, { cniVersion }));

const bridge = fc
  .tuple(
    fc.record({
      cniVersion: fc.constantFrom(...VERSIONS),
      bridge: maybe(fc.constant("br7")),
      isGateway: fc.boolean(),
      isDefaultGateway: fc.boolean(),
      mtu: maybe(fc.integer({ min: 1280, max: 9000 })),
      ipMasq: fc.boolean(),
      ipMasqBackend: maybe(fc.constant("iptables")),
      macspoofchk: fc.boolean(),
    }),
    fc.constantFrom({}, { hairpinMode: true }, { promiscMode: true }),
    rangeSets([[1], [11]]),
    fc.boolean(),
  )
  .map(([options, mode, ranges, routed]) => {
    const routes = ranges.map(([{ subnet }]) => ({ dst: subnet.includes(":") ? "fd00:99::/48" : "10.99.0.0/16" }));
    return bridgeConfig({ ...options, ...mode }, { ranges, routes: routed ? routes : [] });
  });

function calls(verbs: string[], ifnames: string[], rolledBack: fc.Arbitrary<boolean>, count: number) {
  const call = fc.record({
    verb: fc.constantFrom(...verbs),
    pod: fc.constantFrom(..."abcdef"),
    ifname: fc.constantFrom(...ifnames),
    /** The address that every range of the first set has, if one is asked for. */
    request: fc.constantFrom(false, false, false, true),
    rolledBack,
  });
  return fc.array(call, { minLength: count, maxLength: count });
}

const REFUSALS = [
  /no IP addresses available in range set: \S+\w/,
  /requested IP address \S+ is not available in range set \S+\w/,
  /requested ip \S+ is subnet's gateway/,
  /\S+ has been allocated to \w+, duplicate allocation is not allowed/,
  /Failed to find address added by container \w+/,
  /config version does not allow CHECK/,
  /already exists/,
];

/** Makes the calls as a runtime would: it never asks for a second address, and follows a failed ADD with a DEL. */
function play(twins: Twins, config, sequence) {
  const attached = new Set<string>();
  const requested = config.ipam.ranges[0][0].subnet.replace(/0\/\d+$/, "3");
  for (const { verb, request, ...step } of sequence) {
    const attachment = `${step.pod}:${step.ifname}`;
    const isNew = verb === "ADD" && !attached.has(attachment);
    const args = isNew && request ? `IgnoreUnknown=1;IP=${requested}` : "";

    const { refusals } = twins.call(verb, config, { ...step, args });

    if (refusals) {
      const [theirs, ours] = refusals;
      expect(ours).toContain(REFUSALS.map((phrase) => phrase.exec(theirs)?.[0]).find(Boolean) ?? theirs);
      if (isNew) twins.succeed("DEL", config, step);
    } else if (verb === "ADD") attached.add(attachment);
    else if (verb === "DEL") attached.delete(attachment);
  }
}

async function compare(
  configs: fc.Arbitrary<unknown>,
  sequences: fc.Arbitrary<unknown>,
  numRuns: number,
  fileSystem = "tmpfs",
) {
  const property = fc.asyncProperty(configs, sequences, async (config, sequence) => {
    using twins = await openTwins();
    twins.each((node) => node.sh(`mkdir -p ${LEASES}; mount -n -t ${fileSystem} none ${LEASES}`));
    play(twins, config, sequence);
  });
  // The failing call is named anyway, and shrinking would take hundreds more nodes.
  await fc.assert(property, { seed: SEED, numRuns, endOnFailure: true });
}

const IPAM_VERBS = ["ADD", "ADD", "ADD", "DEL", "DEL", "CHECK"];
// Upstream's CHECK of a bridge errs both ways, and a pod's second interface would share its iptables chain.
const BRIDGE_VERBS = ["ADD", "ADD", "DEL"];
const never = fc.constant(false);

test("host-local behaves like upstream's", () =>
  compare(hostLocal, calls(IPAM_VERBS, ["eth0", "eth1"], never, 30), effort(4, 24)));

test("bridge behaves like upstream's", () => compare(bridge, calls(BRIDGE_VERBS, ["eth0"], never, 10), effort(3, 24)));

// ramfs has timestamps as coarse as those of any file system before Linux 6.13.
test.for(["tmpfs", "ramfs"])("taking turns with upstream on %s is like upstream alone", (fileSystem) =>
  compare(hostLocal, calls(IPAM_VERBS, ["eth0"], fc.boolean(), 30), effort(2, 12), fileSystem),
);
