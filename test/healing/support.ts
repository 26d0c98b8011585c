// Pods in the states that operators report, and the two verdicts that can be passed on a lease.
import { expect } from "vitest";
import { rendered, UpstreamFlannel } from "../differential/support/upstream.ts";
import {
  addressesOf,
  expectError,
  flannelConfig,
  hostVeth,
  IPV4,
  LEASES,
  leases,
  type CallOptions,
  type Pod,
  type TestNode,
} from "../support/index.ts";

export const CONFIG = flannelConfig();
export const MASQUERADING = flannelConfig({ ipMasq: true });
export const GATEWAY = "10.244.1.1";
/** The first address of any subnet here, and the only one of a /30. */
export const FIRST = "10.244.1.2";
export const LEASE_DIRECTORY = `${LEASES}/cbr0`;
export const RECORDS = `${LEASES}/.flannelette/cbr0/attachments`;
export const RANGE_FULL = "failed to allocate for range 0: no IP addresses available in range set";

/** Too long for a veth's alias, and for a file's name. */
export const LONG_ID = "0123456789".repeat(30);

export const leaseOf = (pod: Pod, ifname = "eth0") => `${pod.id}\r\n${ifname}`;

/** Gives the node a subnet of this length, and returns two ways to add a pod to it. Each returns the pod's address. */
export function useSubnet(node: TestNode, length: number) {
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: `${GATEWAY}/${length}` });
  const upstream = new UpstreamFlannel(node);
  return {
    flannelette: (pod: Pod, delegate = {}) => addressesOf(node.add(pod, flannelConfig(delegate)))[0],
    upstream: (pod: Pod, delegate = {}) =>
      addressesOf(upstream.add(pod, rendered(delegate, [`10.244.1.0/${length}`])))[0],
  };
}

export const AUTHORS = ["flannelette", "upstream"] as const;

/** Ends the pods, takes the bridge and the rules away, and changes the boot id. Only the disk remembers. */
export function reboot(node: TestNode, pods: Pod[]) {
  if (pods.length > 0) node.vanish(...pods);
  node.sh(`
    [ ! -e /sys/class/net/cni0 ] || ip link del cni0
    nft flush ruleset
    next=$(mktemp /run/boot.XXXXXX)
    cat /proc/sys/kernel/random/uuid >$next
    mount -n --bind $next /proc/sys/kernel/random/boot_id`);
}

/** What a virtual machine's launcher does: the guest has the address, and the pod's interface shows none. */
export function moveIntoGuest(pod: Pod) {
  pod.ip("address flush dev eth0");
}

/** Runs `ip link set` on the host's end of the pod's veth, for each change in turn. */
export function changeVeth(node: TestNode, pod: Pod, ...changes: string[]) {
  const { ifindex, ifname } = hostVeth(node, pod);
  node.ip(`link set ${ifname} down`, ...[...changes, "up"].map((change) => `link set dev if${ifindex} ${change}`));
}

/** Makes a call from a second host namespace that shares the node's disk. */
export function fromAnotherHost(node: TestNode): CallOptions {
  return { wrapper: ["nsenter", `--net=${node.pod("other-host").netns}`] };
}

export function collectProvenDead(node: TestNode, config: object = CONFIG, options: CallOptions = {}) {
  node.succeeds("GC", undefined, { ...config, cniVersion: "1.1.0" }, options);
}

/** On a /30: the lease outlasts everything that takes dead ones back. */
export function expectKept(node: TestNode, config = CONFIG, options: CallOptions = {}) {
  // An empty lease may be filled in again.
  const before = Object.entries(leases(node, config.name)).map(([ip, text]) => [ip, text || expect.any(String)]);
  const rival = node.pod();
  expectError(node.fails("ADD", rival, config, options), 11, RANGE_FULL);
  expectError(node.fails("ADD", rival, config, { ...options, args: `IP=${FIRST}` }), 11, "is not available");
  collectProvenDead(node, config, options);
  expect(leases(node, config.name)).toMatchObject(Object.fromEntries(before));
}

/** On a /30: a new pod gets the address. Returns that pod. */
export function expectTakenBack(node: TestNode, config = CONFIG, options: CallOptions = {}) {
  const heir = node.pod();
  expect(addressesOf(node.add(heir, config, options))).toEqual([FIRST]);
  expect(leases(node, config.name)).toEqual({ [FIRST]: leaseOf(heir) });
  return heir;
}
