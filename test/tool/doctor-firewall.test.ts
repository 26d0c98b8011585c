// Where doctor says what becomes of packets, packets confirm it.
import { describe, expect, test } from "vitest";
import {
  DUAL_STACK,
  expectReachable,
  expectUnreachable,
  IPV4,
  serve,
  sourceSeen,
  STOCK_CONFIG,
  type TestNode,
} from "../support/index.ts";
import { INTERNET, newCluster } from "./cluster.ts";
import { clusterWithPods } from "./fixes.ts";
import {
  addPods,
  CONFLIST,
  conflist,
  expectHealthy,
  expectProblem,
  expectWarning,
  stockNode,
  TOOL,
} from "./support.ts";

const MASQUERADING = { ...IPV4, FLANNEL_IPMASQ: false };

function run(node: TestNode, program: string, ...rules: string[]) {
  node.sh(rules.map((rule) => `${program} ${rule}`).join("\n"));
}

/** What Docker, kube-proxy and ufw leave: accepts, but none for a pod's new connection. */
const OTHERS_RULES = [
  "-P FORWARD DROP",
  "-N KUBE-FORWARD",
  "-A FORWARD -j KUBE-FORWARD",
  "-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT",
  "-A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
  "-A FORWARD -i docker0 ! -o docker0 -m comment --comment 'not -i cni0 \"-j ACCEPT\"' -j ACCEPT",
  "-A FORWARD -p udp --dport 53 -j ACCEPT",
  "-A FORWARD -s 10.245.0.0/17 -j ACCEPT",
  "-A FORWARD ! -s 10.0.0.0/8 -j ACCEPT",
  "-N UNUSED",
  "-A UNUSED -j ACCEPT",
];

describe.for(["nft", "legacy"])("iptables-%s", (variant) => {
  const iptables = `iptables-${variant}`;

  test("a FORWARD policy of DROP, and the fix that doctor gives", async () => {
    const {
      one: node,
      pods: [pod],
    } = await clusterWithPods({ firewall: "nftables" });
    run(node, iptables, ...OTHERS_RULES);
    const { fix } = expectProblem(node, "forward-drop", [iptables, "-P FORWARD DROP"]);
    expectUnreachable(pod, INTERNET.v4);
    node.sh(fix);
    expectHealthy(node);
    expectReachable(pod, INTERNET.v4);
  });

  test.for([
    [
      "flanneld's chain",
      "-N FLANNEL-FWD",
      "-A FORWARD -m comment --comment 'flanneld forward' -j FLANNEL-FWD",
      "-A FLANNEL-FWD -s 10.244.0.0/16 -j ACCEPT",
    ],
    ["an interface wildcard", "-A FORWARD -i cni+ -j ACCEPT", "-A FORWARD -i flannel+ -j ACCEPT"],
    ["the bridge in either direction", "-A FORWARD -i cni0 -j ACCEPT", "-A FORWARD -o cni0 -j ACCEPT"],
    ["new connections", "-A FORWARD -s 10.240.0.0/12 -m state --state NEW -j ACCEPT"],
  ])("pod traffic accepted by %s", async ([, ...rules]) => {
    const { one: node } = await clusterWithPods({ firewall: "nftables" });
    run(node, iptables, ...OTHERS_RULES, ...rules);
    expectHealthy(node);
  });

  test("a final REJECT, and IPv6 only where pods use it", async () => {
    const node = await stockNode();
    run(node, `ip6tables-${variant}`, "-A FORWARD -j REJECT");
    expectHealthy(node);
    node.writeSubnetEnv(DUAL_STACK);
    node.sh(expectWarning(node, "forward-drop", [`ip6tables-${variant}`, "-j REJECT"]).fix);
    expectHealthy(node);
  });

  test("a NAT exemption holds, unless the config asks for nftables", async () => {
    const { one: node, world } = await newCluster({ masquerades: false, firewall: `iptables-${variant}` });
    node.useFirewall(`iptables-${variant}`);
    await serve(world);
    const rule = "-A POSTROUTING -s 10.244.0.0/16 -d 203.0.113.0/24 -j ACCEPT";
    run(node, `${iptables} -t nat`, rule);
    world.ip("route add 10.244.1.0/24 via 172.30.0.1");
    expectHealthy(node);
    expect(sourceSeen(addPods(node, 1)[0], INTERNET.v4)).toBe("10.244.1.2");
    expect(expectProblem(node, "no-masquerade", ["an earlier rule", "shop/pod1"]).repairable).toBe(false);
    node.sh(`${iptables} -t nat -R POSTROUTING 1 -d 198.51.100.0/24 -j ACCEPT`);
    expectHealthy(node);
    node.sh(`${iptables} -t nat -D POSTROUTING 1`);
    run(node, `${iptables} -t nat`, rule);

    const insistent = conflist({ ipMasqBackend: "nftables" });
    node.write(CONFLIST, insistent);
    expectWarning(node, "nat-exemption", [iptables, rule, 'ipMasqBackend: "iptables"']);
    const config = { ...STOCK_CONFIG, ...JSON.parse(insistent).plugins[0] };
    expect(sourceSeen(addPods(node, 1, config)[0], INTERNET.v4)).toBe("172.30.0.1");
  });

  test.for([
    ["a RETURN in POSTROUTING", "-A POSTROUTING -o wg0 -j RETURN"],
    ["an ACCEPT behind a jump", "-N VPN", "-A POSTROUTING -j VPN", "-A VPN -d 172.16.0.0/12 -j ACCEPT"],
  ])("%s is an exemption, if the plugin masquerades through nftables", async ([, ...rules]) => {
    const node = await stockNode();
    node.write(CONFLIST, conflist({ ipMasqBackend: "nftables" }));
    run(node, `${iptables} -t nat`, ...rules);
    expectHealthy(node);
    node.writeSubnetEnv(MASQUERADING);
    expectWarning(node, "nat-exemption", [rules.at(-1)!]);
  });

  test("the NAT rules of upstream, kube-proxy and other networks exempt no pod", async () => {
    const node = await stockNode({ subnet: MASQUERADING });
    node.write(CONFLIST, conflist({ ipMasqBackend: "nftables" }));
    run(
      node,
      `${iptables} -t nat`,
      "-N CNI-1",
      "-A POSTROUTING -s 10.244.1.9/32 -j CNI-1",
      "-A CNI-1 -d 10.244.1.0/24 -j ACCEPT",
      "-A CNI-1 ! -d 224.0.0.0/4 -j MASQUERADE",
      "-N KUBE-POSTROUTING",
      "-A POSTROUTING -j KUBE-POSTROUTING",
      "-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN",
      "-A POSTROUTING -s 192.168.122.0/24 -j RETURN",
      "-A POSTROUTING -d 224.0.0.0/24 -j RETURN",
    );
    expectHealthy(node);
  });
});

function nativeFirewall(node: TestNode, rules: string, flags = "") {
  const forward = `type filter hook forward priority 0; policy drop; ct state established,related accept; ${rules}`;
  node.must(["nft", "-f", "-"], {
    input: `table inet wall { ${flags}\n chain pods { accept; }\n chain through { ${forward}\n }\n }`,
  });
}

test("a native forward chain drops although iptables accepts, and is read with no program at hand", async () => {
  const {
    one: node,
    pods: [pod],
  } = await clusterWithPods();
  nativeFirewall(
    node,
    'tcp dport 22 accept; iifname "docker0" accept; ip6 saddr ::/1 accept; ct state vmap { invalid : drop }',
  );
  const { fix } = expectProblem(node, "forward-drop", ["chain through of nftables table inet wall"]);
  expect(node.run([TOOL, "doctor"], { env: { PATH: "" } }).stdout).toContain("forward-drop");
  expectUnreachable(pod, INTERNET.v4);
  node.sh(fix);
  expectHealthy(node);
  expectReachable(pod, INTERNET.v4);
});

test.for([
  ['iifname "cni0" counter accept', ""],
  ['iifname { "cni0", "flannel.1" } accept', ""],
  ["ip saddr 10.244.0.0/17 ct state new goto pods", ""],
  ["", "flags dormant;"],
])("a native chain that lets pods through: %s%s", async ([rules, flags]) => {
  const node = await stockNode();
  nativeFirewall(node, rules, flags);
  expectHealthy(node);
});
