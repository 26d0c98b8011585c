// Pods outlive upgrades and rollbacks, so each release must read what others left on the disk and in the kernel.
import { statSync } from "node:fs";
import { describe, expect } from "vitest";
import { releasedPlugins, RELEASES } from "../differential/support/released.ts";
import {
  addressesOf,
  answer,
  bandwidthConfig,
  DUAL_STACK,
  EGRESS_LIMIT,
  expectAnswers,
  expectNothingLeft,
  FIREWALLS,
  flannelConfig,
  hostLocalConfig,
  hostPortState,
  hostVeth,
  hostVeths,
  ifbNames,
  keeping,
  leases,
  link,
  nftRuleset,
  portmapConfig,
  test,
  type TestNode,
} from "../support/index.ts";
import * as V1 from "./format-1.ts";
import * as PORTS from "./host-port-records.ts";
import * as OLD from "./release-0.2.0.ts";
import { collectProvenDead, CONFIG, LEASE_DIRECTORY, MASQUERADING } from "./support.ts";

const LEASE = `${V1.ID}\r\neth0`;
const BOTH_LEASES = Object.fromEntries(V1.ADDRESSES.map((address) => [address, LEASE]));

function factsOf(node: TestNode, veth: number) {
  const files = V1.ADDRESSES.map((address) => {
    const { ino, ctimeMs } = statSync(node.path(`${LEASE_DIRECTORY}/${address}`), { bigint: true });
    return `${ino}@${ctimeMs}`;
  });
  const [boot, hostNamespace, hostName] = node
    .sh("cat /proc/sys/kernel/random/boot_id; stat -Lc%i /proc/self/ns/net; uname -n")
    .split("\n");
  return { boot, hostNamespace, hostName, veth, files };
}

describe("this release writes", () => {
  test("version 1 of every format", ({ node }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const pod = node.pod("web", V1.ID);
    node.add(pod, MASQUERADING, { args: V1.POD_ARGS });

    const veth = hostVeth(node, pod);
    expect(veth).toMatchObject({ ifname: V1.VETH_NAMES[0], address: V1.VETH_MAC, ifalias: V1.ALIAS });
    expect(nftRuleset(node)).toBe(V1.RULESET);
    expect(node.read(V1.SAVED_LINE_FILE)).toBe(V1.SAVED_LINE);
    expect(node.read(V1.RECORD_FILE)).toBe(V1.recordWithHostName(factsOf(node, veth.ifindex)));
    expect(veth.altnames).toEqual(V1.ALTERNATIVE_NAMES);
    expect(node.list(V1.HOST_MARKS)).toEqual([factsOf(node, veth.ifindex).hostNamespace]);
    expect(node.read(V1.CLAIM_FILE)).toBe(V1.CLAIM);
    const { offset, text } = V1.INDEX_FORMAT;
    expect(node.sh(`tail -c +${offset + 1} ${V1.INDEX_FILE} | head -c ${text.length}`)).toBe(text);
  });

  test("version 1 of the record under the name host-local", ({ node }) => {
    node.add(node.pod("web", V1.ID), hostLocalConfig({}, { name: "cbr0" }), { args: V1.POD_ARGS });
    expect(node.read(V1.RECORD_FILE)).toBe(V1.HOST_LOCAL_RECORD);
  });
});

/** Builds the pod from the fixtures alone. It shows no address, so only what is stored can vouch for it. */
function storedPod(node: TestNode, name = V1.VETH_NAMES[0]) {
  node.writeSubnetEnv(DUAL_STACK);
  const pod = node.pod("web", V1.ID);
  node.ip(
    "link add cni0 up type bridge",
    `link add ${name} address ${V1.VETH_MAC} master cni0 up type veth peer name eth0 netns web`,
    `link set ${name} alias "${V1.ALIAS}"`,
  );
  node.must(["nft", "-f", "-"], { input: V1.RULESET });
  for (const address of V1.ADDRESSES) node.write(`${LEASE_DIRECTORY}/${address}`, LEASE);
  node.write(V1.RECORD_FILE, V1.record(factsOf(node, link(node, name).ifindex)));
  node.write(V1.SAVED_LINE_FILE, V1.SAVED_LINE);
  node.write(V1.CLAIM_FILE, V1.CLAIM);
  return pod;
}

describe("of version 1, this release understands", () => {
  test.for(V1.VETH_NAMES)("the veth name %s with its MAC, when nothing else is left", (name, { node }) => {
    const pod = storedPod(node, name);
    node.ip(`link set ${name} alias ""`);
    node.remove("/var/lib/cni");
    node.del(pod, CONFIG, { netns: "" });
    expectNothingLeft(node, pod);
  });

  test("the alias, from which lost leases are written again", ({ node }) => {
    storedPod(node);
    node.remove("/var/lib/cni");
    expect(addressesOf(node.add(node.pod(), CONFIG))).toEqual(["10.244.1.3", "fd00:10:244:1::3"]);
    expect(leases(node)).toMatchObject(BOTH_LEASES);
  });

  test("the record, which alone proves a death beside an unexplained port", ({ node }) => {
    const pod = storedPod(node);
    node.ip("link add mystery master cni0 type veth peer name wire");
    collectProvenDead(node);
    expect(leases(node)).toEqual(BOTH_LEASES);
    node.vanish(pod);
    collectProvenDead(node);
    expectNothingLeft(node, pod);
  });

  test("host-local's record, which keeps a lease that has no veth", ({ node }) => {
    node.vanish(storedPod(node));
    node.write(V1.RECORD_FILE, V1.HOST_LOCAL_RECORD);
    collectProvenDead(node);
    expect(leases(node)).toEqual(BOTH_LEASES);
  });

  test("the saved line, which leads DEL to the leases after the config has changed", ({ node }) => {
    const pod = storedPod(node);
    node.del(pod, flannelConfig({}, { ipam: { dataDir: "/run/elsewhere" } }));
    expectNothingLeft(node, pod);
  });

  test("the comment of a set element, by which GC tells whose it is", ({ node }) => {
    node.must(["nft", "-f", "-"], { input: V1.RULESET });
    node.succeeds("GC", undefined, keeping(CONFIG, [{ id: V1.ID }]));
    node.succeeds("GC", undefined, keeping({ ...CONFIG, name: "other" }, []));
    expect(nftRuleset(node)).toBe(V1.RULESET);
    node.succeeds("GC", undefined, keeping(CONFIG, []));
    expect(nftRuleset(node)).not.toContain(V1.ID);
  });
});

describe("the record of host ports", () => {
  const MANY = [...PORTS.MAPPINGS, ...PORTS.RUN];

  function attachedPod(node: TestNode, mappings: object[], options: object) {
    node.useFirewall("iptables-nft");
    node.writeSubnetEnv(DUAL_STACK);
    const pod = node.pod("web", PORTS.ID);
    const config = portmapConfig(mappings, node.add(pod, CONFIG), options);
    return { pod, config, facts: factsOf(node, hostVeth(node, pod).ifindex) };
  }

  const SAMPLES = [
    { name: "version 1", sample: PORTS.version1, mappings: PORTS.MAPPINGS, options: {}, release: RELEASES["0.2.0"] },
    { name: "version 2", sample: PORTS.version2, mappings: PORTS.MAPPINGS, options: {} },
    { name: "version 2 with options", sample: PORTS.version2WithOptions, mappings: MANY, options: PORTS.OPTIONS },
  ];

  test.for(SAMPLES)("of $name is written as its sample has it", ({ sample, mappings, options, release }, { node }) => {
    const { pod, config, facts } = attachedPod(node, mappings, options);
    if (release) node.sh('ln -s "$1/flannel" /run/portmap', releasedPlugins(release));
    node.add(pod, config, release ? { from: "/run" } : {});
    const written = node.read(PORTS.FILE);
    expect(written).toBe(sample({ ...facts, addedAt: JSON.parse(written).addedAt }));
  });

  test.for(SAMPLES)("of $name is enough to restore the ports", async ({ sample, mappings, options }, { node }) => {
    const { pod, config, facts } = attachedPod(node, mappings, options);
    node.write(PORTS.FILE, sample({ ...facts, addedAt: 1 }));
    node.succeeds("GC", undefined, { ...config, cniVersion: "1.1.0" });
    await answer(pod, "a");
    expectAnswers(node, { "tcp 127.0.0.1 8080": "a", "udp 127.0.0.1 5353": "a", "tcp fd00:10:244:1::1 8080": "a" });
    node.succeeds("CHECK", pod, config);
    expect(node.sh("iptables -t nat -S").includes("! -s 192.0.2.0/24")).toBe(options === PORTS.OPTIONS);
    node.del(pod, CONFIG);
    expect(hostPortState(node)).toEqual([]);
  });
});

describe("what 0.2.0 added", () => {
  function attachedPod(node: TestNode) {
    node.writeSubnetEnv(DUAL_STACK);
    const pod = node.pod("web", PORTS.ID);
    const result = node.add(pod, CONFIG);
    const [portmap, bandwidth] = [portmapConfig(PORTS.MAPPINGS, result), bandwidthConfig(EGRESS_LIMIT, result)];
    return { pod, portmap, bandwidth, facts: factsOf(node, hostVeth(node, pod).ifindex) };
  }

  test("is written by that release as the samples have it", ({ node }) => {
    const { pod, portmap, bandwidth, facts } = attachedPod(node);
    node.sh(
      'for name in portmap bandwidth; do ln -s "$1/flannel" /run/$name; done',
      releasedPlugins(RELEASES["0.2.0"]),
    );
    for (const config of [portmap, bandwidth]) node.add(pod, config, { from: "/run" });
    expect(nftRuleset(node)).toBe(OLD.RULESET);
    expect(node.read(OLD.ledgerFile(facts))).toBe(OLD.ledger(facts));
    expect(link(node, OLD.IFB_NAME).ifalias).toBe(OLD.ifbAlias(facts));
  });

  test.for(FIREWALLS)("maps, ledger and record give way to the rules of a host with %s", async (firewall, { node }) => {
    const { pod, portmap, facts } = attachedPod(node);
    node.must(["nft", "-f", "-"], { input: OLD.RULESET });
    node.write(PORTS.FILE, PORTS.version1({ ...facts, addedAt: 1 }));
    node.write(OLD.ledgerFile(facts), OLD.ledger(facts));
    node.useFirewall(firewall);
    node.succeeds("CHECK", pod, portmap);

    node.add(node.pod(), CONFIG);
    expect(nftRuleset(node)).not.toMatch(/hostport-|hostip-|localnet-guard/);
    expect(node.read(OLD.ledgerFile(facts)).split("\n")[0]).toBe(`2 ${facts.boot}`);
    await answer(pod, "a");
    expectAnswers(node, { "tcp 127.0.0.1 8080": "a", "udp 127.0.0.1 5353": "a", "tcp fd00:10:244:1::1 8080": "a" });
    node.del(pod, CONFIG);
    expectNothingLeft(node, pod);
  });

  test("the ifb's alias is still written so", ({ node }) => {
    const { pod, bandwidth, facts } = attachedPod(node);
    node.add(pod, bandwidth);
    expect(link(node, OLD.IFB_NAME).ifalias).toBe(OLD.ifbAlias(facts));
  });

  test("the ifb's alias alone tells GC whose it is, and whether its pod lives", ({ node }) => {
    const { pod, bandwidth, facts } = attachedPod(node);
    const config = { ...bandwidth, cniVersion: "1.1.0" };
    node.ip(`link add ${OLD.IFB_NAME} type ifb`, `link set ${OLD.IFB_NAME} alias "${OLD.ifbAlias(facts)}"`);
    for (const sparing of [config, keeping(config, [pod]), keeping({ ...config, name: "other" }, [])]) {
      node.succeeds("GC", undefined, sparing);
      expect(ifbNames(node)).toEqual([OLD.IFB_NAME]);
    }
    node.succeeds("GC", undefined, keeping(config, []));
    expect(ifbNames(node)).toEqual([]);
  });
});

describe("from a later release,", () => {
  test("a record keeps its leases until DEL", ({ node }) => {
    const pod = storedPod(node);
    node.vanish(pod);
    node.write(V1.RECORD_FILE, node.read(V1.RECORD_FILE).replace('"version":1', '"version":2'));
    collectProvenDead(node);
    expect(leases(node)).toEqual(BOTH_LEASES);
    node.del(pod, CONFIG);
    expectNothingLeft(node, pod);
  });

  test("a saved line is left alone", ({ node }) => {
    const line = '{"version":2,"unheard":"of"}\n';
    node.write(V1.SAVED_LINE_FILE, line);
    const pod = node.pod("web", V1.ID);
    node.add(pod, CONFIG);
    node.del(pod, CONFIG);
    expect(node.read(V1.SAVED_LINE_FILE).trim()).toBe(line.trim());
    expect(leases(node)).toEqual({});
  });

  test("an alias is not misread, and its veth is still known", ({ node }) => {
    const pod = storedPod(node);
    node.ip(`link set ${V1.VETH_NAMES[0]} alias "flannelette/2 - 10.244.1.3/24 cbr0 someone eth0"`);
    collectProvenDead(node);
    expect(leases(node)).toEqual(BOTH_LEASES);
    node.del(pod, CONFIG, { netns: "" });
    expectNothingLeft(node, pod);
    expect(hostVeths(node)).toEqual([]);
  });

  test("an index is rebuilt", ({ node }) => {
    const [first, second] = node.pods(2);
    node.add(first, CONFIG);
    node.sh(`sed -i 's/flannelette index 1/flannelette index 2/' ${V1.INDEX_FILE}`);
    expect(addressesOf(node.add(second, CONFIG))).toEqual(["10.244.1.3"]);
    expect(node.read(V1.INDEX_FILE)).toContain(V1.INDEX_FORMAT.text);
  });
});
