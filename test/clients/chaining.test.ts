// A whole conflist through cnitool: with our file under every name and an empty PATH, and with Debian's chained plugins.
import { expect } from "vitest";
import {
  cnitool,
  DUAL_STACK,
  expectNoConnection,
  hostVeth,
  ifbNames,
  outside,
  OUTSIDE,
  serve,
  sourceSeen,
  test,
  TOOLS_PATH,
  UPLINK,
} from "../support/index.ts";
import { expectNoPods, installStockNetwork } from "./support/network.ts";

const capabilities = {
  portMappings: [{ hostPort: 8080, containerPort: 80, protocol: "tcp" }],
  bandwidth: { ingressRate: 8_000_000, ingressBurst: 800_000, egressRate: 4_000_000, egressBurst: 800_000 },
};

const VARIATIONS = [false, true].flatMap((upstream) =>
  ["0.3.1", "0.4.0", "1.0.0"].map((cniVersion) => ({ cniVersion, upstream })),
);

test.for(VARIATIONS)("portmap and bandwidth work with %j", async ({ cniVersion, upstream }, { node, pod }) => {
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  installStockNetwork(node, { cniVersion, bandwidth: true, upstream });
  const options = { capabilities, env: { PATH: upstream ? TOOLS_PATH : "" } };
  const world = outside(node);
  const shaper = (ifname: string) => {
    const qdiscs = JSON.parse(node.must(["tc", "-j", "-s", "qdisc", "show", "dev", ifname]));
    const { options, packets } = qdiscs.find(({ kind }) => kind === "tbf");
    return { bitsPerSecond: options.rate * 8, used: packets > 0 };
  };

  cnitool(node, "add", "cbr0", pod, options);

  await serve(pod);
  expect(sourceSeen(world, UPLINK.v4, 8080)).toBe(OUTSIDE.v4);
  expect(sourceSeen(world, UPLINK.v6, 8080)).toBe(OUTSIDE.v6);
  expect(shaper(hostVeth(node, pod).ifname)).toEqual({ bitsPerSecond: 8_000_000, used: true });
  expect(shaper(ifbNames(node)[0])).toEqual({ bitsPerSecond: 4_000_000, used: true });

  cnitool(node, "del", "cbr0", pod, options);

  expectNoConnection(world, UPLINK.v4, 8080);
  expectNoPods(node, ["10.244.1.2", "fd00:10:244:1::2"]);
});

test.for([false, true])(
  "CHECK passes down the chain, with the ifb in the result (upstream: %s)",
  (upstream, { node, pod }) => {
    installStockNetwork(node, { cniVersion: "1.0.0", bandwidth: true, upstream });
    // The CHECK of portmap 1.1.1 wants IPv6 rules even for an IPv4 pod, so it gets no mapping.
    const options = { capabilities: upstream ? { bandwidth: capabilities.bandwidth } : capabilities };
    expect(cnitool(node, "add", "cbr0", pod, options).interfaces).toHaveLength(4);

    cnitool(node, "check", "cbr0", pod, options);

    pod.ip("address flush dev eth0");
    expect(() => cnitool(node, "check", "cbr0", pod, options)).toThrow("10.244.1.2");
  },
);
