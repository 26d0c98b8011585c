// Healing and probes where the kernel matters: under WireGuard, and where a subnet's first address is a broadcast address.
import { expect, test } from "vitest";
import {
  configOf,
  connectPods,
  dropOnSwitch,
  eventually,
  expectReach,
  lineOf,
  NO_RESYNC,
  startAll,
  useLan,
} from "../daemon/support/index.ts";
import { needsKernel } from "../support/kernel.ts";

const lan = useLan();

test("a tunnel that is made anew after the bridge carries the host's own packets too, and goes direct", async () => {
  const [one, other] = [await lan.addNode(), await lan.addNode()];
  const [daemon] = await startAll([one, other], {
    ...NO_RESYNC,
    config: configOf("vxlan", { DirectRouting: true }, "dual"),
  });
  const [pod, otherPod] = await connectPods(one, other);
  one.ip("link del flannel.1");
  await daemon.logs("set flannel.1 (was missing)", 2);
  await eventually(() => other.must(["ping", "-c1", "-W1", one.subnet.split("/")[0]]));
  await daemon.until(async () => expect((await daemon.metrics()).direct_subnets).toBe(2));
  await expectReach(pod, otherPod);
});

test("WireGuard's device and peers come back, and a blocked port is named", async ({ skip }) => {
  needsKernel(lan.hub, skip, "wireguard");
  const nodes = [await lan.addNode(), await lan.addNode()];
  const [one, other] = nodes;
  const keys = nodes.map((node) =>
    node.sh("mkdir -p /run/flannel; wg genkey | tee /run/flannel/wgkey | wg pubkey").trim(),
  );
  const text = nodes.map((node, position) => lineOf(node, `key=${keys[position]}`)).join("");
  const [daemon] = await startAll(nodes, { ...NO_RESYNC, config: configOf("wireguard") }, text);
  const [pod, otherPod] = await connectPods(one, other);
  const state = () => one.sh("for what in public-key listen-port allowed-ips; do wg show flannel-wg $what; done");
  const before = state();
  for (const damage of [
    `wg set flannel-wg peer ${keys[1]} remove`,
    "wg set flannel-wg listen-port 9",
    "ip link del flannel-wg",
  ]) {
    one.sh(damage);
    await daemon.until(() => expect(state()).toBe(before));
    await expectReach(pod, otherPod);
  }
  const lost = async () => (await daemon.metrics())['unreachable_peers{loss="all"}'];
  const lift = dropOnSwitch(lan, other, "udp dport 51820");
  await daemon.until(async () => expect(await lost()).toBe(1));
  lift();
  await daemon.until(async () => expect(await lost()).toBe(0));
});
