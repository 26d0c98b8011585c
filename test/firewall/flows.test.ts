// Which tracked connections a DEL ends. The kernel flushes those of a few ports itself, and we list those of more.
import { expect } from "vitest";
import { answer, expectAnswers, outside, test, udp, UPLINK, type Namespace } from "../support/index.ts";
import { attach } from "./support.ts";

const SECOND_ADDRESS = "198.51.100.1";

/** The clients' ports, by which the test tells the flows apart. */
function clientPorts(node: Namespace) {
  const lines = node.sh("conntrack -L -p udp -f ipv4; conntrack -L -p udp -f ipv6").trim().split("\n");
  return lines.map((line) => Number(/sport=(\d+)/.exec(line)?.[1])).sort();
}

test.for([
  ["a few ports", []],
  ["many ports", [6000, 6002, 6004, 6006]],
] as const)("a DEL of %s ends the flows through them, and no other", async ([, morePorts], { node, pod }) => {
  const world = outside(node);
  const neighbour = node.pod();
  node.ip(`addr add ${SECOND_ADDRESS}/32 dev lo`);
  await Promise.all([answer(pod, "pod"), answer(neighbour, "neighbour"), answer(node, "host", 5353, 5353)]);
  const { config, result } = attach(node, pod, [udp(53), udp(5353, UPLINK.v4), ...morePorts.map((port) => udp(port))]);
  attach(node, neighbour, [udp(5354)]);
  const podAddress = result.ips[0].address.split("/")[0];
  // These stand for Services of the pod: one on another port, and one on a host port's number.
  node.sh(`iptables-nft -t nat -A OUTPUT -p udp -d ${SECOND_ADDRESS} -m multiport --dports 5353,5355 \
    -j DNAT --to-destination ${podAddress}:53`);

  expectAnswers(world, {
    [`udp ${UPLINK.v4} 53 from 4000`]: "pod",
    [`udp ${UPLINK.v4} 5353 from 4001`]: "pod",
    [`udp ${UPLINK.v6} 53 from 4002`]: "pod",
    [`udp ${UPLINK.v4} 5354 from 5000`]: "neighbour",
    [`udp ${UPLINK.v6} 5354 from 5001`]: "neighbour",
  });
  expectAnswers(node, {
    [`udp ${podAddress} 53 from 5002`]: "pod",
    [`udp ${SECOND_ADDRESS} 5353 from 5003`]: "pod",
    [`udp ${SECOND_ADDRESS} 5355 from 5004`]: "pod",
  });
  const others = [5000, 5001, 5002, 5003, 5004];
  expect(clientPorts(node)).toEqual([4000, 4001, 4002, ...others]);

  expect(node.cni("DEL", pod, config)).toMatchObject({ status: 0, stderr: "" });

  expect(clientPorts(node)).toEqual(others);
});
