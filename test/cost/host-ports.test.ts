// What host ports cost in system calls.
import { expect } from "vitest";
import { flannelConfig, portmapConfig, publish, tcp, test } from "../support/index.ts";
import { traced } from "./system-calls.ts";

test("a pod with no host ports, on a node that has had none, is added without a socket", ({ node, pod }) => {
  const config = portmapConfig([], node.add(pod, flannelConfig()));
  expect(traced(node, "ADD", pod, config).cost.steady).not.toHaveProperty("socket");
});

// The jumps of other pods have to be read, to find who holds a port. Their chains, with three rules for each port, do not.
test.for(["iptables-nft", "nftables"] as const)(
  "with %s, a host port takes as many requests beside 2,000 others as beside one",
  (firewall, { node }) => {
    node.useFirewall(firewall);
    const [first, crowd, pod] = node.pods(3);
    publish(node, first, [tcp(1, "127.0.0.1")]);
    const config = portmapConfig([tcp(80)], node.add(pod, flannelConfig()));
    const costs = () => ["ADD", "DEL"].map((verb) => traced(node, verb, pod, config).cost);
    const alone = costs();
    publish(
      node,
      crowd,
      Array.from({ length: 2000 }, (_, n) => tcp(1000 + n, n % 2 ? "127.0.0.1" : undefined)),
    );
    costs().forEach(({ steady, bytesRead }, verb) => {
      expect({ ...steady, recvfrom: 0 }).toEqual({ ...alone[verb].steady, recvfrom: 0 });
      expect(bytesRead - alone[verb].bytesRead).toBeLessThan(2000 * 100);
    });
  },
);
