// uninstall hands live host ports to upstream's portmap, and leases shows them.
import { once } from "node:events";
import { expect, test } from "vitest";
import { answer, expectAnswers, hostPortState, publish, tcp, udp } from "../support/host-ports.ts";
import {
  CNI_PATH,
  DUAL_STACK,
  type Namespace,
  outside,
  type TestNode,
  UPLINK,
  UPSTREAM_PLUGINS,
} from "../support/index.ts";
import { bareNode, everything, FLANNEL, foreignPlugin, idsOf, TOOL, toolJson } from "./support.ts";

const PORTMAP = `${CNI_PATH}/portmap`;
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

const upstreamRules = (node: TestNode) => node.sh("iptables-save; ip6tables-save").match(/^-A CNI-DN-.*DNAT.*/gm) ?? [];

test.for(["is still ours", "has been put back"])("no connection is lost where portmap %s", async (state) => {
  const node = await installedNode();
  const world = outside(node);
  const [web, dead] = node.pods(2);
  const config = publish(node, web, [tcp(8080), udp(5353), tcp(9090, UPLINK.v4)]);
  publish(node, dead, [tcp(7070)]);
  node.vanish(dead);
  await answer(web, "web");
  if (state === "has been put back") node.installUpstream("portmap");
  const before = everything(node);
  expect(toolJson(node, "uninstall", "--dry-run").handedOver).toBe(1);
  expect(everything(node)).toBe(before);

  const clients = [
    await keepConnecting(world, UPLINK.v4),
    await keepConnecting(world, UPLINK.v6),
    await keepConnecting(node, "127.0.0.1"),
  ];
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, handedOver: 1, findings: [] });
  for (const stop of clients) {
    const tally = await stop();
    expect(tally.failures).toEqual([]);
    expect(Math.min(tally.connections, tally.echoes)).toBeGreaterThan(1);
  }

  expect(hostPortState(node)).toEqual([]);
  expectAnswers(world, {
    [`tcp ${UPLINK.v4} 9090`]: "web",
    [`udp ${UPLINK.v4} 5353`]: "web",
    [`tcp ${UPLINK.v6} 9090`]: "refused",
    [`tcp ${UPLINK.v4} 7070`]: "refused",
  });
  node.del(web, config, UPSTREAM);
  expect(upstreamRules(node)).toEqual([]);
  expectAnswers(world, { [`tcp ${UPLINK.v4} 8080`]: "refused" });
});

test.for([
  ["fails", `echo '{"code":5,"msg":"out of order"}'; exit 1`, "out of order"],
  ["makes no rule", "echo {}", "made no rule"],
])("if upstream's portmap %s, the ports stay until a second try", async ([, script, phrase]) => {
  const node = await installedNode();
  const pod = node.pod();
  publish(node, pod, [tcp(8080)]);
  await answer(pod, "web");
  node.remove(PORTMAP);
  node.write(PORTMAP, `#!/bin/sh\n${script}`, 0o755);
  const findings = [{ id: "host-ports-kept", evidence: expect.stringContaining(phrase) }];
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 1, handedOver: 0, findings });
  expect(node.read(FLANNEL)).toBe(foreignPlugin());
  expectAnswers(node, { "tcp 127.0.0.1 8080": "web" });

  node.installUpstream("portmap");
  node.must([`${CNI_PATH}/flannelette`, "uninstall"]);
  expect(hostPortState(node)).toEqual([]);
  expectAnswers(node, { "tcp 127.0.0.1 8080": "web" });
});

test("a pod that ends during the handover leaves no rule", async () => {
  const node = await installedNode();
  const pod = node.pod();
  const veth = publish(node, pod, [tcp(8080)]).prevResult!["interfaces"][1].name;
  node.remove(PORTMAP);
  node.write(PORTMAP, `#!/bin/sh\nip link del ${veth} 2>/dev/null\nexec ${UPSTREAM_PLUGINS}/portmap`, 0o755);
  expect(toolJson(node, "uninstall").status).toBe(0);
  expect([hostPortState(node), upstreamRules(node)]).toEqual([[], []]);
});

test("with no portmap to take them, uninstall says that the ports stay", async () => {
  const node = await bareNode();
  node.must([TOOL, "install"]);
  publish(node, node.pod(), [tcp(8080)]);
  expect(idsOf(toolJson(node, "uninstall"))).toEqual(["plugin-missing", "host-ports-kept"]);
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
