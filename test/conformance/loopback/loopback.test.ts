import { expect } from "vitest";
import { expectError, expectReachable, flannelConfig, keeping, link, test } from "../../support/index.ts";

const config = (cniVersion = "1.0.0") => ({ cniVersion, name: "cni-loopback", type: "loopback" });
const isUp = (ns) => link(ns, "lo").flags.includes("UP");

test("ADD sets lo up whatever CNI_IFNAME says, and reports it in the shape of each version", ({ node, pod }) => {
  const interfaces = [{ name: "lo", mac: "00:00:00:00:00:00", sandbox: pod.netns }];
  const [v4, v6] = ["127.0.0.1/8", "::1/128"].map((address) => ({ interface: 0, address }));
  expect(node.add(pod, config())).toEqual({ cniVersion: "1.0.0", interfaces, ips: [v4, v6] });
  expectReachable(pod, "127.0.0.1");
  expect(node.add(pod, config("0.3.1")).ips).toEqual([
    { version: "4", ...v4 },
    { version: "6", ...v6 },
  ]);
  expect(node.add(pod, config("0.2.0"))).toMatchObject({ ip4: { ip: "127.0.0.1/8" }, ip6: { ip: "::1/128" } });
});

test("ADD lists only the loopback addresses that are there", ({ node, pod }) => {
  pod.sh("echo 1 >/proc/sys/net/ipv6/conf/lo/disable_ipv6; ip address add 192.0.2.9/32 dev lo");
  expect(node.add(pod, config()).ips).toEqual([{ interface: 0, address: "127.0.0.1/8" }]);
});

test("ADD passes on the result of the plugins before it", ({ node, pod }) => {
  const prevResult = node.add(pod, flannelConfig());
  expect(node.add(pod, { ...config(), prevResult })).toEqual(prevResult);
  expect(isUp(pod)).toBe(true);
});

test("CHECK fails while lo is down, and ADD and CHECK need the namespace", ({ node, pod }) => {
  expectError(node.fails("CHECK", pod, config()), 101, "loopback interface is down");
  node.check(pod, config(), node.add(pod, config()));
  for (const verb of ["ADD", "CHECK"]) {
    expectError(node.fails(verb, pod, config(), { netns: "/run/netns/gone" }), 8, 'failed to Statfs "/run/netns/gone"');
  }
});

test("DEL, GC and STATUS change nothing, whatever the namespace's path leads to", ({ node, pod }) => {
  node.add(pod, config());
  node.write("/run/netns/unmounted", "");
  for (const netns of [pod.netns, "", "/run/netns/gone", "/run/netns/unmounted"]) node.del(pod, config(), { netns });
  expectError(node.fails("DEL", pod, config(), { netns: "/proc/self/ns/net" }), 8);
  node.succeeds("GC", undefined, keeping(config(), []));
  node.succeeds("STATUS", undefined, config("1.1.0"));
  expect([isUp(pod), isUp(node)]).toEqual([true, true]);
});
