// What is wrong with a tunnel, or with the entries that lead through it to one peer.
import type { HostSnapshot } from "../../node/snapshot/host.ts";
import { describePeer, type Peer, type Tunnel } from "../../node/snapshot/overlay.ts";
import { byAdvice, byRestartingFlanneld } from "../../node/findings/remedies.ts";
import { someOf } from "../../node/wording.ts";
import { Fault } from "./fault.ts";

/** The bytes that each backend adds to a packet over IPv4. Over IPv6 it is 20 more, which WireGuard's figure includes. */
export function overheadOf(tunnel: Tunnel): number {
  if (tunnel.backend === "wireguard") return 80;
  if (tunnel.backend === "vxlan") return tunnel.family === 4 ? 50 : 70;
  return tunnel.backend === "ipip" ? 20 : 28;
}

export function tunnelFault(host: HostSnapshot, tunnel: Tunnel): Fault | undefined {
  const name = tunnel.link.name;
  const { local, uplinkIndex } = tunnel.settings;
  const broken = (summary: string, evidence: string): Fault =>
    new Fault("overlay", "tunnel-broken", summary, evidence, byRestartingFlanneld());
  if (!tunnel.link.isUp) return broken(`the tunnel ${name} is down`, `${name} is switched off`);
  if (local === undefined || host.hasAddress(local)) return undefined;
  const uplink = host.linkAt(uplinkIndex);
  const now = uplink === undefined ? "" : someOf(host.addressesOn(uplink).map((address) => address.address.text));
  const evidence = `${name} sends from ${local.text}${uplink === undefined ? "" : `, and ${uplink.name} has ${now || "no address"}`}`;
  return broken("the tunnel's address is no longer the node's", evidence);
}

function brokenPeer(peer: Peer, what: string): Fault {
  const summary = "the tunnel cannot deliver to another node";
  return new Fault("overlay", "peer-broken", summary, `${describePeer(peer)} ${what}`, byRestartingFlanneld());
}

/** The peer cannot be told from this node, in either direction. */
export function twinFault(host: HostSnapshot, peer: Peer): Fault | undefined {
  const address = peer.nodeAddress;
  if (address !== undefined && host.hasAddress(address)) {
    return new Fault(
      "overlay",
      "duplicate-node-address",
      `another node has announced this node's address, ${address.text}`,
      `${peer.subnet.text} is sent to ${address.text}, as when each virtual machine has the same NAT address, under Vagrant`,
      byAdvice("start flanneld on every node with --iface naming the interface that the nodes share"),
    );
  }
  const link = peer.tunnel?.link;
  if (link === undefined || peer.mac !== link.mac) return undefined;
  return new Fault(
    "overlay",
    "duplicate-node-address",
    `another node's ${link.name} has the same MAC as this one's`,
    `${describePeer(peer)} has ${link.mac} too, as when machines are cloned with their /etc/machine-id`,
    byAdvice(`give each node its own /etc/machine-id, then delete ${link.name} and restart flanneld there`),
  );
}

/** VXLAN's steps after the route: the next hop's MAC, and that MAC's node. */
export function vxlanEntryFault(peer: Peer, tunnel: Tunnel): Fault | undefined {
  const { mac, fdbEntry } = peer;
  const { link, settings } = tunnel;
  const nextHop = peer.route?.gateway ?? peer.subnet.address;
  if (mac === undefined) return brokenPeer(peer, `has no neighbour entry for ${nextHop.text} on ${link.name}`);
  if (fdbEntry === undefined) return brokenPeer(peer, `has no FDB entry for ${mac} on ${link.name}`);
  const { port, vni } = fdbEntry;
  if (port !== undefined && port !== settings.port)
    return brokenPeer(peer, `has an FDB entry with another port, ${port}`);
  return vni !== undefined && vni !== settings.vni
    ? brokenPeer(peer, `has an FDB entry with another VNI, ${vni}`)
    : undefined;
}
