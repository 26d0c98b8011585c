// We replace upstream on a node whose pods it added.
import { createHash } from "node:crypto";
import { describe, expect } from "vitest";
import {
  addressesOf,
  DUAL_STACK,
  expectReachable,
  filesUnder,
  flannelConfig,
  hostVeths,
  leases,
  LEASES,
  outside,
  OUTSIDE,
  SAVED_CONFIGS,
  serve,
  sourceSeen,
  test,
  UPLINK,
  type Pod,
  type TestNode,
} from "../support/index.ts";
import { firewall } from "./support/snapshot.ts";
import {
  cacheResult,
  chooseIptables,
  rendered,
  UPSTREAM,
  UPSTREAM_IS_CURRENT,
  UpstreamFlannel,
} from "./support/upstream.ts";

const SUBNETS = ["10.244.1.0/24", "fd00:10:244:1::/64"];

/** The masquerade rules of upstream's nftables backend, for a release too old to write them itself. */
function addNftablesRules(node: TestNode, pod: Pod, [v4, v6]: string[]) {
  const hash = (text: string) => createHash("sha512").update(text).digest("hex").slice(0, 16);
  const comment = `${hash("cbr0")}-${hash(`eth0:${pod.id}`)}, net: cbr0, if: eth0, id: ${pod.id}`.slice(0, 128);
  const table = "inet cni_plugins_masquerade";
  const input = `
    add table ${table}
    add chain ${table} masq_checks
    add chain ${table} postrouting { type nat hook postrouting priority srcnat; }
    flush chain ${table} postrouting
    add rule ${table} postrouting ip daddr 224.0.0.0/4 return
    add rule ${table} postrouting ip6 daddr ff00::/8 return
    add rule ${table} postrouting goto masq_checks
    add rule ${table} masq_checks ip saddr ${v4} ip daddr != ${SUBNETS[0]} masquerade comment "${comment}"
    add rule ${table} masq_checks ip6 saddr ${v6} ip6 daddr != ${SUBNETS[1]} masquerade comment "${comment}"\n`;
  node.write("/run/rules.nft", input);
  node.must(["nft", "-f", "/run/rules.nft"]);
}

interface Setup {
  name: string;
  delegate: { ipMasq?: boolean; ipMasqBackend?: string; macspoofchk?: boolean };
  iptables?: "nft" | "legacy";
}

const SETUPS: Setup[] = [
  { name: "the stock config", delegate: {} },
  { name: "masquerade in iptables-nft", delegate: { ipMasq: true } },
  { name: "masquerade in iptables-legacy", delegate: { ipMasq: true }, iptables: "legacy" },
  { name: "masquerade in nftables", delegate: { ipMasq: true, ipMasqBackend: "nftables" } },
  { name: "the spoof check", delegate: { macspoofchk: true } },
];

function upgradedNode(node: TestNode, { delegate, iptables = "nft" }: Setup) {
  node.writeSubnetEnv(DUAL_STACK);
  const path = chooseIptables(node, iptables);
  const upstream = new UpstreamFlannel(node, path);
  const config = rendered(delegate, SUBNETS);

  function addByUpstream(pod: Pod) {
    if (UPSTREAM_IS_CURRENT || delegate.ipMasqBackend !== "nftables") return upstream.add(pod, config);
    const result = upstream.add(pod, { ...config, ipMasq: false });
    upstream.save(pod, config);
    addNftablesRules(node, pod, addressesOf(result));
    return result;
  }

  const holdings = () => ({
    leases: leases(node),
    saved: filesUnder(node, SAVED_CONFIGS),
    veths: hostVeths(node).map(({ ifname }) => ifname),
    rules: firewall(node, path),
  });
  return { addByUpstream, holdings, ours: { env: { PATH: path } } };
}

describe.for(SETUPS)("upstream's pod with $name", (setup) => {
  const config = flannelConfig(setup.delegate);

  test.for(["its namespace", "no namespace given", "its namespace gone", "no saved config"])(
    "passes CHECK, and is deleted whole with %s",
    (circumstance, { node }) => {
      const { addByUpstream, holdings, ours } = upgradedNode(node, setup);
      const [bystander, pod] = node.pods(2);
      addByUpstream(bystander);
      const before = holdings();
      const result = addByUpstream(pod);
      expect(holdings().rules.length > before.rules.length).toBe(Object.keys(setup.delegate).length > 0);

      node.check(pod, config, result, ours);
      if (circumstance === "no namespace given") cacheResult(node, pod, result);
      if (circumstance === "its namespace gone") node.vanish(pod);
      if (circumstance === "no saved config") node.remove(`${SAVED_CONFIGS}/${pod.id}`);
      node.del(pod, config, { ...ours, netns: circumstance === "no namespace given" ? "" : pod.netns });

      expect(holdings()).toEqual(before);
      expectReachable(bystander, "10.244.1.1");
    },
  );

  test("is deleted whole by GC, unless it is listed", ({ node }) => {
    const { addByUpstream, holdings, ours } = upgradedNode(node, setup);
    const [listed, dead] = node.pods(2);
    addByUpstream(listed);
    const before = holdings();
    addByUpstream(dead);
    node.vanish(dead);

    const valid = [{ containerID: listed.id, ifname: "eth0" }];
    node.succeeds("GC", undefined, { ...config, cniVersion: "1.1.0", "cni.dev/valid-attachments": valid }, ours);

    expect(holdings()).toEqual(before);
  });

  test("lives beside a pod of ours", async ({ node }) => {
    const { addByUpstream, ours } = upgradedNode(node, setup);
    const [old, young] = node.pods(2);
    await serve(outside(node));
    const oldResult = addByUpstream(old);

    const addresses = addressesOf(node.add(young, config, ours));

    expect(addresses).toEqual(["10.244.1.3", "fd00:10:244:1::3"]);
    for (const address of addresses) expectReachable(old, address);
    node.check(old, config, oldResult, ours);
    expect(sourceSeen(old, OUTSIDE.v4)).toBe(setup.delegate.ipMasq ? UPLINK.v4 : "10.244.1.2");
    expect(sourceSeen(young, OUTSIDE.v4)).toBe(setup.delegate.ipMasq ? UPLINK.v4 : "10.244.1.3");
  });
});

test("under the name bridge, upstream's pod passes CHECK and is deleted whole", ({ node }) => {
  const { holdings, ours } = upgradedNode(node, SETUPS[0]);
  const config = rendered({ ipMasq: true, macspoofchk: true }, SUBNETS);
  const [bystander, pod] = node.pods(2);
  node.add(bystander, config, UPSTREAM);
  const before = holdings();

  node.check(pod, config, node.add(pod, config, UPSTREAM), ours);
  node.del(pod, config, ours);

  expect(holdings()).toEqual(before);
});

test("DEL follows upstream's saved config when the current one has changed", ({ node }) => {
  const { addByUpstream, holdings, ours } = upgradedNode(node, {
    name: "",
    delegate: { ipMasq: true, macspoofchk: true },
  });
  const [bystander, pod] = node.pods(2);
  addByUpstream(bystander);
  const before = holdings();
  addByUpstream(pod);
  node.writeSubnetEnv({ FLANNEL_NETWORK: "10.5.0.0/16", FLANNEL_SUBNET: "10.5.7.1/24" });

  node.del(pod, flannelConfig({ bridge: "other" }), ours);

  expect(holdings()).toEqual(before);
});

test("a pod from a release of 2018 is deleted whole", ({ node, pod }) => {
  const { holdings, ours } = upgradedNode(node, SETUPS[0]);
  const before = holdings();
  // Such a release wrote the subnet in the older form, a lease with no interface, and a jump for the whole subnet.
  new UpstreamFlannel(node).add(pod, rendered({ ipMasq: true, ipam: { type: "host-local", subnet: SUBNETS[0] } }));
  node.write(`${LEASES}/cbr0/10.244.1.2`, pod.id);
  node.sh(`iptables-save -t nat | sed 's|-s 10.244.1.2/32|-s ${SUBNETS[0]}|' | iptables-restore`);

  node.del(pod, flannelConfig(), ours);

  expect(holdings()).toEqual(before);
});
