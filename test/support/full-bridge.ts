import type { TestNode } from "./node.ts";

/** Gives cni0 1,022 more ports, one short of the kernel's limit. They are a0 to a510 and b0 to b510. */
export function fillBridgeButForOne(node: TestNode, mtu = 1500) {
  // Both ends of a pair count as ports.
  const pairs = Array.from({ length: 511 }, (_, n) => [
    `link add a${n} mtu ${mtu} master cni0 type veth peer name b${n} mtu ${mtu}`,
    `link set b${n} master cni0`,
  ]);
  node.ip(...pairs.flat());
}
