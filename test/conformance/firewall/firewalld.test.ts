// firewall under Debian's real firewalld, on a bus of the node's own. firewalld takes seconds to start, so one serves many steps.
import { once } from "node:events";
import { expect } from "vitest";
import {
  admitted,
  attach,
  chainedFiles,
  expectError,
  expectNotAdmitted,
  expectReachable,
  expectUnreachable,
  numberedNetwork,
  outside,
  OUTSIDE,
  removeContainer,
  rulesNaming,
  test,
  UPSTREAM_PLUGINS,
} from "../../support/index.ts";
import { startFirewalld, startSystemBus, SYSTEM_BUS } from "../../tool/firewall-managers.ts";

const UPSTREAM = { from: UPSTREAM_PLUGINS, tools: true };

test("containers are sources of a zone, through a reload and with either plugin", ({ node }) => {
  outside(node);
  startFirewalld(node);
  const call = (method: string, ...args: string[]) => {
    const target = [
      "--dest=org.fedoraproject.FirewallD1",
      "/org/fedoraproject/FirewallD1",
      `org.fedoraproject.FirewallD1.${method}`,
    ];
    return node.must(["dbus-send", "--system", "--print-reply", ...target, ...args.map((text) => `string:${text}`)]);
  };
  const sources = (zone = "trusted") =>
    [...call("zone.getSources", zone).matchAll(/string "(.*)"/g)].map(([, source]) => source).sort();

  const first = attach(node, "firewall", { ingressPolicy: "same-bridge" }, numberedNetwork(1, true));
  const firstSources = [`${first.address}/32`, `${first.address6}/128`];
  expectUnreachable(first.pod, OUTSIDE.v4);
  expectError(
    node.fails("ADD", first.pod, { ...first.config, firewalldZone: "nowhere" }),
    5,
    "INVALID_ZONE",
    "firewalldZone",
  );
  expect([chainedFiles(node), rulesNaming(node, "br1")]).toEqual([[], []]);
  node.add(first.pod, first.config);
  node.add(first.pod, first.config);
  expect(sources()).toEqual(firstSources);
  expectReachable(first.pod, OUTSIDE.v4);
  expectReachable(first.pod, OUTSIDE.v6);
  node.succeeds("CHECK", first.pod, first.config);

  call("reload");
  expectError(node.fails("CHECK", first.pod, first.config), 101, `${first.address}/32 not found in trusted zone`);
  const second = admitted(node, { backend: "firewalld", firewalldZone: "internal" }, numberedNetwork(2));
  expect([sources(), sources("internal")]).toEqual([firstSources, [`${second.address}/32`]]);
  expectReachable(first.pod, OUTSIDE.v4);

  // A source that the administrator has moved stays where it is.
  call("zone.removeSource", "trusted", firstSources[0]);
  call("zone.changeZoneOfSource", "drop", firstSources[1]);
  node.del(second.pod, { ...second.config, prevResult: undefined, firewalldZone: undefined }, { netns: "" });
  expect([sources(), sources("internal"), sources("drop")]).toEqual([[firstSources[0]], [], [firstSources[1]]]);

  const [theirs, dead] = [1, 2].map(() => admitted(node, {}, numberedNetwork(3), UPSTREAM));
  node.succeeds("CHECK", theirs.pod, theirs.config);
  node.del(theirs.pod, theirs.config);
  node.vanish(dead.pod);
  node.succeeds("GC", undefined, { ...dead.network, cniVersion: "1.1.0" });
  expect(sources()).toEqual([firstSources[0]]);
  node.succeeds("CHECK", first.pod, first.config, UPSTREAM);
  node.del(first.pod, first.config, UPSTREAM);
  expect(sources()).toEqual([]);
  node.del(first.pod, first.network);
  expect(chainedFiles(node)).toEqual([]);

  // A DEL that cannot reach firewalld succeeds, and the next call finishes its work.
  const cutOff = admitted(node, {}, numberedNetwork(3));
  const env = { DBUS_SYSTEM_BUS_ADDRESS: "unix:path=/run/no-bus" };
  const reply = node.cni("DEL", cutOff.pod, cutOff.config, { env });
  expect([reply.status, reply.stderr]).toEqual([0, expect.stringContaining("the system bus does not answer")]);
  node.del(cutOff.pod, cutOff.network);
  expect([sources(), chainedFiles(node)]).toEqual([[], []]);

  const overruled = attach(node, "firewall", { backend: "iptables" }, numberedNetwork(3));
  expect(node.cni("ADD", overruled.pod, overruled.config).stderr).toContain("firewalld also filters this host");

  // A rootless runtime has a network namespace of its own, and sees the host's bus.
  const runtime = node.pod("rootless");
  const prevResult = { cniVersion: "1.0.0", ips: [{ address: "10.9.0.2/24" }] };
  node.add(
    overruled.pod,
    { ...first.config, ingressPolicy: "open", prevResult },
    { wrapper: ["nsenter", `--net=${runtime.netns}`] },
  );
  expect(sources()).toEqual([]);
  expect(runtime.must(["nft", "list", "ruleset"])).toContain("10.9.0.2");
});

test("a bus without firewalld means iptables", ({ node }) => {
  startSystemBus(node);
  const container = admitted(node);
  expect(rulesNaming(node, container.address)).toHaveLength(2);
  removeContainer(node, container);
  expectNotAdmitted(node, container);
});

const JOINED = Buffer.from("DATA\r\nOK 0\r\n").toString("hex");

test("so does a bus that refuses us, hangs up or sends nonsense", async ({ node }) => {
  const answers = [
    Buffer.from("REJECTED EXTERNAL\r\n").toString("hex"),
    "",
    `${JOINED}${"00".repeat(16)}`,
    `${JOINED}6c020001ffffffff01000000ffffffff`,
    // A header field whose string is longer than the message.
    `${JOINED}6c020001000000000100000008000000 04017300ffffff7f`.replace(" ", ""),
  ];
  const server = `const answers = process.argv.slice(2);
    net.createServer((socket) => socket.on("error", () => {}).once("data", () => socket.end(Buffer.from(answers.shift(), "hex"))))
      .listen(process.argv[1], () => console.log("listening"))`;
  node.must(["mkdir", "/run/dbus"]);
  await once(node.start([process.execPath, "-e", server, SYSTEM_BUS, ...answers]).stdout, "data");
  for (const text of answers) expect(rulesNaming(node, admitted(node).address), text).toHaveLength(2);
});
