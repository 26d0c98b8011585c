// Our daemon beside upstream's, in one store. Every test here needs FLANNELETTE_UPSTREAM_FLANNELD.
import { describe, expect, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import { announcementOf, identityIn } from "../../src/overlay/announcement.ts";
import { parseAddress } from "../../src/ip/address.ts";
import { parseJson } from "../../src/json/parse.ts";
import { parseNetworkConfig } from "../../src/daemon/net-conf.ts";
import { decodeLeaseValue, encodeLeaseValue } from "../../src/daemon/stores/etcd/lease-format.ts";
import { NodeFormat } from "../../src/cluster/node-object.ts";
import {
  ALLOC,
  configOf,
  connectPods,
  DUAL_STACK,
  entriesOf,
  linkOf,
  type LanNode,
  type Launch,
  prefixed,
  startFlanneld,
  startTraffic,
  startUpstream,
  UPSTREAM_DAEMON,
  useKubernetes,
  useLan,
  VXLAN,
} from "./support/index.ts";

const jsonOf = (value: object) => parseJson(Buffer.from(JSON.stringify(value)));

/** What we would announce for a node whose devices are those in `theirs`. */
function ourAnnouncement(node: LanNode, config: object, theirs) {
  const addresses = [node.address, node.addressV6].map((text) => parseAddress(text)!);
  return announcementOf(parseNetworkConfig(jsonOf(config)), addresses, identityIn(theirs));
}

/** A peer that is routed directly also has a neighbour and an FDB entry of ours, which stand by for a fallback. */
const inUseUnder = (config) => (entry: string) => !config.Backend.DirectRouting || entry.startsWith("route");

const TUNNELS = [VXLAN, { ...VXLAN, ...DUAL_STACK }, { ...ALLOC, ...DUAL_STACK, Backend: { Type: "host-gw" } }];

test.skipIf(UPSTREAM_DAEMON)("upstream's flanneld is not given", ({ skip }) => {
  skip("set FLANNELETTE_UPSTREAM_FLANNELD to the path of upstream's flanneld to compare with it");
});

describe.runIf(UPSTREAM_DAEMON)("beside upstream's flanneld", () => {
  const lan = useLan();
  const kubernetes = useKubernetes(lan);
  const patchesFrom = (node: LanNode) =>
    kubernetes
      .requestsFrom(node)
      .filter((event) => event.verb === "patch")
      .map((event) => JSON.stringify(event.requestObject).replace(/\d{4}-[\d-]+T[\d:]+Z/g, "TIME"));

  test("under Kubernetes, both make the same patches and subnet.env, and neither rewrites the other's", async () => {
    const node = await kubernetes.addNode();
    const store = await kubernetes.inCluster(node);
    const run = async (start: typeof startUpstream) => {
      const before = patchesFrom(node).length;
      node.remove(SUBNET_FILE);
      const daemon = await start(node, store);
      await daemon.until(() => expect(patchesFrom(node).slice(before).join()).toContain("FlannelIsUp"));
      await daemon.stop();
      return {
        patches: patchesFrom(node).slice(before),
        file: daemon.subnetFile(),
        held: await kubernetes.annotations(node.name),
      };
    };
    const startOurs = async (node: LanNode, launch: Launch) => startFlanneld(node, launch);

    const theirs = await run(startUpstream);
    const unchanged = { ...theirs, patches: theirs.patches.slice(1) };
    expect(await run(startOurs)).toEqual(unchanged);
    await kubernetes.annotate(node.name, Object.fromEntries(Object.keys(theirs.held).map((name) => [name, null])));
    const ours = await run(startOurs);
    expect(ours).toEqual({ ...theirs, patches: [expect.stringContaining("kube-subnet-manager"), theirs.patches[1]] });
    expect(await run(startUpstream)).toEqual(unchanged);
  });

  test.for(TUNNELS)(
    "under Kubernetes, we accept upstream's announcement and would spell it alike: %j",
    async (config) => {
      const subnets = (node: LanNode) => ("EnableIPv6" in config ? [node.subnet, node.subnetV6] : [node.subnet]);
      const [theirNode, ourNode] = [await kubernetes.addNode(subnets), await kubernetes.addNode(subnets)];
      await startUpstream(theirNode, await kubernetes.inCluster(theirNode), { config });
      const ours = startFlanneld(ourNode, await kubernetes.inCluster(ourNode), { config });
      const line = await ours.logs(`"${theirNode.name}" is a peer: ${theirNode.subnet} via ${theirNode.address}`);
      if (config.Backend.Type === "vxlan")
        expect(line).toContain(theirNode.read("/sys/class/net/flannel.1/address").trim());

      const format = new NodeFormat("flannel.alpha.coreos.com");
      const object = await kubernetes.node(theirNode.name);
      const announcement = ourAnnouncement(theirNode, config, format.entryOf(jsonOf(object)).announcement);
      const patch = format.patchFor(jsonOf({}), announcement);
      expect(JSON.parse(patch).metadata.annotations).toEqual(prefixed(await kubernetes.annotations(theirNode.name)));
    },
  );

  test.for([ALLOC, { ...ALLOC, ...DUAL_STACK }])("under etcd, each takes over the other's key: %j", async (config) => {
    const network = await kubernetes.etcd.network(config);
    const [one, other] = [await lan.addNode(), await lan.addNode()];
    const startOurs = async (node: LanNode, launch: Launch) => {
      const daemon = startFlanneld(node, launch);
      await daemon.ready();
      await daemon.hasPeers(1);
      return daemon;
    };
    const state = async () => ({
      keys: (await network.keys()).map(({ name, value }) => ({ name, value })),
      files: [one, other].map((node) => node.read(SUBNET_FILE)),
    });
    const first = [await startUpstream(one, network.store), await startOurs(other, network.store)];
    const before = await state();
    for (const daemon of first) await daemon.stop();
    for (const node of [one, other]) node.remove(SUBNET_FILE);
    await startOurs(one, network.store);
    await startUpstream(other, network.store);
    expect(before.keys).toHaveLength(2);
    expect(await state()).toEqual(before);
  });

  test.for(TUNNELS)("under etcd, we would spell upstream's announcement alike: %j", async (config) => {
    const network = await kubernetes.etcd.network(config);
    const node = await lan.addNode();
    await startUpstream(node, network.store);
    const [{ value }] = await network.keys();
    expect(encodeLeaseValue(ourAnnouncement(node, config, decodeLeaseValue(Buffer.from(value))))).toBe(value);
  });

  /** Takes a node from upstream to us and back, under traffic to a node that stays with upstream. */
  async function swapUnderTraffic(nodes: LanNode[], stores: Launch[], config, announcements: () => Promise<unknown>) {
    const [node, other] = nodes;
    const first = await startUpstream(node, stores[0], { config });
    await startUpstream(other, stores[1], { config });
    // Over IPv6, upstream gives pods a larger MTU than its tunnel has.
    const [pod, otherPod] = await connectPods(node, other, 1430);
    const isInUse = inUseUnder(config);
    const devices = node.must(["ip", "-o", "link"]).match(/flannel[-.\w]+/g) ?? [];
    const state = async () => ({
      devices: devices.map((name) => linkOf(node, name)).map(({ ifindex, address, mtu }) => [ifindex, address, mtu]),
      entries: entriesOf(node)
        .filter(isInUse)
        .map((line) => line.replace(" proto 102", "")),
      file: node.read(SUBNET_FILE),
      announcements: await announcements(),
    });
    const before = await state();
    const traffic = startTraffic(otherPod, pod);
    await traffic.flows();

    await first.stop();
    const ours = startFlanneld(node, stores[0], { config });
    await ours.ready();
    await traffic.flows();
    expect(await state()).toEqual(before);
    expect(ours.lines(/ info: (set|removed) (flannel|\d+ (FDB|neighbour))/)).toHaveLength(
      config.Backend.DirectRouting ? 2 : 0,
    );

    await ours.stop();
    const last = await startUpstream(node, stores[0], { config });
    expect(await traffic.stop()).toMatchObject({ lost: [] });
    expect(await state()).toEqual(before);
    return last;
  }

  const SWAPS = [
    configOf("vxlan"),
    configOf("vxlan", { VNI: 4096, Port: 4789, GBP: true }, "dual"),
    configOf("vxlan", { DirectRouting: true }),
    configOf("host-gw", {}, "dual"),
  ];

  test.for(SWAPS)("under Kubernetes, a swap to us and back loses no packet: %j", async (config) => {
    const subnets = (node: LanNode) => ("EnableIPv6" in config ? [node.subnet, node.subnetV6] : [node.subnet]);
    const nodes = [await kubernetes.addNode(subnets), await kubernetes.addNode(subnets)];
    const stores = [await kubernetes.inCluster(nodes[0]), await kubernetes.inCluster(nodes[1])];
    const upstream = await swapUnderTraffic(nodes, stores, config, () => kubernetes.annotations(nodes[0].name));
    // Upstream can remove what we have left, marked routes included.
    await kubernetes.delete(nodes[1].name);
    await upstream.until(() => expect(entriesOf(nodes[0]).filter(inUseUnder(config))).toEqual([]));
  });

  test.for(SWAPS.slice(0, 2))("under etcd, a swap to us and back loses no packet: %j", async (config) => {
    const network = await kubernetes.etcd.network(config);
    const nodes = [await lan.addNode(), await lan.addNode()];
    const keys = async () => (await network.keys()).map(({ name, value }) => ({ name, value }));
    await swapUnderTraffic(nodes, [network.store, network.store], config, keys);
  });

  test("upstream reaches a node that we have set up, and then adopts its device", async () => {
    const [node, other] = [await kubernetes.addNode(), await kubernetes.addNode()];
    const store = await kubernetes.inCluster(node);
    const ours = startFlanneld(node, store, { config: VXLAN });
    await startUpstream(other, await kubernetes.inCluster(other), { config: VXLAN });
    await ours.ready();
    const [pod, otherPod] = await connectPods(node, other);
    const state = async () => [linkOf(node, "flannel.1").ifindex, await kubernetes.annotations(node.name)];
    const before = await state();
    expect(linkOf(node, "flannel.1").linkinfo).toMatchObject({
      info_data: { ...linkOf(other, "flannel.1").linkinfo.info_data, local: node.address },
    });
    const traffic = startTraffic(pod, otherPod);
    await traffic.flows();
    await ours.stop();
    await startUpstream(node, store, { config: VXLAN });
    expect(await traffic.stop()).toMatchObject({ lost: [] });
    expect(await state()).toEqual(before);
  });
});
