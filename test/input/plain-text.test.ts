// Names come from outside, and stay plain text wherever they are written.
import { describe, expect } from "vitest";
import {
  addressesOf,
  expectNothingLeft,
  flannelConfig,
  hostVeth,
  iptablesNat,
  keeping,
  LEASES,
  leases,
  linkNames,
  needsKernel,
  newNode,
  nftObjects,
  nftRuleset,
  test,
} from "../support/index.ts";
import { BUILDS } from "./support.ts";

const LOG = "/run/cni.log";
const INTERFACE_NAMES = ['a"b\\', "$(x)`y`;'", "--flush", "a,b#{}*", "\x1b[2Jé😀"];
const POD_NAMES = ['a"b\\', "a\n{}\r\x1b[2J", "../../x", "$(x) %s%n", "é😀\u2028"];

describe.for(BUILDS)("$build build", ({ binary }) => {
  test.for(INTERFACE_NAMES)("the interface name %j is escaped in the alias and the set element", async (ifname) => {
    const node = await newNode({ binary });
    const pod = node.pod();
    const config = flannelConfig({ ipMasq: true });
    const result = node.add(pod, config, { ifname });
    const alias = node.sh(`cat /sys/class/net/${result.interfaces[1].name}/ifalias`).trim().split(" ");
    const comment = nftObjects(node, "set")[0].elem[0].elem.comment.split(" ");
    for (const escaped of [alias[5], comment[3]]) {
      expect(escaped).toMatch(/^[\w.%-]+$/);
      expect(decodeURIComponent(escaped)).toBe(ifname);
    }

    // A firewall service saves and loads the ruleset as text, and a lost lease is written again from the alias.
    const rules = nftRuleset(node);
    node.must(["nft", "-f", "-"], { input: `flush ruleset\n${rules}` });
    expect(nftRuleset(node)).toBe(rules);
    node.remove(LEASES);
    node.succeeds("GC", undefined, keeping(config, [{ id: pod.id, ifname }]));
    expect(leases(node)).toEqual({ "10.244.1.2": Buffer.from(`${pod.id}\r\n${ifname}`).toString("latin1") });
    node.check(pod, config, result, { ifname });
    node.del(pod, config, { ifname, netns: "" });
    expectNothingLeft(node, pod);
  });

  test.for(INTERFACE_NAMES)("the interface name %j works with iptables and macspoofchk", async (ifname, { skip }) => {
    const node = await newNode({ binary });
    needsKernel(node, skip, "nftables for bridges");
    const pod = node.pod();
    const config = flannelConfig({ ipMasq: true, ipMasqBackend: "iptables", macspoofchk: true });
    const options = { ifname, tools: true };
    node.check(pod, config, node.add(pod, config, options), options);
    expect(iptablesNat(node)).toHaveLength(4);

    // What nft prints is loaded again at boot, so a name must not end its quotes or act on a terminal.
    const printed = node.must(["nft", "list", "table", "bridge", "nat"]);
    expect(printed).toMatch(/^[\t\n -~]*$/);
    node.must(["nft", "--check", "-f", "-"], { input: printed });
    node.del(pod, config, { ...options, netns: "" });
    expectNothingLeft(node, pod);
  });

  test("a pod's name is one JSON string in the log and the record, and is kept out of the kernel", async () => {
    const node = await newNode({ binary });
    const config = flannelConfig({ ipMasq: true }, { logFile: LOG });
    for (const name of POD_NAMES) {
      const pod = node.pod();
      const [address] = addressesOf(node.add(pod, config, { args: `IgnoreUnknown=1;K8S_POD_NAME=${name}` }));
      expect(JSON.parse(node.read(`${LEASES}/.flannelette/cbr0/attachments/${pod.id}:eth0`)).pod).toBe(name);
      expect(hostVeth(node, pod).ifalias).toBe(`flannelette/1 masquerade ${address}/24 cbr0 ${pod.id} eth0`);
      expect(nftRuleset(node)).not.toContain(name);
    }
    const lines = node.read(LOG).trimEnd().split("\n");
    expect(lines.map((line) => JSON.parse(line).pod)).toEqual(POD_NAMES);
    expect(lines.join("")).not.toMatch(/\p{Cc}/u);
  });

  test.for([
    ["is not UTF-8", "web\\377\\360\\237", /^web\ufffd+$/],
    ["is cut inside a character", `${"x".repeat(252)}😀%9000s`, /^x{252}.?$/],
  ] as const)("a pod whose name %s is served all the same", async ([, escaped, logged]) => {
    const node = await newNode({ binary });
    const pod = node.pod();
    const wrapper = ["sh", "-c", 'CNI_ARGS="IgnoreUnknown=1;K8S_POD_NAME=$(printf "$0")" exec "$1"', escaped];
    node.add(pod, flannelConfig({}, { logFile: LOG }), { wrapper });
    expect(linkNames(pod)).toEqual(["lo", "eth0"]);
    expect(JSON.parse(node.read(LOG)).pod).toMatch(logged);
  });

  test("a refused name is quoted, so it cannot forge a line in the runtime's log", async () => {
    const node = await newNode({ binary });
    const pod = node.pod();
    const forged = "x\n\x1b[2Jlevel";
    const refusals = [
      node.fails("ADD", pod, flannelConfig(), { id: forged }),
      node.fails("ADD", pod, flannelConfig(), { ifname: forged }),
      node.fails("ADD", pod, flannelConfig(), { netns: forged }),
      node.fails("ADD", pod, flannelConfig(), { args: `K8S_POD_NAME=${forged}` }),
      node.fails("ADD", pod, flannelConfig(), { args: `IP=${forged}` }),
      node.fails("ADD", pod, flannelConfig({}, { name: forged })),
      node.fails("ADD", pod, flannelConfig({}, { runtimeConfig: { ips: [forged] } })),
      node.fails("ADD", pod, flannelConfig({}, { runtimeConfig: { mac: forged } })),
    ];
    expect(refusals.map(({ text }) => text).filter((text) => /\p{Cc}/u.test(text))).toEqual([]);
  });
});
