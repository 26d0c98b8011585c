import { readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import {
  addresses,
  addressesOf,
  CHECKOUT,
  cnitool,
  expectReachable,
  hostVeth,
  hostVeths,
  IPV4,
  leases,
  OUTSIDE,
  outside,
  routes,
  serve,
  sourceSeen,
  SUBNET_FILE,
  test,
  UPLINK,
  type Pod,
  type TestNode,
} from "./support/index.ts";

const DIRECTORY = `${CHECKOUT}/conf-examples`;
const filesUsed = new Set(["README.md"]);

/** Declares a test that starts with example files copied to their places on the node. */
function example(files: string[], title: string, run: (node: TestNode, pod: Pod) => void | Promise<void>) {
  for (const file of files) filesUsed.add(file);
  test(`${files[0]}: ${title}`, async ({ node, pod }) => {
    node.installOurs("flannel");
    for (const file of files) {
      node.write(file.endsWith(".env") ? SUBNET_FILE : `/etc/cni/net.d/${file}`, readFileSync(`${DIRECTORY}/${file}`));
    }
    await run(node, pod);
    expect(hostVeths(node), "the example's pod has been deleted").toEqual([]);
  });
}

example(["stock.conflist"], "the pod gets an address and a way out", (node, pod) => {
  node.installUpstream("portmap");
  outside(node);
  expect(addressesOf(cnitool(node, "add", "cbr0", pod))).toEqual(["10.244.1.2"]);
  expectReachable(pod, OUTSIDE.v4);
  cnitool(node, "del", "cbr0", pod);
});

example(["dual-stack.conflist", "dual-stack.subnet.env"], "the pod gets the addresses asked for", (node, pod) => {
  node.installUpstream("portmap");
  outside(node);
  const ips = ["10.244.1.50/24", "fd00:10:244:1::50/64"];
  cnitool(node, "add", "cbr0", pod, { capabilities: { ips } });
  expect(addresses(pod)).toEqual(ips);
  expectReachable(pod, OUTSIDE.v4);
  expectReachable(pod, OUTSIDE.v6);
  cnitool(node, "check", "cbr0", pod);
  cnitool(node, "del", "cbr0", pod);
});

example(["ptp-delegate.conflist"], "the pod is routed, with no bridge", (node, pod) => {
  node.installUpstream("ptp");
  node.installOurs("host-local");
  outside(node);
  cnitool(node, "add", "routed", pod);
  expect(hostVeth(node, pod).master).toBeUndefined();
  expectReachable(pod, OUTSIDE.v4);
  cnitool(node, "del", "routed", pod);
  expect(leases(node, "routed")).toEqual({});
});

example(["second-interface.conflist", "stock.conflist"], "the default route stays on eth0", (node, pod) => {
  node.installUpstream("portmap");
  node.writeSubnetEnv({ FLANNEL_NETWORK: "10.50.0.0/16", FLANNEL_SUBNET: "10.50.1.1/24" }, "/run/flannel/storage.env");
  const second = { ifname: "net1" };
  cnitool(node, "add", "cbr0", pod);
  cnitool(node, "add", "storage", pod, second);
  expect(routes(pod)).toEqual(["10.244.0.0/16 via 10.244.1.1", "10.50.0.0/16 via 10.50.1.1", "default via 10.244.1.1"]);
  expectReachable(pod, "10.50.1.1", "-Inet1");
  cnitool(node, "check", "storage", pod, second);
  cnitool(node, "del", "storage", pod, second);
  expectReachable(pod, "10.244.1.1");
  cnitool(node, "del", "cbr0", pod);
});

example(["plain-bridge.conflist"], "the pod is masqueraded, with no flanneld", async (node, pod) => {
  node.installOurs("bridge");
  node.remove(SUBNET_FILE);
  await serve(outside(node));
  expect(addressesOf(cnitool(node, "add", "local", pod))).toEqual(["10.88.0.2", "fd00:88::2"]);
  expect([sourceSeen(pod, OUTSIDE.v4), sourceSeen(pod, OUTSIDE.v6)]).toEqual([UPLINK.v4, UPLINK.v6]);
  cnitool(node, "check", "local", pod);
  cnitool(node, "del", "local", pod);
});

example(["rootless.conflist"], "the plugin keeps to the user's runtime directory", (node, pod) => {
  node.remove(SUBNET_FILE);
  node.writeSubnetEnv(IPV4, "/run/user/1000/flannel/subnet.env");
  cnitool(node, "add", "cbr0", pod);
  expectReachable(pod, "10.244.1.1");
  expect(Object.keys(leases(node, "cbr0", "/run/user/1000/cni/networks"))).toEqual(["10.244.1.2"]);
  expect(node.list("/var/lib/cni"), "only cnitool's own cache").toEqual(["results"]);
  cnitool(node, "check", "cbr0", pod);
  cnitool(node, "del", "cbr0", pod);
});

test("every example is run by a test and described in the README", () => {
  const files = readdirSync(DIRECTORY).sort();
  expect([...filesUsed].sort()).toEqual(files);
  const described = readFileSync(`${DIRECTORY}/README.md`, "utf8").match(/(?<=^\| `)[^`]+/gm);
  expect(["README.md", ...described].sort()).toEqual(files);
});
