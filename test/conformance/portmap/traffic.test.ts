// Who reaches a host port, and as whom.
import { expect } from "vitest";
import {
  answer,
  DUAL_STACK,
  expectAnswers,
  nftObjects,
  outside,
  OUTSIDE,
  publish,
  sysctl,
  tcp,
  test,
  udp,
  UPLINK,
  waitUntil,
  withEachFirewall,
  type Namespace,
} from "../../support/index.ts";

const GATEWAY = { v4: "10.244.1.1", v6: "fd00:10:244:1::1" };

/** The same four probes of ports 8080 and 5353, with the address that the pod should see in each family. */
function everyWay(seen: { v4: string; v6: string }) {
  return {
    [`tcp ${UPLINK.v4} 8080`]: `a ${seen.v4}`,
    [`udp ${UPLINK.v4} 5353`]: `a ${seen.v4}`,
    [`tcp ${UPLINK.v6} 8080`]: `a ${seen.v6}`,
    [`udp ${UPLINK.v6} 5353`]: `a ${seen.v6}`,
  };
}

/** The table in which a test counts packets. */
const counters = (node: Namespace) => node.sh("nft list table ip t");

// Few kernels have SCTP's sockets loaded, and NAT does not need them. This sends an INIT through a raw socket.
const SEND_INIT = `const { functions: c } = require("node:ffi").dlopen(null, {
    socket: { arguments: ["i32", "i32", "i32"], return: "i32" },
    sendto: { arguments: ["i32", "buffer", "u64", "i32", "buffer", "u32"], return: "i32" },
  });
  const packet = Buffer.from("0fa0 1f90 00000000 00000000 01000014 00000001 00010000 0001 0001 00000001".replaceAll(" ", ""), "hex");
  let crc = ~0;
  for (const byte of packet) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  packet.writeInt32LE(~crc, 8);
  for (const hex of process.argv.slice(1)) {
    const address = Buffer.from(hex, "hex");
    if (c.sendto(c.socket(address[0], 3, 132), packet, 32n, 0, address, address.length) !== 32) process.exit(1);
  }`;

withEachFirewall((firewall) => {
  test.for([0, 1])("every client is answered, with bridge-nf-call-iptables at %i", async (setting, { node, pod }) => {
    node.writeSubnetEnv(DUAL_STACK);
    node.sh(
      `for file in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do [ ! -e $file ] || echo ${setting} >$file; done`,
    );
    const world = outside(node);
    const neighbour = node.pod();
    publish(node, pod, [tcp(8080), udp(5353)]);
    publish(node, neighbour, []);
    await Promise.all([answer(pod, "a"), answer(world, "world", 8080, 5353)]);

    expectAnswers(world, { ...everyWay(OUTSIDE), [`udp ${UPLINK.v4} 8080`]: "refused" });
    expectAnswers(pod, everyWay(GATEWAY));
    // A port of another host is not ours to take.
    expectAnswers(neighbour, { ...everyWay(GATEWAY), [`tcp ${OUTSIDE.v4} 8080`]: "world" });
    expectAnswers(node, {
      ...everyWay(UPLINK),
      "tcp 127.0.0.1 8080": `a ${GATEWAY.v4}`,
      "udp 127.0.0.1 5353": `a ${GATEWAY.v4}`,
      "tcp ::1 8080": "refused",
      [`tcp ${OUTSIDE.v6} 8080`]: "world",
    });
  });

  test("hostIP narrows a port to one address or one family", async ({ node, pod }) => {
    node.writeSubnetEnv(DUAL_STACK);
    outside(node);
    const mappings = [
      tcp(1, UPLINK.v4),
      tcp(2, UPLINK.v6),
      tcp(3, "0.0.0.0"),
      tcp(4, "::"),
      tcp(5, `::ffff:${UPLINK.v4}`),
    ];
    publish(node, pod, [...mappings, tcp(6, "198.51.100.1"), tcp(7, "")]);
    await answer(pod, "a");
    const open = { [UPLINK.v4]: [1, 3, 5, 7], [UPLINK.v6]: [2, 4, 7], [GATEWAY.v4]: [3, 7], [GATEWAY.v6]: [4, 7] };
    const probes = Object.entries(open).flatMap(([address, ports]) =>
      [1, 2, 3, 4, 5, 6, 7].map((port) => [`tcp ${address} ${port}`, ports.includes(port) ? "a" : "refused"]),
    );
    expectAnswers(node, Object.fromEntries(probes));
    expectAnswers(pod, { [`tcp ${UPLINK.v4} 1`]: `a ${GATEWAY.v4}`, [`tcp ${UPLINK.v6} 2`]: `a ${GATEWAY.v6}` });
  });

  test("snat and masqAll hold for each pod by itself, and markMasqBit picks the mark", async ({ node }) => {
    const world = outside(node);
    const [plain, all, marked] = node.pods(3);
    await Promise.all([answer(plain, "plain"), answer(all, "all"), answer(marked, "marked")]);
    publish(node, plain, [tcp(1)], { snat: false, masqAll: true });
    expect(sysctl(node, "net/ipv4/conf/cni0/route_localnet")).toBe("0");
    publish(node, marked, [tcp(3)], { markMasqBit: 31 });
    node.sh(
      "nft 'add table ip t; add chain ip t c { type filter hook postrouting priority 0; }; add rule ip t c meta mark 0x80000000 counter'",
    );
    expectAnswers(world, { [`tcp ${UPLINK.v4} 3`]: `marked ${OUTSIDE.v4}` });
    expect(counters(node)).toContain("counter packets 0 ");
    expectAnswers(node, { "tcp 127.0.0.1 3": `marked ${GATEWAY.v4}` });
    expect(counters(node)).not.toContain("counter packets 0 ");

    // As under upstream, the pods share the chain that marks, so from now on it sets both bits.
    publish(node, all, [tcp(2)], { masqAll: true });
    expectAnswers(world, {
      [`tcp ${UPLINK.v4} 1`]: `plain ${OUTSIDE.v4}`,
      [`tcp ${UPLINK.v4} 2`]: `all ${GATEWAY.v4}`,
      [`tcp ${UPLINK.v4} 3`]: `marked ${OUTSIDE.v4}`,
    });
    expectAnswers(node, { "tcp 127.0.0.1 1": "silence", "tcp 127.0.0.1 3": `marked ${GATEWAY.v4}` });
  });

  test("127.0.0.1 stays private", async ({ node, pod }) => {
    const world = outside(node);
    publish(node, pod, [tcp(8080, "127.0.0.1"), tcp(8081)]);
    await Promise.all([answer(pod, "a"), answer(node, "host", 9000, 9000)]);
    for (const [client, gateway] of [
      [pod, GATEWAY.v4],
      [world, UPLINK.v4],
    ] as const) {
      client.sh(`echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip route add 127.0.0.0/8 via ${gateway}`);
      expectAnswers(client, {
        "tcp 127.0.0.1 9000": "silence",
        "tcp 127.0.0.1 8080": "silence",
        [`tcp ${gateway} 8081`]: "a",
      });
    }
    expectAnswers(node, { "tcp 127.0.0.1 8080": "a", "tcp 127.0.0.1 9000": "host" });

    // It is the two guards that keep the pod out.
    node.sh(firewall === "nftables" ? "nft flush chain ip flannelette mangle-prerouting" : `${firewall} -t mangle -F`);
    node.sh("tc qdisc del dev cni0 clsact");
    expectAnswers(pod, { "tcp 127.0.0.1 9000": "host" });
  });

  test("SCTP is translated in both families", ({ node, pod }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const world = outside(node);
    publish(node, pod, [{ hostPort: 8080, containerPort: 90, protocol: "SCTP" }]);
    const rules = ["ipv4", "ipv6"].map((family) => `add rule inet t c meta nfproto ${family} sctp dport 90 counter`);
    pod.must([
      "nft",
      ["add table inet t", "add chain inet t c { type filter hook input priority 0; }", ...rules].join(";"),
    ]);

    // The uplink's two addresses, as struct sockaddr.
    const uplink = ["02000000c0000201".padEnd(32, "0"), `0a00000000000000${"20010db8".padEnd(31, "0")}100000000`];
    world.must([process.execPath, "--no-warnings", "-e", SEND_INIT, ...uplink]);
    const counts = () => nftObjects(pod, "rule").map((rule) => rule.expr.at(-1).counter.packets);
    waitUntil("both INITs have reached the pod's port", () => counts().join() === "1,1");
  });

  test("UDP flows follow the port from the host to a pod and back, and no other flow is ended", async ({
    node,
    pod,
  }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const world = outside(node);
    await Promise.all([answer(node, "host", 5353, 5353), answer(pod, "a"), answer(world, "world", 5353, 5353)]);
    const flows = (name: string) => ({
      [`udp ${UPLINK.v4} 5353 from 4000`]: name,
      [`udp ${UPLINK.v6} 5353 from 4001`]: name,
    });
    // Each new flow to the other server's port 5353 is counted.
    node.must([
      "nft",
      `add table ip t; add chain ip t c { type nat hook output priority 0; }; add rule ip t c ip daddr ${OUTSIDE.v4} counter`,
    ]);
    const elsewhere = { [`udp ${OUTSIDE.v4} 5353 from 4002`]: "world" };
    expectAnswers(node, elsewhere);
    expectAnswers(world, flows("host"));

    const config = publish(node, pod, [udp(5353), udp(5354)]);
    expectAnswers(world, flows("a"));
    node.del(pod, config);
    expectAnswers(world, flows("host"));

    expectAnswers(node, elsewhere);
    expect(counters(node)).toContain("counter packets 1 ");
  });
});
