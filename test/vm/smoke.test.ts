// What leans hardest on the kernel, in few calls: `npm run test:vm` runs this on an older one, under slow emulation.
import { expect } from "vitest";
import { attach, BRIDGE, BRIDGE_V4, GATEWAY, IPTABLES, savedNat, upstreamWith } from "../firewall/support.ts";
import {
  addressesOf,
  answer,
  DUAL_STACK,
  expectAnswers,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  ipJson,
  leases,
  LEASES,
  link,
  newNode,
  nftRuleset,
  outside,
  OUTSIDE,
  serve,
  sourceSeen,
  tcp,
  test,
  udp,
  UPLINK,
  waitUntil,
} from "../support/index.ts";

const config = flannelConfig();
const FIVE_ADDRESSES = { FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: "10.244.1.1/29" };

test("dual-stack pods reach each other and their gateways, pass CHECK and leave nothing", ({ node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const pods = node.pods(2);

  const results = pods.map((pod) => node.add(pod, config));

  expect(addressesOf(results[1])).toEqual(["10.244.1.3", "fd00:10:244:1::3"]);
  for (const { address, gateway } of results[1].ips) {
    expectReachable(pods[0], address.split("/")[0]);
    expectReachable(pods[0], gateway);
  }
  for (const [i, pod] of pods.entries()) {
    node.check(pod, config, results[i]);
    node.del(pod, config);
    expectNothingLeft(node, pod);
  }
});

test("masquerade and the spoof check work with nothing on PATH, and go with no namespace given", async ({
  node,
  pod,
}) => {
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  await serve(outside(node));
  const guarded = flannelConfig({ macspoofchk: true });

  const result = node.add(pod, guarded);

  expect(sourceSeen(pod, OUTSIDE.v4)).toBe(UPLINK.v4);
  expect(sourceSeen(pod, OUTSIDE.v6)).toBe(UPLINK.v6);
  node.check(pod, guarded, result);
  node.del(pod, guarded, { netns: "" });
  expectNothingLeft(node, pod);
});

test.for(IPTABLES)("masquerade and host ports work in %s, and come back after a flush", async (backend, { node }) => {
  node.useFirewall(backend);
  const world = outside(node);
  const [pod, later] = node.pods(2);
  await Promise.all([answer(pod, "pod"), answer(world, "world")]);
  const expectTranslated = () => {
    expectAnswers(pod, {
      [`tcp ${OUTSIDE.v4} 80`]: `world ${UPLINK.v4}`,
      [`tcp ${OUTSIDE.v6} 80`]: `world ${UPLINK.v6}`,
      [`tcp ${UPLINK.v4} 8080`]: `pod ${GATEWAY}`,
    });
    expectAnswers(world, {
      [`tcp ${UPLINK.v4} 8080`]: `pod ${OUTSIDE.v4}`,
      [`udp ${UPLINK.v6} 5353`]: `pod ${OUTSIDE.v6}`,
    });
    expectAnswers(node, { "tcp 127.0.0.1 8080": `pod ${GATEWAY}` });
  };

  const chain = attach(node, pod, [tcp(8080), udp(5353)]);

  expectTranslated();
  expect(savedNat(node, backend).join("\n")).toContain("-j DNAT --to-destination 10.244.1.2:80");
  expect(nftRuleset(node)).not.toContain("flannelette {");
  node.sh(`${backend} -t nat -F; ${backend.replace("iptables", "ip6tables")} -t nat -F`);
  node.add(later, BRIDGE);
  expectTranslated();
  chain.check();
  chain.del();
  expectNothingLeft(node, pod);
  expect(savedNat(node, backend).join("\n")).not.toContain("10.244.1.2");
});

test("our rules in iptables-nft are upstream's, and each side deletes the other's", async () => {
  const rulesOf = async (author: "ours" | "upstream") => {
    const node = await newNode();
    const upstream = upstreamWith(node.useFirewall("iptables-nft"));
    const pod = node.pod();
    const chain = attach(node, pod, [tcp(8080), udp(53, UPLINK.v4)], author === "ours" ? {} : upstream, {}, BRIDGE_V4);
    const rules = savedNat(node, "iptables-nft");
    chain.del(author === "ours" ? upstream : {});
    expect(savedNat(node, "iptables-nft").filter((line) => /CNI-(DN-)?[0-9a-f]{21}/.test(line))).toEqual([]);
    return rules;
  };
  expect(await rulesOf("ours")).toEqual(await rulesOf("upstream"));
});

test("the node learns the new owner of a reused address without asking", ({ node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const [anchor, first, second] = node.pods(3);
  // The kernel forgets a bridge's neighbours when its last port goes.
  node.add(anchor, config);
  const reused = addressesOf(node.add(first, config));
  for (const address of reused) expectReachable(node, address);
  node.del(first, config);

  node.add(second, { ...config, runtimeConfig: { ips: reused } });

  const stale = ({ dst, lladdr }) => reused.includes(dst) && lladdr && lladdr !== link(second, "eth0").address;
  waitUntil("no neighbour entry has the old MAC", () => !ipJson(node, "neighbour show").some(stale));
  for (const address of reused) expectReachable(node, address);
});

test("a full range takes back the addresses of vanished pods, and only those", ({ node }) => {
  node.writeSubnetEnv(FIVE_ADDRESSES);
  const [extra, heir, ...pods] = node.pods(7);
  const given = pods.map((pod) => addressesOf(node.add(pod, config)));
  expect(node.fails("ADD", extra, config).text).toContain("no IP addresses available");

  node.vanish(pods[2]);

  expect(addressesOf(node.add(heir, config))).toEqual(given[2]);
  expect(node.fails("ADD", extra, config).text).toContain("no IP addresses available");
  node.del(pods[2], config);
  expect(leases(node)[given[2][0]]).toBe(`${heir.id}\r\neth0`);
});

test("a live pod's address is not given out again after the leases were wiped", ({ node }) => {
  const [first, second] = node.pods(2);
  node.add(first, config);

  node.remove(LEASES);

  expect(addressesOf(node.add(second, config))).toEqual(["10.244.1.3"]);
});
