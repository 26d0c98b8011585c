// On a host that uses iptables, our rules are upstream's own: other programs see and steer them, and upstream can take over.
import { describe, expect } from "vitest";
import {
  answer,
  expectAnswers,
  firewallLines,
  FIREWALLS,
  hostPortRules,
  newNode,
  nftRuleset,
  OUTSIDE,
  outside,
  tcp,
  test,
  udp,
  UPLINK,
} from "../support/index.ts";
import { attach, BRIDGE, BRIDGE_V4, GATEWAY, IPTABLES, savedNat, upstreamWith } from "./support.ts";

const many = Array.from({ length: 17 }, (_, n) => tcp(9000 + n));
const sctp = { hostPort: 99, containerPort: 98, protocol: "sctp" };
const MAPPINGS = [udp(53, UPLINK.v4), tcp(8080), sctp, tcp(81, "0.0.0.0"), tcp(82, "2001:db8::1"), ...many];

describe.for(IPTABLES)("with %s", (backend) => {
  test.for([
    ["the defaults", {}],
    ["no snat", { snat: false }],
    ["another mark", { markMasqBit: 31 }],
    ["another program's mark chain", { externalSetMarkChain: "KUBE-MARK-MASQ" }],
    [
      "conditions",
      { conditionsV4: ["!", "-s", "192.0.2.0/25"], conditionsV6: ["-m", "comment", "--comment", 'a "b" \\ c'] },
    ],
  ] as const)("the rules for %s are upstream's, and each side checks and deletes the other's", async ([, options]) => {
    const saved = {};
    for (const author of ["ours", "upstream"]) {
      const node = await newNode();
      const upstream = upstreamWith(node.useFirewall(backend));
      for (const program of [backend, backend.replace("iptables", "ip6tables")])
        node.sh(`${program} -t nat -N KUBE-MARK-MASQ`);
      const pod = node.pod();
      // `ip6tables-legacy -C` of 1.8.9 finds rules that are not there, so upstream leaves some of its IPv6 rules out.
      const bridge = backend === "iptables-legacy" ? BRIDGE_V4 : BRIDGE;
      const chain = attach(node, pod, MAPPINGS, author === "ours" ? {} : upstream, options, bridge);
      // Our only rule more lets a connection to ::1 be refused.
      const v6 = savedNat(node, backend, "ip6tables").filter((line) => !line.endsWith("-d ::1/128 -j RETURN"));
      saved[author] = [...savedNat(node, backend), ...v6];
      expect(nftRuleset(node)).not.toContain("flannelette {");
      chain.check();
      // This is how upstream's CHECK looks for a rule.
      for (const program of [backend, backend.replace("iptables", "ip6tables")]) {
        node.sh(`${program} -t nat -S | sed -n 's/^-A/${program} -t nat -C/p' | sh -e`);
      }
      chain.del(author === "ours" ? upstream : {});
      expect(firewallLines(node).filter((line) => /CNI-(DN-)?[0-9a-f]{21}/.test(line))).toEqual([]);
    }
    expect(saved["ours"]).toEqual(saved["upstream"]);
  });

  test("upstream's CHECK passes our pod", ({ node, pod }) => {
    node.useFirewall(backend);
    // Where it finds ip6tables, portmap 1.1.1 looks for the IPv4 rules there too, and fails its own pods.
    node.sh("rm /run/alternatives/ip6tables");
    attach(node, pod, MAPPINGS, {}, {}, BRIDGE_V4).check(upstreamWith(node.pluginsPath));
  });

  test("an administrator's exemptions apply", async ({ node, pod }) => {
    node.useFirewall(backend);
    const world = outside(node);
    attach(node, pod, [tcp(8080), tcp(8081)]);
    await Promise.all([answer(pod, "pod"), answer(world, "world")]);
    expectAnswers(pod, { [`tcp ${OUTSIDE.v4} 80`]: `world ${UPLINK.v4}` });
    node.sh(`${backend} -t nat -I POSTROUTING -d ${OUTSIDE.v4} -j ACCEPT`);
    node.sh(`${backend} -t nat -I PREROUTING -p tcp --dport 8080 -j RETURN`);
    attach(node, node.pod(), [tcp(8082)]);
    expectAnswers(pod, { [`tcp ${OUTSIDE.v4} 80`]: "world 10.244.1.2" });
    expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: "refused", [`tcp ${UPLINK.v4} 8081`]: `pod ${OUTSIDE.v4}` });
  });

  test("after k3s's stop script, the host has its port back", async ({ node, pod }) => {
    node.useFirewall(backend);
    const world = outside(node);
    attach(node, pod, [tcp(80)]);
    await answer(node, "host");
    node.vanish(pod);
    node.sh(`ip link del cni0; ${backend}-save | grep -v KUBE- | grep -v CNI- | grep -iv flannel | ${backend}-restore`);
    expectAnswers(world, { [`tcp ${UPLINK.v4} 80`]: "host" });
    expectAnswers(node, { "tcp 127.0.0.1 80": "host" });
    attach(node, node.pod(), []);
    expect(hostPortRules(node)).toEqual([]);
  });
});

test("on iptables-nft no program runs, and on iptables-legacy one transaction for each family makes a pod's ports", async () => {
  const programsOf = async (backend) => {
    const node = await newNode();
    node.useFirewall(backend);
    const [first, second] = node.pods(2);
    attach(node, first, [tcp(1)]);
    const { config } = attach(node, second, []);
    const wrapper = ["strace", "-f", "-qq", "-o", "/run/trace", "-e", "trace=execve"];
    node.add(second, { ...config, runtimeConfig: { portMappings: [tcp(2), udp(3)] } }, { wrapper, tools: true });
    return [
      ...node.read("/run/trace").matchAll(/execve\("(?:\/run\/alternatives|\S*tools\/bin|\/usr\/sbin)\/(ip\S*)"/g),
    ].map((match) => match[1]);
  };
  expect(await programsOf("iptables-nft")).toEqual([]);
  const changes = (await programsOf("iptables-legacy")).filter((name) => !name.endsWith("-save"));
  expect(changes).toEqual(["iptables-legacy-restore", "ip6tables-legacy-restore"]);
});

test("`nft flush ruleset` on a legacy node cuts nothing", async ({ node, pod }) => {
  node.useFirewall("iptables-legacy");
  const world = outside(node);
  attach(node, pod, [tcp(8080)]);
  await Promise.all([answer(pod, "pod"), answer(world, "world")]);
  node.sh("nft flush ruleset");
  expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: "pod", [`tcp ${UPLINK.v6} 8080`]: "pod" });
  expectAnswers(node, { "tcp 127.0.0.1 8080": "pod" });
  expectAnswers(pod, { [`tcp ${OUTSIDE.v4} 80`]: `world ${UPLINK.v4}` });
});

test.for([
  [
    "kubelet's chain in iptables-nft",
    "iptables-nft -t mangle -N KUBE-IPTABLES-HINT",
    "iptables-legacy",
    "iptables-nft",
  ],
  [
    "kubelet's chain in iptables-legacy",
    "iptables-legacy -t mangle -N KUBE-IPTABLES-HINT",
    "iptables-nft",
    "iptables-legacy",
  ],
  [
    "a legacy table that nobody uses",
    "iptables-legacy -t nat -S; iptables-legacy -t mangle -S",
    "iptables-nft",
    "iptables-nft",
  ],
  ["rules of iptables, and no program", "iptables-nft -P FORWARD ACCEPT", "nftables", "iptables-nft"],
  ["a native table named nat", "nft add table ip nat", "nftables", "nftables"],
] as const)(
  "a host with %s gets its rules where its other programs have theirs",
  ([, script, onPath, expected], { node, pod }) => {
    node.useFirewall(onPath);
    node.sh(script);
    attach(node, pod, [tcp(8080)], { tools: onPath !== "nftables" });
    const places = {
      "iptables-nft": node.run(["nft", "list", "table", "ip", "nat"]).stdout,
      "iptables-legacy": node.sh("iptables-legacy-save"),
      nftables: node.run(["nft", "list", "table", "ip", "flannelette"]).stdout,
    };
    expect(FIREWALLS.filter((place) => places[place].includes("10.244.1.2"))).toEqual([expected]);
  },
);

test("a wrapper that picks the variant for itself is asked which", ({ node, pod }) => {
  node.write("/run/wrapper/iptables", '#!/bin/sh\nmode=legacy\nexec "iptables-$mode" "$@"\n', 0o755);
  attach(node, pod, [tcp(8080)], { env: { PATH: `/run/wrapper:${node.useFirewall("nftables")}` } });
  expect(savedNat(node, "iptables-legacy").join()).toContain("10.244.1.2:80");
});

test.for(IPTABLES)(
  "a host that starts to use %s later still has its older pods checked and deleted",
  async (backend, { node }) => {
    const [old, rival] = node.pods(2);
    const first = attach(node, old, [tcp(8080)]);
    node.useFirewall(backend);
    const second = attach(node, rival, [tcp(8080)]);
    const server = await answer(old, "old");
    await answer(rival, "rival");
    expectAnswers(node, { [`tcp ${GATEWAY} 8080`]: "old" });
    first.check();
    await server.stop();
    first.del();
    expectAnswers(node, { [`tcp ${GATEWAY} 8080`]: "rival" });
    second.del();
    expect(firewallLines(node).filter((line) => /CNI-(DN-)?[0-9a-f]{21}|10\.244\.1\.[23]\b/.test(line))).toEqual([]);
  },
);

describe.for(["nft", "nft-0.9.8"])("a ruleset that %s has saved loads again", (nft) => {
  test.for(["iptables-nft", "nftables"] as const)("with our rules for %s in it", async (backend, { node, pod }) => {
    node.useFirewall(backend);
    const range = Array.from({ length: 3000 }, (_, n) => ({
      hostPort: 20000 + n,
      containerPort: 20000 + n,
      protocol: "udp",
    }));
    // nft 1.0.6 cannot list iptables' DNAT for IPv6, whoever wrote it.
    const bridge = { ...(backend === "iptables-nft" && nft === "nft" ? BRIDGE_V4 : BRIDGE), macspoofchk: true };
    const chain = attach(node, pod, [...MAPPINGS, tcp(8090, "127.0.0.1"), ...range], {}, {}, bridge);
    await answer(pod, "pod");
    node.sh(`${nft} list ruleset >/run/saved 2>/dev/null; nft flush ruleset; ${nft} -f /run/saved`);
    expectAnswers(node, {
      [`tcp ${GATEWAY} 8080`]: "pod",
      "tcp 127.0.0.1 8090": "pod",
      [`tcp ${GATEWAY} 9016`]: "pod",
    });
    chain.check();
    chain.del();
    expect(firewallLines(node).filter((line) => /CNI-(DN-)?[0-9a-f]{21}|10\.244\.1\.2\b/.test(line))).toEqual([]);
  });
});

test("odd rules of other programs in the chains that we read fail no call", async ({ node }) => {
  const [first, pod] = node.pods(2);
  attach(node, first, [tcp(1)]);
  const odd = [
    "ip dscp cs1 meta mark set 5",
    "ip saddr 192.0.2.7 ip daddr 192.0.2.8 counter",
    "udp dport @multiport counter",
    "meta l4proto udp @th,16,8 7 counter",
  ];
  const rules = ["CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-MASQ", "CNI-HOSTPORT-SETMARK", "mangle-prerouting"].flatMap(
    (chain) => odd.map((rule) => `insert rule ip flannelette ${chain} ${rule}`),
  );
  node.must(["nft", "-f", "-"], {
    input: ["add set ip flannelette multiport { type inet_service; }", ...rules].join("\n"),
  });
  const chain = attach(node, pod, [tcp(8080)]);
  expect(chain.stderr).toBe("");
  await answer(pod, "pod");
  expectAnswers(node, { "tcp 127.0.0.1 8080": "pod" });
  chain.check();
  chain.del();
  expect(hostPortRules(node).join()).not.toContain("10.244.1.3");
});
