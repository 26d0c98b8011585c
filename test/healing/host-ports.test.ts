// No host port leads to an address that has a new holder, whoever made it, and live pods get theirs back.
import { describe, expect } from "vitest";
import { toolPath } from "../../scripts/tools/index.ts";
import { UPSTREAM, UPSTREAM_IS_CURRENT } from "../differential/support/upstream.ts";
import {
  answer,
  DUAL_STACK,
  expectAnswers,
  firewallLines,
  FIREWALLS,
  flannelConfig,
  flushFirewall,
  HOST_PORT_RECORDS,
  hostPortRules,
  hostPortState,
  iptablesNat,
  keeping,
  newNode,
  portChainOf,
  portmapConfig,
  publish,
  saveFirewall,
  tcp,
  test,
  udp,
  withEachFirewall,
  type CallOptions,
  type Pod,
  type TestNode,
} from "../support/index.ts";
import { stockNode, TOOL } from "../tool/support.ts";
import { collectProvenDead, CONFIG, GATEWAY, reboot, useSubnet } from "./support.ts";

/** Whose portmap has made the ports, and where. */
const BACKENDS = ["our", "upstream's"].flatMap((author) => FIREWALLS.map((firewall) => ({ author, firewall })));
const UPSTREAM_LEGACY = { author: "upstream's", firewall: "iptables-legacy" } as const;

/** Debian's portmap is too old for the nftables backend. These are the rules of 1.9.1. */
function writeNftablesBackend(node: TestNode, pod: Pod, { runtimeConfig, prevResult }) {
  for (const { address } of prevResult.ips) {
    const target = address.split("/")[0];
    const [family, host] = target.includes(":") ? ["ip6", `[${target}]`] : ["ip", target];
    const table = `${family} cni_hostport`;
    const own = (chain: string, rule: string) => `add rule ${table} ${chain} ${rule} comment "${pod.id}"`;
    const lines = [
      `add table ${table}`,
      `add chain ${table} hostports`,
      `add chain ${table} masquerading { type nat hook postrouting priority 100; }`,
      ...["prerouting", "output"].flatMap((hook) => [
        `add chain ${table} ${hook} { type nat hook ${hook} priority -100; }`,
        `flush chain ${table} ${hook}`,
        `add rule ${table} ${hook} fib daddr type local jump hostports`,
      ]),
      ...runtimeConfig.portMappings.map(({ protocol, hostPort, containerPort, hostIP }) =>
        own(
          "hostports",
          `${hostIP ? `ip daddr ${hostIP}` : ""} ${protocol} dport ${hostPort} dnat to ${host}:${containerPort}`,
        ),
      ),
      own("masquerading", `${family} saddr ${target} ${family} daddr ${target} masquerade`),
    ];
    node.must(["nft", "-f", "-"], { input: lines.join("\n") });
  }
}

/** A node's host ports as one backend makes them. */
function useBackend(node: TestNode, { author, firewall }: (typeof BACKENDS)[number]) {
  const PATH = node.useFirewall(firewall);
  const isOurs = author === "our";
  const env = { PATH: firewall === "iptables-legacy" ? PATH : "" };
  return {
    /** Only iptables-legacy gives our calls a program to run. */
    call: { env } as CallOptions,
    env,
    publish(pod: Pod, mappings: object[], ifname = "eth0", result = node.add(pod, CONFIG, { ifname, env })) {
      const config = portmapConfig(mappings, result);
      if (isOurs) node.add(pod, config, { ifname });
      else if (firewall !== "nftables") node.add(pod, config, { ...UPSTREAM, env: { PATH }, ifname });
      else if (UPSTREAM_IS_CURRENT) node.add(pod, { ...config, backend: firewall }, { ...UPSTREAM, ifname });
      else writeNftablesBackend(node, pod, config);
      return config;
    },
    // nft shows no comments of iptables' rules.
    rules: () => [...firewallLines(node), ...iptablesNat(node, 4), ...iptablesNat(node, 6)].join("\n"),
  };
}

const gc = (list: unknown) => ({ ...CONFIG, cniVersion: "1.1.0", "cni.dev/valid-attachments": list });

const CLEANERS: Record<string, (node: TestNode, env: object) => void> = {
  reclaim: () => {},
  "GC with a list": (node, env) => node.succeeds("GC", undefined, gc([]), { env }),
  "GC with null": (node, env) => node.succeeds("GC", undefined, gc(null), { env }),
  "flannelette gc": (node, env) => node.must([TOOL, "gc"], { env }),
};

describe.for(BACKENDS)("with ports made by $author portmap in $firewall", (backend) => {
  const { author, firewall } = backend;

  test.for(Object.keys(CLEANERS))(
    "on a /30, %s ends a vanished pod's ports before its address is reused",
    async (way) => {
      const node = await stockNode();
      useSubnet(node, 30);
      const ports = useBackend(node, backend);
      const [dead, heir] = node.pods(2);
      ports.publish(dead, [tcp(8080), udp(5353)]);
      const [server] = await Promise.all([answer(dead, "dead"), answer(heir, "heir")]);
      const probes = (outcome: string) => ({
        [`tcp ${GATEWAY} 8080`]: outcome,
        [`udp ${GATEWAY} 5353 from 4000`]: outcome,
      });
      expectAnswers(node, probes("dead"));
      await server.stop();
      node.vanish(dead);

      CLEANERS[way](node, ports.env);
      if (way !== "reclaim") expect(ports.rules()).not.toContain(dead.id);
      node.add(heir, CONFIG, ports.call);
      expectAnswers(node, { ...probes("refused"), "tcp 10.244.1.2 80": "heir" });
      expect(ports.rules()).not.toMatch(new RegExp(`${dead.id}|CNI-DN-|10\\.244\\.1\\.2\\b`));
      expect(hostPortState(node)).toEqual([]);
    },
  );

  test("the ports of a container's other interface outlast those of the one that goes", async ({ node, pod }) => {
    const ports = useBackend(node, backend);
    const plain = flannelConfig({ isDefaultGateway: false }, { ipam: { routes: [] } });
    const configs = ["eth0", "eth1", "eth2"].map((ifname, n) =>
      ports.publish(pod, [tcp(8080 + n)], ifname, node.add(pod, plain, { ifname })),
    );
    await answer(pod, "a");
    pod.ip("link del eth2");
    collectProvenDead(node, CONFIG, ports.call);
    node.del(pod, { ...configs[1], prevResult: undefined }, { ...ports.call, ifname: "eth1" });
    expectAnswers(node, {
      [`tcp ${GATEWAY} 8080`]: "a",
      [`tcp ${GATEWAY} 8081`]: "refused",
      [`tcp ${GATEWAY} 8082`]: "refused",
    });
    node.succeeds("CHECK", pod, configs[0], ports.call);
  });

  test("a pod is checked, and deleted whole, beside another", ({ node }) => {
    // ip6tables-legacy 1.8.9 tells upstream that a second port's rules exist already, so it never writes them.
    if (author === "our" || firewall !== "iptables-legacy") node.writeSubnetEnv(DUAL_STACK);
    const ports = useBackend(node, backend);
    // The second id is too long for a comment. With nftables, upstream refuses such an id.
    const [other, pod] = [
      node.pod(),
      node.pod("second", "x".repeat(author !== "our" && firewall === "nftables" ? 64 : 300)),
    ];
    ports.publish(other, [tcp(1)]);
    const before = ports.rules();
    const sctp = { hostPort: 9, containerPort: 9, protocol: "sctp" };
    const config = ports.publish(pod, [...Array.from({ length: 17 }, (_, n) => tcp(100 + n)), udp(53), sctp]);
    node.succeeds("CHECK", pod, config, ports.call);
    const changed = { ...config, runtimeConfig: { portMappings: [{ ...udp(53), containerPort: 54 }] } };
    expect(node.fails("CHECK", pod, changed, ports.call).code).toBe(101);
    node.succeeds("GC", undefined, keeping(portmapConfig(undefined), [other, pod]), ports.call);
    node.succeeds("CHECK", pod, config, ports.call);
    node.del(pod, config, ports.call);
    expect(ports.rules()).toBe(before);
  });

  test("our ADD waits for just the ports that they hold", async ({ node }) => {
    const ports = useBackend(node, backend);
    const [old, next] = node.pods(2);
    const config = ports.publish(old, [tcp(1), udp(1), tcp(2, GATEWAY), tcp(3, "10.244.1.200"), tcp(4)]);
    node.ip("address add 10.244.1.200/32 dev lo");
    await Promise.all([answer(old, "old"), answer(next, "next")]);
    const own = portmapConfig([tcp(1), tcp(2), tcp(3, GATEWAY), udp(4)], node.add(next, CONFIG));
    expect(node.cni("ADD", next, own, ports.call).stderr).toContain(old.id);
    const free = { "tcp 127.0.0.1 2": "next", [`tcp ${GATEWAY} 3`]: "next", [`udp ${GATEWAY} 4`]: "next" };
    const contested = (name: string) => ({ [`tcp ${GATEWAY} 1`]: name, [`tcp ${GATEWAY} 2`]: name });
    expectAnswers(node, {
      ...free,
      ...contested("old"),
      [`udp ${GATEWAY} 1`]: "old",
      "tcp 10.244.1.200 3": "old",
      [`tcp ${GATEWAY} 4`]: "old",
    });
    node.del(old, config, firewall === "iptables-nft" ? UPSTREAM : ports.call);
    expectAnswers(node, { ...free, ...contested("next") });
    expect(ports.rules()).not.toContain(old.id);
  });
});

test("one run of each program clears many dead pods out of iptables-legacy, and a plain DEL runs none", async ({
  node,
}) => {
  const ports = useBackend(node, UPSTREAM_LEGACY);
  const [live, ...dead] = node.pods(4);
  node.add(live, CONFIG);
  dead.forEach((pod, n) => ports.publish(pod, [tcp(8080 + n)]));
  node.vanish(...dead);
  const traced = { ...ports.call, wrapper: ["strace", "-f", "-o", "/run/trace", "-e", "trace=execve"] };
  // A launcher script and the program that it becomes are one process.
  const programs = (name = /tables/) => {
    const starts = node
      .read("/run/trace")
      .split("\n")
      .filter((line) => name.test(line));
    return [...new Set(starts.map((line) => line.split(" ")[0]))];
  };

  node.del(live, portmapConfig([]), traced);
  expect(programs()).toEqual([]);
  node.del(live, CONFIG, traced);
  expect(programs()).toEqual([]);
  collectProvenDead(node, CONFIG, traced);
  expect(programs(/-(save|restore)"/)).toHaveLength(2);
  expect(ports.rules()).not.toContain("CNI-DN-");
});

withEachFirewall((firewall) => {
  const FLUSH_TABLES =
    firewall === "nftables"
      ? "nft 'flush table ip flannelette; flush table ip6 flannelette'"
      : `${firewall} -t nat -F; ${firewall.replace("iptables", "ip6tables")} -t nat -F`;
  /** nft spells a rule otherwise once iptables has loaded it again, so iptables lists its own. */
  function state(node: TestNode) {
    const rules =
      firewall === "iptables-nft" ? [...iptablesNat(node, 4), ...iptablesNat(node, 6)] : firewallLines(node);
    return [...rules.filter((rule) => rule.includes("CNI-DN-")), ...node.list(HOST_PORT_RECORDS)].sort();
  }

  const MISHAPS: Record<string, (node: TestNode, load: ReturnType<typeof saveFirewall>) => void> = {
    "a flush": flushFirewall,
    "a reload of an old ruleset": (_node, load) => load(),
    "an old ruleset loaded on top": (_node, load) => load("on top"),
    "a flushed table": (node) => node.sh(FLUSH_TABLES),
  };

  test.for(Object.keys(MISHAPS))(
    "our ports are put right after %s, even by a pod that has none",
    async (mishap, { node }) => {
      node.writeSubnetEnv(DUAL_STACK);
      const [kept, deleted, dead, late, heir] = node.pods(5);
      const configs = [publish(node, kept, [tcp(1), tcp(1, GATEWAY)], { masqAll: true })];
      publish(node, deleted, [tcp(2)]);
      const load = saveFirewall(node, firewall);
      node.del(deleted, CONFIG);
      configs.push(publish(node, late, [udp(3)], { markMasqBit: 5 }));
      const right = state(node);
      publish(node, dead, [tcp(4)]);
      node.vanish(dead);
      await Promise.all([answer(kept, "kept"), answer(late, "late"), answer(heir, "heir")]);

      MISHAPS[mishap](node, load);
      node.add(heir, portmapConfig([], node.add(heir, CONFIG, { args: "IP=10.244.1.3" })));
      // Loading on top doubles the saved rules, whoever made them, and the copies do no harm.
      const asLoaded = (lines: string[]) => (mishap.includes("on top") ? [...new Set(lines)] : lines);
      expect(asLoaded(state(node))).toEqual(asLoaded(right));
      expectAnswers(node, {
        "tcp 127.0.0.1 1": "kept",
        [`tcp ${GATEWAY} 2`]: "refused",
        "udp fd00:10:244:1::1 3": "late",
      });
      [kept, late].forEach((pod, n) => node.succeeds("CHECK", pod, configs[n]));
      const entries = firewallLines(node).filter((line) => /(jump|-j) CNI-HOSTPORT-DNAT/.test(line));
      expect(entries).toHaveLength(mishap.includes("on top") ? 8 : 4);
    },
  );

  test("our ports of the last boot, loaded from a saved ruleset, go with the first ADD", ({ node, pod }) => {
    publish(node, pod, [tcp(1)]);
    const load = saveFirewall(node, firewall);
    reboot(node, [pod]);
    load();
    const next = node.pod();
    publish(node, next, [tcp(2)]);
    expect(hostPortRules(node).join()).not.toContain(portChainOf(pod));
    node.del(next, CONFIG);
    expect(hostPortState(node)).toEqual([]);
  });

  test.for([
    ["lost with their directory", `rm -r ${HOST_PORT_RECORDS}`],
    ["lost", `rm ${HOST_PORT_RECORDS}/*`],
    ["torn", `truncate -s 40 ${HOST_PORT_RECORDS}/*`],
    ["of a later release", `sed -i 's/"version":2/"version":3/' ${HOST_PORT_RECORDS}/*`],
  ])("our ports whose records are %s stay open, and can still be deleted", ([, damage], { node }) => {
    const [a, b, c, next] = node.pods(4);
    const configs = [a, b, c].map((pod, n) => publish(node, pod, [tcp(n + 1)]));
    const rules = hostPortRules(node);
    node.sh(damage);
    node.del(next, publish(node, next, [tcp(9)], { masqAll: true }));
    expect(hostPortRules(node)).toEqual(rules);
    node.succeeds("CHECK", a, configs[0]);

    node.del(a, configs[0]);
    node.vanish(b);
    node.del(b, CONFIG);
    node.succeeds("CHECK", c, configs[2]);
    node.succeeds("GC", undefined, gc([]));
    expect(hostPortState(node)).toEqual([]);
  });
});

describe("our ports", () => {
  test("in a directory that a rootless caller may not enter fail none of its calls", ({ node, pod }) => {
    node.sh(`mkdir -p ${HOST_PORT_RECORDS}; chmod 0 ${HOST_PORT_RECORDS}`);
    const shutOut = { wrapper: ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] };
    const result = node.add(pod, CONFIG, shutOut);
    expect(node.cni("ADD", pod, portmapConfig([], result), shutOut)).toMatchObject({ status: 0, stderr: "" });
    const { status, stderr } = node.cni("ADD", pod, portmapConfig([tcp(1)], result), shutOut);
    expect([status, stderr]).toEqual([0, expect.stringMatching(/will not be restored.*permission denied/)]);
    expect(hostPortRules(node)).not.toEqual([]);
    node.del(pod, portmapConfig([tcp(1)], result), shutOut);
    expect(hostPortRules(node)).toEqual([]);
    node.del(pod, CONFIG, shutOut);
    node.succeeds("GC", undefined, gc([]), shutOut);
  });

  test("of another host namespace that shares /run are neither restored nor removed", async () => {
    const node = await newNode();
    const pod = node.pod();
    publish(node, pod, [tcp(1)]);
    const state = hostPortState(node);
    const other = node.pod("other-host");
    const there = { wrapper: ["nsenter", `--net=${other.netns}`] };
    const config = portmapConfig([tcp(2)], { ips: [{ address: "10.9.0.2/24" }] });
    node.add({ id: "b", netns: "/run/none" }, config, there);
    expect(hostPortRules(other).filter((line) => line.includes("dnat to"))).toEqual([
      expect.stringContaining("10.9.0.2:80"),
    ]);
    node.del(pod, config, there);
    node.succeeds("GC", undefined, keeping(config, []), there);
    expect(hostPortRules(other)).toEqual([]);
    expect(hostPortState(node)).toEqual(state);
  });
});

test("GC goes on when another call removes a dead pod's iptables-legacy chain just before it does", async () => {
  const node = await stockNode();
  const ports = useBackend(node, UPSTREAM_LEGACY);
  const dead = node.pod();
  ports.publish(dead, [tcp(8080)]);
  node.vanish(dead);

  // The first of these two runs stands for the other call.
  const twice = `${toolPath("iptables-legacy-restore")} "$@" </run/commands\n`.repeat(2);
  node.write("/run/raced/iptables-legacy-restore", `#!/bin/sh\n/bin/cat >/run/commands\n${twice}`, 0o755);
  node.write("/run/raced/iptables-legacy-save", `#!/bin/sh\nexec ${toolPath("iptables-legacy-save")} "$@"\n`, 0o755);
  node.succeeds("GC", undefined, gc([]), { env: { PATH: "/run/raced" } });
  expect(node.read("/run/commands")).toContain("-X CNI-DN-");
  expect(ports.rules()).not.toContain("CNI-DN-");
});
