// uninstall leaves host ports where upstream's portmap finds them, and leases shows them.
import { once } from "node:events";
import { expect, test } from "vitest";
import { releasedPlugins, RELEASES } from "../differential/support/released.ts";
import { answer, expectAnswers, hostPortRules, publish, tcp, udp } from "../support/host-ports.ts";
import {
  CNI_PATH,
  DUAL_STACK,
  flannelConfig,
  type Namespace,
  nftRuleset,
  outside,
  portmapConfig,
  type TestNode,
  UPLINK,
  UPSTREAM_PLUGINS,
} from "../support/index.ts";
import { bareNode, everything, FLANNEL, foreignPlugin, idsOf, TOOL, toolJson } from "./support.ts";

const UPSTREAM = { from: UPSTREAM_PLUGINS, tools: true };

async function installedNode() {
  const node = await bareNode({ subnet: DUAL_STACK });
  node.write(FLANNEL, foreignPlugin(), 0o755);
  node.installUpstream("portmap", "bridge", "host-local");
  node.must([TOOL, "install", "--plugins", "portmap"]);
  return node;
}

// It talks over one connection and opens new ones, both without pause, until its stdin ends.
const CLIENT = `const target = { host: process.argv[1], port: 8080 };
  const tally = { connections: 0, echoes: 0, failures: [] };
  const failed = (error) => tally.failures.push(error.code);
  let stopping = false;
  const lasting = net.connect(target).on("error", failed);
  lasting.on("data", () => setTimeout(() => (tally.echoes++, lasting.write("x")), 5));
  const again = () => {
    const socket = net.connect(target).on("error", failed).once("data", () => (tally.connections++, socket.end()));
    socket.on("close", () => (stopping ? lasting.once("data", report) : setTimeout(again, 5)));
  };
  const report = () => (console.log(JSON.stringify(tally)), process.exit());
  lasting.on("close", report).once("data", () => (again(), console.log("connected")));
  process.stdin.resume().on("end", () => (stopping = true))`;

async function keepConnecting(from: Namespace, address: string) {
  const client = from.start([process.execPath, "-e", CLIENT, address]);
  await once(client.stdout, "data");
  const report = once(client.stdout, "data");
  return async () => {
    client.stdin.end();
    return JSON.parse(String(await report));
  };
}

const ownTables = (node: TestNode) =>
  node.sh("nft list tables | grep flannelette | while read -r table; do nft list $table; done");

/** How the pods were added, and the number of them whose ports uninstall then has to move. */
const ORIGINS = {
  "in iptables": 0,
  "from before the host had iptables": 1,
  "of release 0.2.0": 1,
};

test.for([
  ["in iptables", "is still ours"],
  ["from before the host had iptables", "is still ours"],
  ["from before the host had iptables", "has been put back"],
  ["of release 0.2.0", "is still ours"],
])("no connection is lost to ports %s, where portmap %s", async ([origin, state]) => {
  const node = await installedNode();
  const world = outside(node);
  const [web, dead] = node.pods(2);
  const isOld = origin === "of release 0.2.0";
  if (isOld) node.sh('ln -s "$1/flannel" /run/portmap', releasedPlugins(RELEASES["0.2.0"]));
  if (origin === "in iptables") node.useFirewall("iptables-nft");
  const config = portmapConfig([tcp(8080), udp(5353), tcp(9090, UPLINK.v4)], node.add(web, flannelConfig()));
  const deadConfig = portmapConfig([tcp(7070)], node.add(dead, flannelConfig()));
  node.add(web, config, isOld ? { from: "/run" } : {});
  node.add(dead, deadConfig, isOld ? { from: "/run" } : {});
  node.vanish(dead);
  await answer(web, "web");
  if (state === "has been put back") node.installUpstream("portmap");
  const before = everything(node);
  expect(toolJson(node, "uninstall", "--dry-run").handedOver).toBe(ORIGINS[origin]);
  expect(everything(node)).toBe(before);

  const clients = [
    await keepConnecting(world, UPLINK.v4),
    await keepConnecting(world, UPLINK.v6),
    await keepConnecting(node, "127.0.0.1"),
  ];
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, handedOver: ORIGINS[origin], findings: [] });
  for (const stop of clients) {
    const tally = await stop();
    expect(tally.failures).toEqual([]);
    expect(Math.min(tally.connections, tally.echoes)).toBeGreaterThan(1);
  }

  expect(ownTables(node)).not.toMatch(/CNI-DN-|hostport-/);
  // In iptables, a vanished pod's ports wait for its DEL, as upstream's own do.
  if (origin === "in iptables") node.del(dead, deadConfig, UPSTREAM);
  expectAnswers(world, {
    [`tcp ${UPLINK.v4} 9090`]: "web",
    [`udp ${UPLINK.v4} 5353`]: "web",
    [`tcp ${UPLINK.v6} 9090`]: "refused",
    [`tcp ${UPLINK.v4} 7070`]: "refused",
  });
  node.del(web, config, UPSTREAM);
  expect(hostPortRules(node)).toEqual([]);
  expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: "refused" });
});

test("two pods that have asked for one port both move, and keep their order", async () => {
  const node = await installedNode();
  const [holder, waiter] = node.pods(2);
  const config = publish(node, holder, [tcp(8080)]);
  publish(node, waiter, [tcp(8080)]);
  await Promise.all([answer(holder, "holder"), answer(waiter, "waiter")]);
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, handedOver: 2, findings: [] });
  expectAnswers(node, { "tcp 127.0.0.1 8080": "holder" });
  node.del(holder, config, UPSTREAM);
  expectAnswers(node, { "tcp 127.0.0.1 8080": "waiter" });
});

test("the guard of 127.0.0.1 does not go with our tables", async () => {
  const node = await installedNode();
  for (const port of [8080, 8081]) publish(node, node.pod(), [tcp(port)]);
  for (const command of toolJson(node, "uninstall").cleanUp) node.sh(command);
  expect(nftRuleset(node)).not.toContain("table ip flannelette");
  expect(node.sh("iptables -t mangle -S PREROUTING")).toMatch(/-d 127.0.0.0\/8 -i cni0 .* -j DROP/);
});

test("on a host without iptables the ports stay, and so does the tool, until a second try", async () => {
  const node = await installedNode();
  const pod = node.pod();
  publish(node, pod, [tcp(8080)]);
  await answer(pod, "web");
  const { status, stdout } = node.run([TOOL, "uninstall", "--json"], { env: { PATH: "" } });
  const findings = [{ id: "host-ports-kept", evidence: expect.stringContaining("0.0.0.0:8080 -> 10.244.1.2:80") }];
  expect({ status, ...JSON.parse(stdout) }).toMatchObject({ status: 1, handedOver: 0, findings });
  expect(node.read(FLANNEL)).toBe(foreignPlugin());
  expectAnswers(node, { "tcp 127.0.0.1 8080": "web" });

  node.must([`${CNI_PATH}/flannelette`, "uninstall"]);
  expect(ownTables(node)).not.toContain("CNI-DN-");
  expectAnswers(node, { "tcp 127.0.0.1 8080": "web" });
});

test("ports whose config asks for nftables stay, and uninstall says so", async () => {
  const node = await installedNode();
  const pod = node.pod();
  node.add(pod, portmapConfig([tcp(8080)], node.add(pod, flannelConfig()), { backend: "nftables" }));
  expect(idsOf(toolJson(node, "uninstall"))).toEqual(["host-ports-kept"]);
  expect(ownTables(node)).toContain("10.244.1.2:80");
});

test("leases shows each pod's host ports, whichever portmap made them", async () => {
  const node = await installedNode();
  const [first, second, third] = node.pods(3);
  publish(node, first, [tcp(8080), udp(53, "fd00::7")]);
  publish(node, second, [tcp(9090, "192.0.2.1")], {}, UPSTREAM);
  publish(node, third, []);
  const web = { protocol: "tcp", hostIP: null, hostPort: 8080, containerPort: 80 };
  expect(toolJson(node, "leases").leases.map((lease) => lease.hostPorts)).toEqual([
    [web],
    [{ ...web, hostIP: "192.0.2.1", hostPort: 9090 }],
    [],
    [{ protocol: "udp", hostIP: "fd00::7", hostPort: 53, containerPort: 53 }, web],
    [],
    [],
  ]);
  expect(node.must([TOOL, "leases"])).toMatch(/::2 .* live +\[fd00::7\]:53->53\/udp, 8080->80\/tcp\n/);
});
