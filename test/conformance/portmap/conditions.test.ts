// Options that are written in the words of iptables or of nft.
import { describe, expect } from "vitest";
import {
  answer,
  DUAL_STACK,
  expectAnswers,
  expectError,
  firewallLines,
  flannelConfig,
  flushFirewall,
  hostPortState,
  outside,
  OUTSIDE,
  portmapConfig,
  publish,
  tcp,
  test,
  udp,
  UPLINK,
  withEachFirewall,
} from "../../support/index.ts";

const IN_IPTABLES = { conditionsV4: ["!", "-s", OUTSIDE.v4], conditionsV6: ["-s", OUTSIDE.v6] };
const IN_NFT = { conditionsV4: ["ip", "saddr", "!=", OUTSIDE.v4], conditionsV6: ["ip6", "saddr", OUTSIDE.v6] };
/** Conditions are given to the program whose words they are, so the plugin needs it on its PATH. */
const tools = { tools: true };

const everyWay = (v4: string, v6: string) => ({
  [`tcp ${UPLINK.v4} 8080`]: v4,
  [`udp ${UPLINK.v4} 5353`]: v4,
  [`tcp ${UPLINK.v6} 8080`]: v6,
});

withEachFirewall((firewall) => {
  test("each family's conditions narrow its ports, also after a flush", async ({ node, pod }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const world = outside(node);
    const config = publish(node, pod, [tcp(8080), udp(5353)], firewall === "nftables" ? IN_NFT : IN_IPTABLES, tools);
    await answer(pod, "a");
    const expectNarrowed = () => {
      expectAnswers(world, everyWay("refused", "a"));
      expectAnswers(node, everyWay("a", "refused"));
      node.succeeds("CHECK", pod, config);
    };
    expectNarrowed();
    flushFirewall(node);
    node.add(node.pod(), flannelConfig(), tools);
    expectNarrowed();
    node.del(pod, portmapConfig(undefined));
    expect(hostPortState(node)).toEqual([]);
  });

  test("a condition that its program refuses fails the ADD, which leaves no port open", ({ node, pod }) => {
    // For iptables, the option and its value are one word here, and must stay one.
    const conditionsV4 = firewall === "nftables" ? ["ip", "nonsense"] : [`-s ${OUTSIDE.v4}`];
    const config = portmapConfig([tcp(8080)], node.add(pod, flannelConfig()), { conditionsV4 });
    expectError(node.fails("ADD", pod, config, tools), 5, "failed to run", conditionsV4.at(-1)!);
    expect(hostPortState(node)).toEqual([]);
  });

  test("the words of a condition stay text", ({ node, pod }) => {
    const text = "$(touch /run/ran) `touch /run/ran` 'a' -j ACCEPT";
    const conditionsV4 =
      firewall === "nftables"
        ? ["log", "prefix", `"${text.slice(1)}"`]
        : ["-m", "comment", "--comment", `" ${text} \\`];
    publish(node, pod, [tcp(8080)], { conditionsV4 }, tools);
    const listing = node.sh(firewall === "nftables" ? "nft list ruleset" : `${firewall}-save -t nat`);
    const jumps = listing.split("\n").filter((line) => line.includes("touch"));
    expect(jumps).toEqual([expect.stringMatching(/`touch \/run\/ran` \\?'a\\?' -j ACCEPT.*" .*(-j|jump) CNI-DN-/)]);
    expect(node.exists("/run/ran")).toBe(false);
  });

  if (firewall === "nftables") return;

  describe("externalSetMarkChain", () => {
    const options = { externalSetMarkChain: "KUBE-MARK-MASQ" };
    const KUBE_PROXY = `${firewall} -t nat -N KUBE-MARK-MASQ
      ${firewall} -t nat -A KUBE-MARK-MASQ -j MARK --or-mark 0x4000
      ${firewall} -t nat -A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE`;

    test("fails the ADD for as long as the chain is missing, and then masquerades through it", async ({
      node,
      pod,
    }) => {
      const config = portmapConfig([tcp(8080)], node.add(pod, flannelConfig()), options);
      expectError(node.fails("ADD", pod, config), 11, 'chain "KUBE-MARK-MASQ" does not exist', "externalSetMarkChain");
      expect(hostPortState(node)).toEqual([]);
      node.sh(KUBE_PROXY);
      node.add(pod, config);
      await answer(pod, "a");
      expectAnswers(node, { "tcp 127.0.0.1 8080": "a 10.244.1.1" });
      expect(firewallLines(node).join("\n")).not.toContain("CNI-HOSTPORT-SETMARK");
    });

    test("holds up no other pod's ports, nor the guard of 127.0.0.1, after a flush has taken the chain", ({ node }) => {
      const [marked, plain] = node.pods(2);
      node.sh(KUBE_PROXY);
      const configs = [publish(node, marked, [tcp(1)], options), publish(node, plain, [tcp(2)])];
      flushFirewall(node);
      const { error, stderr } = node.cni("ADD", node.pod(), flannelConfig());
      expect([error, stderr]).toEqual([undefined, expect.stringContaining("KUBE-MARK-MASQ")]);
      node.succeeds("CHECK", plain, configs[1]);
      expect(node.sh(`${firewall} -t mangle -S PREROUTING`)).toMatch(/-d 127.0.0.0\/8 -i cni0 .* -j DROP/);
      node.sh(KUBE_PROXY);
      node.add(node.pod(), flannelConfig());
      node.succeeds("CHECK", marked, configs[0]);
    });
  });
});

test("words for nft put the ports into our own table, even on a host that uses iptables", async ({ node, pod }) => {
  node.useFirewall("iptables-nft");
  const world = outside(node);
  publish(node, pod, [tcp(8080)], IN_NFT, tools);
  await answer(pod, "a");
  expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: "refused" });
  expectAnswers(node, { [`tcp ${UPLINK.v4} 8080`]: "a" });
  expect(node.sh("nft list tables")).toBe("table ip flannelette\n");
});
