// podman asks for an address and a MAC through CNI_ARGS, and does so again when it reloads a network.
import { expect, test } from "vitest";
import {
  chainedFiles,
  CNI_PATH,
  dropForwarded,
  expectNoConnection,
  iptablesNat,
  LEASES,
  leases,
  outside,
  OUTSIDE,
  rulesNaming,
  UPLINK,
  writeConflist,
  type TestNode,
} from "../support/index.ts";
import { makeRootfs, PAGE, ROOTFS, WEB_SERVER } from "./support/image.ts";
import { expectNoPods, fetchPage, installStockNetwork } from "./support/network.ts";
import { newSandbox } from "./support/sandbox.ts";
import { toolPath } from "../../scripts/tools/index.ts";

const ADDRESS = "10.244.1.77";
const MAC = "02:00:00:00:00:77";

/** Where the host ports in iptables lead. */
const translations = (node: TestNode) =>
  iptablesNat(node)
    .flatMap((rule) => /--to-destination (\S+)/.exec(rule)?.[1] ?? [])
    .sort();

async function startPodman() {
  const sandbox = await newSandbox();
  const { node } = sandbox;
  installStockNetwork(node);
  makeRootfs(node);
  node.write(
    "/run/containers.conf",
    `[containers]
    default_ulimits = []
    pids_limit = 0
    [network]
    network_backend = "cni"
    cni_plugin_dirs = ["${CNI_PATH}"]
    network_config_dir = "/etc/cni/net.d"
    [engine]
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    conmon_path = ["${toolPath("conmon")}"]
    runtime = "${toolPath("runc")}"`,
  );
  const podman = (...args: string[]) => sandbox.must(["podman", ...args], { CONTAINERS_CONF: "/run/containers.conf" });
  const run = (options: string[], command: string[]) =>
    podman("run", "--network", "cbr0", ...options, "--rootfs", `${ROOTFS}:O`, ...command);
  return { node, podman, run };
}

test("--ip and --mac-address are honoured", async () => {
  const { node, run } = await startPodman();

  const output = run(
    ["--rm", "--ip", ADDRESS, "--mac-address", MAC],
    ["sh", "-ec", "ip addr; ping -c1 -w20 10.244.1.1"],
  );

  expect(output).toContain(`inet ${ADDRESS}/24`);
  expect(output).toContain(`link/ether ${MAC}`);
  expectNoPods(node, [ADDRESS]);
});

test("an address that a running container holds is refused, and that container keeps it", async () => {
  const { node, run } = await startPodman();
  const id = run(["--detach", "--ip", ADDRESS], WEB_SERVER).trim();

  expect(() => run(["--rm", "--ip", ADDRESS], ["ip", "addr"])).toThrow(
    `requested IP address ${ADDRESS} is not available`,
  );

  expect(leases(node)).toEqual({ [ADDRESS]: `${id}\r\neth0` });
  expect(fetchPage(node, ADDRESS)).toBe(PAGE);
});

test("a container keeps its address, MAC and published port across a network reload", async () => {
  const { node, podman, run } = await startPodman();
  const world = outside(node);
  run(["--detach", "--name", "web", "--publish", "8080:80"], WEB_SERVER);
  const identity = () => podman("exec", "web", "ip", "addr", "show", "eth0").match(/(link\/ether|inet) \S+/g);
  const before = identity();
  expect(before).toEqual([expect.stringContaining("link/ether"), "inet 10.244.1.2/24"]);
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);

  podman("network", "reload", "web");

  expect(identity()).toEqual(before);
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  podman("rm", "--force", "--time", "0", "web");
  expectNoPods(node, ["10.244.1.2"]);
});

test("a container keeps its published port while it joins another network, and after it leaves", async () => {
  const { node, podman, run } = await startPodman();
  const world = outside(node);
  const ipam = { type: "host-local", ranges: [[{ subnet: "10.89.0.0/24" }]] };
  const plugins = [
    { type: "bridge", bridge: "cni-podman1", isGateway: true, ipMasq: true, ipam },
    { type: "portmap", capabilities: { portMappings: true } },
  ];
  node.write("/etc/cni/net.d/second.conflist", JSON.stringify({ name: "second", cniVersion: "0.4.0", plugins }));
  node.installOurs("bridge", "host-local");
  run(["--detach", "--name", "web", "--publish", "8080:80"], WEB_SERVER);
  const expectServed = () => {
    expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
    expect(fetchPage(node, "127.0.0.1", 8080)).toBe(PAGE);
  };
  expectServed();

  podman("network", "connect", "second", "web");
  expect(translations(node)).toEqual(["10.244.1.2:80", "10.89.0.2:80"]);
  expectServed();
  podman("network", "disconnect", "second", "web");
  expect(translations(node)).toEqual(["10.244.1.2:80"]);
  expectServed();

  podman("rm", "--force", "--time", "0", "web");
  expectNoPods(node, ["10.244.1.2", "10.89.0.2"]);
});

test("a container keeps its published port when a second one asks for it, and is removed", async () => {
  const { node, podman, run } = await startPodman();
  const world = outside(node);
  run(["--detach", "--name", "web", "--publish", "8080:80"], WEB_SERVER);
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);

  // podman runs the plugins before it finds that it cannot reserve the port, and then runs their DEL.
  expect(() => run(["--detach", "--name", "rival", "--publish", "8080:80"], WEB_SERVER)).toThrow("already in use");
  expect(node.read(`${LEASES}/cbr0/last_reserved_ip.0`), "the rival has had an ADD").toBe("10.244.1.3");
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  podman("rm", "--force", "--time", "0", "rival");

  expect(translations(node)).toEqual(["10.244.1.2:80"]);
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
});

test("podman's own chain publishes a port through our plugins, beside upstream's firewall and tuning", async () => {
  const { node, podman, run } = await startPodman();
  const world = outside(node);
  const ipam = { type: "host-local", routes: [{ dst: "0.0.0.0/0" }], ranges: [[{ subnet: "10.88.0.0/16" }]] };
  const plugins = [
    { type: "bridge", bridge: "cni-podman0", isGateway: true, ipMasq: true, hairpinMode: true, ipam },
    { type: "portmap", capabilities: { portMappings: true } },
    { type: "firewall" },
    { type: "tuning" },
  ];
  const conflist = { name: "cbr0", cniVersion: "0.4.0", plugins };
  writeConflist(node, conflist);
  node.installOurs("bridge", "host-local");
  node.installUpstream("firewall", "tuning");

  run(["--detach", "--name", "web", "--publish", "8080:80"], WEB_SERVER);

  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  expect(fetchPage(node, "127.0.0.1", 8080)).toBe(PAGE);
  expect(translations(node)).toEqual(["10.88.0.2:80"]);
  expect(iptablesNat(node).join("\n")).toMatch(/-A POSTROUTING -s 10.88.0.2\/32 .* -j CNI-/);
  expect(node.must(["iptables", "-S", "CNI-FORWARD"])).toContain("10.88.0.2");
  podman("rm", "--force", "--time", "0", "web");
  expectNoConnection(world, UPLINK.v4, 8080);
  expectNoPods(node, ["10.88.0.2"]);
});

test("podman's default network publishes a port with only our file, behind a FORWARD policy of DROP", async () => {
  const { node, podman } = await startPodman();
  const world = outside(node);
  dropForwarded(node);
  node.installOurs("bridge", "host-local", "firewall", "tuning");
  const run = (options: string[], command: string[]) =>
    podman("run", ...options, "--rootfs", `${ROOTFS}:O`, ...command);

  run(["--detach", "--name", "web", "--publish", "8080:80", "--mac-address", MAC], WEB_SERVER);

  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  expect(podman("exec", "web", "sh", "-ec", `ip addr; ping -c1 -w20 ${OUTSIDE.v4}`)).toContain(`link/ether ${MAC}`);
  expectNoConnection(world, "10.88.0.2", 80);
  podman("network", "reload", "web");
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  podman("rm", "--force", "--time", "0", "web");
  expect([rulesNaming(node, "10.88.0.2"), chainedFiles(node), leases(node, "podman")]).toEqual([[], [], {}]);
});
