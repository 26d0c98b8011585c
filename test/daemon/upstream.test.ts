// Our daemon beside upstream's, in one store. Every test here needs FLANNELETTE_UPSTREAM_FLANNELD.
import { describe, expect, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import { announcementOf, identityIn } from "../../src/overlay/announcement.ts";
import { parseAddress } from "../../src/ip/address.ts";
import { parseJson } from "../../src/json/parse.ts";
import { parseNetworkConfig } from "../../src/daemon/net-conf.ts";
import { decodeLeaseValue, encodeLeaseValue } from "../../src/daemon/stores/etcd/lease-format.ts";
import { NodeFormat } from "../../src/daemon/stores/kubernetes/node-object.ts";
import {
  ALLOC,
  DUAL_STACK,
  type LanNode,
  type Launch,
  prefixed,
  startFlanneld,
  UPSTREAM_DAEMON,
  useKubernetes,
  useLan,
  VXLAN,
} from "./support/index.ts";

const jsonOf = (value: object) => parseJson(Buffer.from(JSON.stringify(value)));

async function startUpstream(node: LanNode, ...launches: Launch[]) {
  const daemon = startFlanneld(node, ...launches, { binary: UPSTREAM_DAEMON });
  await daemon.logs("Running backend");
  return daemon;
}

/** What we would announce for a node whose devices are those in `theirs`. */
function ourAnnouncement(node: LanNode, config: object, theirs) {
  const addresses = [node.address, node.addressV6].map((text) => parseAddress(text)!);
  return announcementOf(parseNetworkConfig(jsonOf(config)), addresses, identityIn(theirs));
}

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
});
