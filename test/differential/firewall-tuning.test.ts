// firewall and tuning beside upstream's: the same calls leave the same state, and each side serves the other's containers.
import { expect } from "vitest";
import {
  admitted,
  attach,
  chainedFiles,
  dropForwarded,
  expectNotAdmitted,
  filterRules,
  flushFirewall,
  link,
  newNode,
  numberedNetwork,
  rulesNaming,
  sysctl,
  test,
  type TestNode,
  withEachFirewall,
} from "../support/index.ts";
import { UPSTREAM, UPSTREAM_IS_CURRENT } from "./support/upstream.ts";

/** The node's own PATH decides on the variant of iptables. */
const THEIRS = { from: UPSTREAM.from, tools: true };
const SIDES = { ours: {}, upstream: THEIRS };

const FIREWALL_OPTIONS = [
  {},
  { backend: "iptables", iptablesAdminChainName: "NOMAD-ADMIN" },
  { ingressPolicy: "same-bridge" },
  { backend: "nftables", ingressPolicy: "open" },
  { ingressPolicy: UPSTREAM_IS_CURRENT ? "isolated" : "same-bridge" },
];

withEachFirewall(
  (firewall) => {
    // Before "isolated" existed, the shared rules' comment named only "same-bridge".
    const rulesOf = (node: TestNode) =>
      ([4, 6] as const)
        .flatMap((family) => filterRules(node, firewall, family))
        .map((rule) => (UPSTREAM_IS_CURRENT ? rule : rule.replace("|isolated", "")));

    test("firewall writes upstream's rules, and either side checks and deletes the other's", async ({ node }) => {
      const twin = await newNode({ firewall });
      const pairs = FIREWALL_OPTIONS.map((options, position) => {
        const network = numberedNetwork(position + 1, true);
        const pair = [admitted(node, options, network), admitted(twin, options, network, THEIRS)];
        expect(rulesOf(node), JSON.stringify(options)).toEqual(rulesOf(twin));
        return pair;
      });
      for (const [ours, theirs] of pairs) {
        node.succeeds("CHECK", ours.pod, ours.config, THEIRS);
        twin.succeeds("CHECK", theirs.pod, theirs.config);
        node.del(ours.pod, ours.config, THEIRS);
        twin.del(theirs.pod, theirs.config);
        node.del(ours.pod, ours.network);
        expectNotAdmitted(node, ours);
        expectNotAdmitted(twin, theirs);
        expect(rulesNaming(twin, theirs.address6)).toEqual([]);
      }
      expect(rulesOf(twin)).toEqual(rulesOf(node));
    });

    test("upstream's rules go with a DEL that has no prevResult, with a reclaim and with GC", ({ node }) => {
      const [deleted, reclaimed, collected, kept] = [1, 2, 3, 4].map(() =>
        admitted(node, {}, numberedNetwork(), THEIRS),
      );
      node.del(deleted.pod, { ...deleted.config, prevResult: undefined });
      expectNotAdmitted(node, deleted);
      node.vanish(reclaimed.pod, collected.pod);
      node.add(node.pod(), reclaimed.network, { args: `IP=${reclaimed.address}` });
      expectNotAdmitted(node, reclaimed);
      node.succeeds("GC", undefined, { ...kept.config, cniVersion: "1.1.0", prevResult: undefined });
      expectNotAdmitted(node, collected);
      node.succeeds("CHECK", kept.pod, kept.config, THEIRS);
    });

    test("duplicate jumps and rules, which upstream's parallel ADDs leave, do no harm", ({ node }) => {
      const theirs = admitted(node, {}, numberedNetwork(), THEIRS);
      const copies = filterRules(node, firewall).filter((rule) => rule.startsWith("-A"));
      node.must([`${firewall}-restore`, "--noflush"], { input: `*filter\n${copies.join("\n")}\nCOMMIT\n` });
      const ours = admitted(node);
      node.succeeds("CHECK", theirs.pod, theirs.config);
      node.del(theirs.pod, theirs.config);
      expectNotAdmitted(node, theirs);
      node.succeeds("CHECK", ours.pod, ours.config, THEIRS);
    });
  },
  ["iptables-nft", "iptables-legacy"],
);

test.for(["nft", "nft-0.9.8"])("%s saves and loads our rules, and we still know them afterwards", async (nft) => {
  for (const firewall of ["iptables-nft", "nftables"] as const) {
    const node = await newNode({ firewall });
    if (firewall !== "nftables") dropForwarded(node);
    const [old, first] = [1, 2].map((n) => admitted(node, { ingressPolicy: "same-bridge" }, numberedNetwork(n, true)));
    node.write("/run/saved.nft", node.must([nft, "list", "ruleset"]));
    const later = admitted(node, {}, numberedNetwork(3));
    flushFirewall(node);
    node.must([nft, "-f", "/run/saved.nft"]);

    const count = rulesNaming(node, first.address).length;
    admitted(node, {}, numberedNetwork(3));
    for (const { pod, config } of [first, later]) node.succeeds("CHECK", pod, config);
    expect(rulesNaming(node, first.address)).toHaveLength(count);
    expect(rulesNaming(node, "CNI-PUBLISHED").filter((line) => line.includes("jump"))).toHaveLength(
      firewall === "nftables" ? 0 : 2,
    );
    node.del(old.pod, old.config);
    expectNotAdmitted(node, old);
    expect(rulesNaming(node, "br1")).toEqual([]);
  }
});

const TUNING_OPTIONS = [
  { mac: "02:00:00:00:00:aa" },
  { promisc: true, mtu: 1400 },
  { promisc: false, allmulti: true, sysctl: { "net.core.somaxconn": "500", "net.ipv4.conf.eth0.arp_filter": "1" } },
  {
    mtu: 1400,
    sysctl: {},
    runtimeConfig: { mac: "02:00:00:00:00:ab" },
    args: { cni: { mtu: 1300, allmulti: false, sysctl: { "net.core.somaxconn": "7" } } },
  },
  ...(UPSTREAM_IS_CURRENT ? [{ txQLen: 9, sysctl: { "net.ipv4.conf.IFNAME.arp_filter": "1" } }] : []),
];

test.for(TUNING_OPTIONS)(
  "tuning with %j does what upstream does, and either side undoes the other's",
  (options, { node }) => {
    const [ours, theirs] = [
      ["ours", "upstream"],
      ["upstream", "ours"],
    ].map(([maker, other]) => {
      const { pod, config } = attach(node, "tuning", options, numberedNetwork(), { args: "MAC=02:00:00:00:00:01" });
      const state = () => {
        const { address, flags, mtu, txqlen } = link(pod, "eth0");
        return {
          address,
          flags,
          mtu,
          txqlen,
          sysctls: ["net/core/somaxconn", "net/ipv4/conf/eth0/arp_filter"].map((name) => sysctl(pod, name)),
        };
      };
      const { mac, name } = node.add(pod, config, SIDES[maker]).interfaces[2];
      const tuned = { mac, name, state: state(), backup: JSON.parse(node.read(`/run/cni/tuning/${pod.id}_eth0.json`)) };
      node.succeeds("CHECK", pod, config, SIDES[other]);
      node.del(pod, config, SIDES[other]);
      const restored = state();
      expect(node.list("/run/cni/tuning")).toEqual([]);
      node.del(pod, numberedNetwork());
      return { tuned, restored };
    });
    expect(ours).toEqual(theirs);
    expect(chainedFiles(node)).toEqual([]);
  },
);

test("upstream's backup of a pod that has vanished goes when the pod is reclaimed", ({ node }) => {
  const { pod, config, network } = attach(node, "tuning", { mtu: 1400 });
  node.add(pod, config, THEIRS);
  node.vanish(pod);
  node.succeeds("GC", undefined, { ...network, cniVersion: "1.1.0" });
  expect(chainedFiles(node)).toEqual([]);
});
