// Both programs in few calls. This is what `npm run test:vm` runs on Linux 5.10 and on arm64.
import { expect } from "vitest";
import { configOf, connectPods, DAEMON, lineOf, startAll, useLan } from "../daemon/support/index.ts";
import { attach, GATEWAY, IPTABLES } from "../firewall/support.ts";
import {
  answer,
  expectAnswers,
  expectNothingLeft,
  outside,
  OUTSIDE,
  tcp,
  test,
  udp,
  UPLINK,
} from "../support/index.ts";
import { needsKernel } from "../support/kernel.ts";
import { BINARY } from "../support/node.ts";
import { expectPodsTalkThroughTunnel } from "./two-nodes.ts";

const lan = useLan();

test("the plugin's pods reach each other through the daemon's VXLAN, and the outside by masquerade", async () => {
  await expectPodsTalkThroughTunnel(lan, BINARY, DAEMON);
});

test("the daemon's WireGuard tunnel carries packets", async ({ skip }) => {
  needsKernel(lan.hub, skip, "wireguard");
  const nodes = [await lan.addNode(), await lan.addNode()];
  const lines = nodes.map((node) => {
    const key = node.sh("mkdir -p /run/flannel; wg genkey | tee /run/flannel/wgkey | wg pubkey").trim();
    return lineOf(node, `key=${key}`);
  });
  await startAll(nodes, { config: configOf("wireguard") }, lines.join(""));
  expect((await connectPods(nodes[0], nodes[1]))[0].mtu).toBe(1420);
});

test.for(IPTABLES)("the plugin's masquerade and host ports work in %s", async (backend, { node, pod }) => {
  node.useFirewall(backend);
  const world = outside(node);
  await Promise.all([answer(pod, "pod"), answer(world, "world")]);

  const chain = attach(node, pod, [tcp(8080), udp(5353)]);

  expectAnswers(pod, { [`tcp ${OUTSIDE.v4} 80`]: `world ${UPLINK.v4}` });
  expectAnswers(world, { [`tcp ${UPLINK.v6} 8080`]: `pod ${OUTSIDE.v6}` });
  expectAnswers(node, { "tcp 127.0.0.1 8080": `pod ${GATEWAY}` });
  const flow = `udp ${UPLINK.v4} 5353 from 4000`;
  expectAnswers(world, { [flow]: "pod" });
  chain.check();
  chain.del();
  expectAnswers(world, { [flow]: "refused" });
  expectNothingLeft(node, pod);
});
