// Floods against the limits that runtimes send. The bounds follow from the kernel's own counters and from the time that
// has passed, so a slow machine only loosens them.
import { describe, expect } from "vitest";
import { addressesOf, expectReachable, ifbName, podToShape, test } from "../../support/index.ts";

const GATEWAY = "10.244.1.1";
const RATE = 10_000_000;
const BYTES_PER_SECOND = RATE / 8;
const PACKETS = 20_000;

/** Sends 28 MB to the discard port, as fast as it can. Many sockets share the work, so that no full one slows it. */
const FLOOD = `const sockets = Array.from({ length: 400 }, () => dgram.createSocket("udp4"));
  const payload = Buffer.alloc(1400);
  let pending = ${PACKETS};
  for (let n = 0; n < ${PACKETS}; n++) {
    sockets[n % sockets.length].send(payload, 9, process.argv[1], () => --pending === 0 && process.exit(0));
  }`;

describe.for([
  ["containerd", 2 ** 32 - 1],
  ["CRI-O", 34_359_738_359],
] as const)("with the burst of %s,", ([, burst]) => {
  test.for(["ingress", "egress"])("a flood passes at the %s rate, and leaves a short queue", (direction, { node }) => {
    const { pod, config, veth } = podToShape(node, { [`${direction}Rate`]: RATE, [`${direction}Burst`]: burst });
    const [sender, target, shaped] =
      direction === "ingress" ? [node, addressesOf(config.prevResult)[0], veth] : [pod, GATEWAY, ifbName(pod)];
    const start = performance.now();
    node.add(pod, config);
    expectReachable(sender, target);
    sender.must([process.execPath, "-e", FLOOD, target]);
    const [{ bytes, packets, drops, backlog, qlen }] = JSON.parse(
      node.must(["tc", "-j", "-s", "qdisc", "show", "dev", shaped, "root"]),
    );
    const seconds = (performance.now() - start) / 1000;

    expect(packets + drops + qlen, "the flood reached the bucket").toBeGreaterThan(PACKETS / 2);
    expect(bytes).toBeLessThan((seconds + 0.2) * BYTES_PER_SECOND);
    expect(backlog).toBeLessThan(0.2 * BYTES_PER_SECOND);
    expectReachable(sender, target);
  });
});
