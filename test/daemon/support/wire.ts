// Faults of the network between the nodes.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { onTestFinished } from "vitest";
import type { Lan, LanNode } from "./lan.ts";

let tablesMade = 0;

/** Makes the switch drop a node's frames that match, until the result is called or the test ends. */
export function dropOnSwitch(lan: Lan, node: LanNode, ...matches: string[]) {
  const table = `bridge fault_${++tablesMade}`;
  const rules = matches.map((match) => `iifname port${node.number} ${match} drop;`).join(" ");
  lan.hub.must(["nft", "-f", "-"], {
    input: `table ${table} { chain in { type filter hook prerouting priority -300; ${rules} }; }\n`,
  });
  const lift = () => void lan.hub.run(["nft", `delete table ${table}`]);
  onTestFinished(lift);
  return lift;
}

/** What a cloud drops: packets whose source is a pod's address. */
export const FOREIGN_SOURCES = ["ip saddr 10.244.0.0/16", "ip6 saddr fd00:10:244::/48"];
export const TUNNEL_PORT = "udp dport 8472";
export const LARGE_PACKETS = "meta length > 1400";

const FORWARDER = `const [, outside, inside] = process.argv;
  const socket = dgram.createSocket("udp4").on("message", (bytes) => socket.send(bytes, 8472, inside));
  socket.bind(8472, outside, () => console.log("listening"))`;

/** Forwards the tunnel's port to a node through a socket, as rootless containers do. Returns the outer address. */
export async function forwardInUserSpace(lan: Lan, node: LanNode) {
  const outside = `198.51.100.${node.number}`;
  lan.hub.ip(`address add ${outside}/32 dev switch`);
  const forwarder = lan.hub.start([process.execPath, "-e", FORWARDER, outside, node.address]);
  onTestFinished(() => void forwarder.kill());
  await once(forwarder.stdout, "data");
  return outside;
}

/** Reads one of the node's ICMP counters, such as OutEchos. */
export function icmpCount(node: LanNode, counter: string) {
  const rows = readFileSync(`/proc/${node.pid}/net/snmp`, "utf8").match(/^Icmp:.*/gm)!;
  const [names, values] = rows.map((row) => row.split(" "));
  return Number(values[names.indexOf(counter)]);
}
