// Pods need IPv6 forwarding, and turning that on makes the kernel drop the routes that it has learnt from routers.
import { expect } from "vitest";
import { DUAL_STACK, flannelConfig, test, waitUntil } from "../support/index.ts";

/** Sends one router advertisement from eth0, with a router lifetime of 1800 s. */
const ADVERTISE = `const { functions: c } = require("node:ffi").dlopen(null, {
    socket: { arguments: ["i32", "i32", "i32"], return: "i32" },
    if_nametoindex: { arguments: ["buffer"], return: "u32" },
    setsockopt: { arguments: ["i32", "i32", "i32", "buffer", "u32"], return: "i32" },
    sendto: { arguments: ["i32", "buffer", "u64", "i32", "buffer", "u32"], return: "i32" },
  });
  const [AF_INET6, SOCK_RAW, ICMPV6, IPPROTO_IPV6, IPV6_MULTICAST_HOPS] = [10, 3, 58, 41, 18];
  const fd = c.socket(AF_INET6, SOCK_RAW, ICMPV6);
  c.setsockopt(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, Buffer.from([255, 0, 0, 0]), 4);
  const allNodes = Buffer.from("0a00000000000000" + "ff020000000000000000000000000001" + "00000000", "hex");
  allNodes.writeUInt32LE(c.if_nametoindex(Buffer.from("eth0\\0")), 24);
  process.exit(c.sendto(fd, Buffer.from("86000000400007080000000000000000", "hex"), 16n, 0, allNodes, 28) < 0 ? 1 : 0);`;

test("the first dual-stack pod leaves the host its default route, and other links as they were", ({ node, pod }) => {
  const router = node.pod("router");
  node.ip("link add uplink up type veth peer name eth0 netns router", "link add quiet type veth peer name peer");
  router.ip("address add fe80::1/64 dev eth0 nodad", "link set eth0 up");
  const defaultRoute = () => node.must(["ip", "-6", "route", "show", "default"]);
  waitUntil("the node has learnt its route", () => {
    router.run([process.execPath, "-e", ADVERTISE]);
    return defaultRoute() !== "";
  });
  node.writeSubnetEnv(DUAL_STACK);
  node.add(pod, flannelConfig());
  expect(defaultRoute()).toContain("dev uplink proto ra");
  expect(node.sh("cd /proc/sys/net/ipv6/conf; cat all/forwarding uplink/accept_ra quiet/accept_ra")).toBe("1\n2\n1\n");
});
