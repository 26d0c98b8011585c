// ctr names the pod's namespace as /proc/<pid>/ns/net on ADD, and not at all on DEL.
import { expect, test } from "vitest";
import { DUAL_STACK, hostVeths, IPV4, leases, outside, OUTSIDE, serve, UPLINK, waitUntil } from "../support/index.ts";
import { startContainerd } from "./support/containerd.ts";
import { ROOTFS } from "./support/image.ts";
import { expectNoPods, installStockNetwork } from "./support/network.ts";
import { newSandbox } from "./support/sandbox.ts";

async function containerdWith(subnet) {
  const sandbox = await newSandbox({ subnet });
  installStockNetwork(sandbox.node);
  startContainerd(sandbox);
  return sandbox;
}

const ctrRun = (script: string) => ["ctr", "run", "--rm", "--cni", "--rootfs", ROOTFS, "c1", "/bin/sh", "-ec", script];

test("a container gets both addresses, the MTU and its routes, and reaches its gateways", async () => {
  const sandbox = await containerdWith(DUAL_STACK);

  const output = sandbox.must(ctrRun("ip addr; ip route; ping -c1 -w20 10.244.1.1; ping -c1 -w20 fd00:10:244:1::1"));

  expect(output).toMatch(/eth0@if\d+: .* mtu 1450 /);
  expect(output).toContain("inet 10.244.1.2/24");
  expect(output).toContain("inet6 fd00:10:244:1::2/64");
  expect(output).toContain("default via 10.244.1.1");
  expect(output).toContain("10.244.0.0/16 via 10.244.1.1");
  expectNoPods(sandbox.node, ["10.244.1.2", "fd00:10:244:1::2"]);
});

test("a container is masqueraded, and its rules go although DEL names no namespace", async () => {
  const sandbox = await containerdWith({ ...IPV4, FLANNEL_IPMASQ: false });
  await serve(outside(sandbox.node));

  expect(sandbox.must(ctrRun(`busybox nc ${OUTSIDE.v4} 80`))).toBe(UPLINK.v4);

  expectNoPods(sandbox.node, ["10.244.1.2"]);
});

test("a container's name can be used again after it ended with no DEL", async () => {
  const sandbox = await containerdWith(IPV4);
  const { node } = sandbox;
  // Detached, ctr leaves before the container does, and nobody calls DEL.
  sandbox.must(["ctr", "run", "--detach", "--cni", "--rootfs", ROOTFS, "c1", "/bin/sleep", "3600"]);
  sandbox.must(["ctr", "task", "delete", "--force", "c1"]);
  sandbox.must(["ctr", "container", "delete", "c1"]);
  waitUntil("the container's veth is gone", () => hostVeths(node).length === 0);
  expect(leases(node)).toEqual({ "10.244.1.2": "default-c1\r\neth0" });

  expect(sandbox.must(ctrRun("ping -c1 -w20 10.244.1.1"))).toContain("1 packets received");

  expectNoPods(node, []);
});
