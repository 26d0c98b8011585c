// qemu-user runs the arm64 programs against this machine's kernel. It refuses netfilter sockets, so the plugin takes
// the kernel for one without nftables, and masquerades with iptables.
import { expect } from "vitest";
import { VERSION } from "../../src/version.ts";
import {
  addresses,
  CNI_PATH,
  DUAL_STACK,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostVeth,
  leases,
  link,
  newNode,
  outside,
  OUTSIDE,
  serve,
  sourceSeen,
  test,
  UPLINK,
} from "../support/index.ts";
import { useRelease } from "./support.ts";

const release = useRelease();

const QEMU = "qemu-aarch64-static";
const emulated = { wrapper: [QEMU] };
const config = flannelConfig();

const arm64Node = (subnet) => newNode({ binary: release.path("arm64/flannel"), subnet });

test("ADD, CHECK and DEL work in both families", async () => {
  const node = await arm64Node(DUAL_STACK);
  const [pod, neighbour] = node.pods(2);

  const result = node.add(pod, config, emulated);
  node.add(neighbour, config, emulated);

  expect(addresses(pod)).toEqual(["10.244.1.2/24", "fd00:10:244:1::2/64"]);
  expect(link(pod, "eth0").mtu).toBe(1450);
  expect(hostVeth(node, pod).linkinfo.info_slave_data.hairpin).toBe(true);
  for (const address of ["10.244.1.1", "10.244.1.3", "fd00:10:244:1::1", "fd00:10:244:1::3"]) {
    expectReachable(pod, address);
  }

  node.check(pod, config, result, emulated);
  pod.ip("address del fd00:10:244:1::2/64 dev eth0");
  expect(node.fails("CHECK", pod, { ...config, prevResult: result }, emulated)).toMatchObject({
    code: 101,
    text: expect.stringContaining("fd00:10:244:1::2"),
  });

  node.del(pod, config, emulated);
  expectNothingLeft(node, pod);
  expectReachable(neighbour, "10.244.1.1");
});

test("a full range takes back the address of a pod that vanished, and not that of a live one", async () => {
  const node = await arm64Node({ FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: "10.244.1.1/30" });
  const [first, second] = node.pods(2);
  node.add(first, config, emulated);
  expect(node.fails("ADD", second, config, emulated).code).toBe(11);

  node.vanish(first);
  node.add(second, config, emulated);

  expect(leases(node)).toEqual({ "10.244.1.2": `${second.id}\r\neth0` });
  expectReachable(second, "10.244.1.1");
});

test("a pod is masqueraded through iptables", async () => {
  const node = await arm64Node({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  const pod = node.pod();
  await serve(outside(node));
  // The legacy variant, as on a kernel that really has no nftables.
  node.useFirewall("iptables-legacy");

  node.add(pod, config, emulated);
  expect(node.sh("iptables-legacy -t nat -S")).toContain(pod.id);
  expect(sourceSeen(pod, OUTSIDE.v4)).toBe(UPLINK.v4);
  expect(sourceSeen(pod, OUTSIDE.v6)).toBe(UPLINK.v6);

  node.del(pod, config, emulated);
  expect(node.sh("iptables-legacy -t nat -S; ip6tables-legacy -t nat -S")).not.toContain("CNI-");
});

test("the tool installs the plugin, and reports on the pod that it adds", async () => {
  const node = await arm64Node(DUAL_STACK);
  const pod = node.pod();
  const installed = (...args: string[]) => node.must([QEMU, `${CNI_PATH}/flannelette`, ...args]);

  node.must([QEMU, release.path("arm64/flannelette"), "install"]);
  node.add(pod, config, { ...emulated, from: CNI_PATH });

  expect(installed("--version").trim()).toBe(VERSION);
  expect(installed("leases")).toMatch(/10\.244\.1\.2 .* live/);
  installed("doctor");
  node.vanish(pod);
  installed("gc");
  expect(leases(node)).toEqual({});
  installed("uninstall");
  expect(node.list(CNI_PATH)).toEqual([]);
});
