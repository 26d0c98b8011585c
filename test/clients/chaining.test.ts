// portmap and bandwidth find the pod's address and its host veth in our result.
import { expect } from "vitest";
import {
  cnitool,
  DUAL_STACK,
  expectNoConnection,
  hostVeth,
  links,
  outside,
  OUTSIDE,
  serve,
  sourceSeen,
  test,
  UPLINK,
} from "../support/index.ts";
import { expectNoPods, installStockNetwork } from "./support/network.ts";

const capabilities = {
  portMappings: [{ hostPort: 8080, containerPort: 80, protocol: "tcp" }],
  bandwidth: { ingressRate: 8_000_000, ingressBurst: 800_000, egressRate: 4_000_000, egressBurst: 800_000 },
};

test.for(["0.3.1", "0.4.0", "1.0.0"])("portmap and bandwidth work at version %s", async (cniVersion, { node, pod }) => {
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  installStockNetwork(node, { cniVersion, bandwidth: true });
  const world = outside(node);
  const ifbs = () => links(node).filter(({ linkinfo }) => linkinfo?.info_kind === "ifb");
  const ifbsBefore = ifbs().length;
  const shaper = (ifname: string) => {
    const qdiscs = JSON.parse(node.must(["tc", "-j", "-s", "qdisc", "show", "dev", ifname]));
    const { options, packets } = qdiscs.find(({ kind }) => kind === "tbf");
    return { bitsPerSecond: options.rate * 8, used: packets > 0 };
  };

  cnitool(node, "add", "cbr0", pod, { capabilities });

  await serve(pod);
  expect(sourceSeen(world, UPLINK.v4, 8080)).toBe(OUTSIDE.v4);
  expect(sourceSeen(world, UPLINK.v6, 8080)).toBe(OUTSIDE.v6);
  expect(shaper(hostVeth(node, pod).ifname)).toEqual({ bitsPerSecond: 8_000_000, used: true });
  expect(shaper(ifbs().at(-1).ifname)).toEqual({ bitsPerSecond: 4_000_000, used: true });

  cnitool(node, "del", "cbr0", pod, { capabilities });

  expectNoConnection(world, UPLINK.v4, 8080);
  expect(ifbs()).toHaveLength(ifbsBefore);
  expectNoPods(node, ["10.244.1.2", "fd00:10:244:1::2"]);
});

test("CHECK passes down the chain, with the ifb device that bandwidth added to the result", ({ node, pod }) => {
  installStockNetwork(node, { cniVersion: "1.0.0", bandwidth: true });
  // No port mapping: the CHECK of portmap 1.1.1 wants IPv6 rules even for an IPv4 pod.
  const options = { capabilities: { bandwidth: capabilities.bandwidth } };
  expect(cnitool(node, "add", "cbr0", pod, options).interfaces).toHaveLength(4);

  cnitool(node, "check", "cbr0", pod, options);

  pod.ip("address flush dev eth0");
  expect(() => cnitool(node, "check", "cbr0", pod, options)).toThrow("10.244.1.2");
});
