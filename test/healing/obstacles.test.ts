// What the plugin cannot heal, it refuses with the cause, in bounded time, and with nothing left behind.
import { once } from "node:events";
import { describe, expect } from "vitest";
import {
  bridgeConfig,
  CNI_PATH,
  expectError,
  expectNothingLeft,
  expectReachable,
  filesUnder,
  fillBridgeButForOne,
  flannelConfig,
  hostLocalConfig,
  leases,
  linkNames,
  rangeSets,
  scriptedPlugin,
  skipForLackOf,
  test,
  waitUntil,
} from "../support/index.ts";
import { CONFIG, FIRST, GATEWAY, LEASE_DIRECTORY, leaseOf, MASQUERADING } from "./support.ts";

test("while someone holds the lease lock for good, calls end with code 11, and work afterwards", async ({ node }) => {
  const [staying, leaving, arriving] = node.pods(3);
  node.add(staying, MASQUERADING);
  node.add(leaving, MASQUERADING);
  const lock = `${LEASE_DIRECTORY}/lock`;
  const holder = node.start(["flock", "--no-fork", lock, "sh", "-c", "echo locked; exec sleep 600"]);
  await once(holder.stdout, "data");

  const hostLocal = hostLocalConfig({ ranges: rangeSets("10.244.1.0/24") }, { name: "cbr0" });
  const replies = await Promise.all([
    node.cniAsync("ADD", arriving, MASQUERADING),
    node.cniAsync("DEL", leaving, MASQUERADING),
    node.cniAsync("ADD", arriving, hostLocal, { id: "another" }),
  ]);
  for (const { error } of replies) expectError(error, 11, "timed out", lock);
  expectNothingLeft(node, arriving);
  expectReachable(staying, GATEWAY);

  holder.kill("SIGKILL");
  node.del(leaving, MASQUERADING);
  expectNothingLeft(node, leaving);
  expect(leases(node)).toEqual({ [FIRST]: leaseOf(staying) });
  node.add(arriving, MASQUERADING);
});

test("a bridge with 1023 ports refuses a pod, stating the kernel's limit", ({ node }) => {
  const [last, refused] = node.pods(2);
  node.ip("link add cni0 type bridge");
  fillBridgeButForOne(node);
  node.add(last, MASQUERADING);

  expectError(node.fails("ADD", refused, MASQUERADING), 11, "cni0", "1023 ports", "kernel's limit");
  expectNothingLeft(node, refused);
  const status = node.cni("STATUS", undefined, { ...CONFIG, cniVersion: "1.1.0" });
  expect(status).toMatchObject({ status: 0, stderr: expect.stringContaining("1023") });

  node.del(last, MASQUERADING);
  node.add(refused, MASQUERADING);
  expectReachable(refused, GATEWAY);
});

describe.for([flannelConfig(), bridgeConfig(), hostLocalConfig()])(
  "$type, given the host's own namespace,",
  (config) => {
    test.for(["/proc/self/ns/net", "/run/host-netns"])("as %s, changes nothing", (netns, { node, pod }) => {
      node.sh("touch /run/host-netns; mount -n --bind /proc/self/ns/net /run/host-netns");
      node.ip("link add eth0 type veth peer name wire");
      const before = linkNames(node);
      for (const [verb, ifname] of [
        ["ADD", "eth1"],
        ["DEL", "eth0"],
      ]) {
        const error = node.fails(verb, pod, config, { netns, ifname });
        expectError(error, 8, "plugin's netns and netns from CNI_NETNS should not be the same");
      }
      expect(linkNames(node)).toEqual(before);
      expect(filesUnder(node, "/var/lib/cni")).toEqual([]);
    });

    test("goes ahead with CNI_NETNS_OVERRIDE", ({ node, pod }) => {
      const options = { netns: "/proc/self/ns/net", env: { CNI_NETNS_OVERRIDE: "true" } };
      node.add(pod, config, options);
      expect(Object.values(leases(node, config.name))).toEqual([leaseOf(pod)]);
      node.del(pod, config, options);
      expectNothingLeft(node, pod);
    });
  },
);

test("a delegate that is still being installed is run once it is whole", ({ node, pod, skip }) => {
  const plugin = scriptedPlugin(node, "other");
  plugin.answers({ cniVersion: "0.3.1", ips: [{ version: "4", address: "10.7.0.5/24" }] });
  const path = `${CNI_PATH}/other`;
  const runsWhileOpen = node.run(["sh", "-c", `exec 3>>${path}; ${path} </dev/null`]).status === 0;
  if (runsWhileOpen) skipForLackOf("ETXTBSY for a program that is open for writing", skip);

  // The writer keeps the file open until the plugin has tripped over it.
  node.write("/run/trace", "");
  node.start(["sh", "-c", `exec 3>>${path}; : >/run/writing; until grep -q ETXTBSY /run/trace; do sleep 0.01; done`]);
  waitUntil("the file is open", () => node.exists("/run/writing"));
  const config = flannelConfig({}, { delegate: { type: "other" } });
  const result = node.add(pod, config, { wrapper: ["strace", "-f", "-o", "/run/trace", "-e", "trace=execve"] });
  expect(node.read("/run/trace")).toContain("ETXTBSY");
  expect(result.ips).toMatchObject([{ address: "10.7.0.5/24" }]);
  expect(plugin.calls()).toMatchObject([{ verb: "ADD" }]);
});
