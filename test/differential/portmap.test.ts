// The same calls to upstream's portmap and to ours: every client must get the same answer.
import { once } from "node:events";
import { expect } from "vitest";
import {
  answer,
  answers,
  DUAL_STACK,
  expectAnswers,
  FIREWALLS,
  flannelConfig,
  hostPortState,
  iptablesNat,
  newNode,
  outside,
  OUTSIDE,
  portmapConfig,
  publish,
  sysctl,
  tcp,
  test,
  udp,
  UPLINK,
  type CallOptions,
  type Firewall,
} from "../support/index.ts";
import { needsCurrentUpstream, UPSTREAM } from "./support/upstream.ts";

const MAPPINGS = [tcp(1), udp(1), tcp(2, UPLINK.v4), udp(2, UPLINK.v6), tcp(3, "0.0.0.0"), tcp(4, "::")];

async function observe(options: object, call: CallOptions, firewall?: Firewall) {
  const node = await newNode({ subnet: DUAL_STACK, firewall });
  const world = outside(node);
  // Each closed UDP port has to answer with an error, however many are asked at once.
  node.sh("echo 0 >/proc/sys/net/ipv4/icmp_ratemask; echo 0 >/proc/sys/net/ipv6/icmp/ratelimit");
  const [pod, neighbour] = node.pods(2);
  const config = portmapConfig(MAPPINGS, node.add(pod, flannelConfig()), options);
  node.add(neighbour, flannelConfig());
  // 1.1.1 adds an empty dns.
  const result = { ...node.add(pod, config, call), dns: undefined };
  expect(result).toEqual(config.prevResult);
  await answer(pod, "a");
  const targets = (...addresses: string[]) =>
    addresses.flatMap((address) =>
      ["tcp", "udp"].flatMap((protocol) => [1, 2, 3, 4].map((port) => `${protocol} ${address} ${port}`)),
    );
  const shared = targets(UPLINK.v4, UPLINK.v6, "10.244.1.1");
  // Without snat a pod's own clients get no answer, which takes too long to wait for here.
  const clients = "snat" in options ? [world] : [world, pod, neighbour, node];
  const seen = clients.map((client) =>
    answers(client, client === node ? [...shared, ...targets("127.0.0.1")] : shared),
  );
  node.del(pod, config, call);
  return {
    seen,
    after: answers(world, [`tcp ${UPLINK.v4} 1`]),
    localnet: sysctl(node, "net/ipv4/conf/cni0/route_localnet"),
  };
}

test.for([{}, { snat: false }, { masqAll: true, markMasqBit: 0 }])("with %j", async (options, { skip }) => {
  if ("masqAll" in options) needsCurrentUpstream(skip);
  const theirs = await observe(options, UPSTREAM);
  expect(theirs.seen[0][`tcp ${UPLINK.v4} 1`]).toMatch(/^a /);
  for (const firewall of FIREWALLS) expect(await observe(options, {}, firewall), firewall).toEqual(theirs);
});

test("both refuse a bad config in the same words", ({ node, pod }) => {
  const result = node.add(pod, flannelConfig());
  const configs = [
    portmapConfig([tcp(1)]),
    portmapConfig([tcp(0)], result),
    portmapConfig([{ ...tcp(1), containerPort: -1 }], result),
    portmapConfig([tcp(1)], result, { markMasqBit: 32 }),
    portmapConfig([tcp(1)], result, { markMasqBit: 1, externalSetMarkChain: "X" }),
  ];
  for (const config of configs)
    expect(node.fails("ADD", pod, config).msg).toBe(node.fails("ADD", pod, config, UPSTREAM).msg);
});

test("both refuse an unknown backend in the same words", ({ node, pod, skip }) => {
  needsCurrentUpstream(skip);
  const config = portmapConfig([tcp(1)], node.add(pod, flannelConfig()), { backend: "x" });
  expect(node.fails("ADD", pod, config).msg).toBe(node.fails("ADD", pod, config, UPSTREAM).msg);
});

test("a connection outlasts the swap to our portmap, our CHECK, another pod's ports and a repeated ADD", async ({
  node,
  pod,
}) => {
  const world = outside(node);
  const config = publish(node, pod, [tcp(8080)], {}, UPSTREAM);
  await answer(pod, "a");
  const client = world.start([
    process.execPath,
    "-e",
    `process.stdin.pipe(net.connect(8080, "${UPLINK.v4}")).pipe(process.stdout)`,
  ]);
  const heard = async () => String((await once(client.stdout, "data"))[0]);
  expect(await heard()).toBe(`a ${OUTSIDE.v4}`);

  const other = node.pod();
  const rules = iptablesNat(node);
  const steps = [
    () => node.succeeds("CHECK", pod, config),
    () => node.del(other, publish(node, other, [tcp(8081), udp(8080)])),
    () => node.add(pod, config),
  ];
  for (const step of steps) {
    step();
    client.stdin.write("still there?");
    expect(await heard()).toBe("still there?");
    expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: `a ${OUTSIDE.v4}` });
  }
  expect(iptablesNat(node), "upstream's rules, untouched").toEqual(rules);
  node.del(pod, config);
  expect(hostPortState(node)).toEqual([]);
});
