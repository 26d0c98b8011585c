// The part of the node that is the peers of the daemon's WireGuard devices.
import type { ChangeBatch } from "../../netlink/batch.ts";
import {
  deleteWireguardPeer,
  forEachWireguardPeer,
  openGenericNetlink,
  setWireguardPeer,
  type WireguardPeer,
  type WireguardTarget,
  wireguardTarget,
} from "../../netlink/wireguard.ts";
import type { WantedWireguardPeer, WantedWireguardPeers } from "../../overlay/wanted.ts";
import type { Drifts } from "../findings/drift.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { PeersSpec } from "../spec/wanted-overlay.ts";
import { addEntryDrifts, changeInBatches } from "./overlay-entries.ts";

/** WireGuard uses the keys of a handshake for at most this long. */
const SESSION_SECONDS = 180;

function changePeers(linkIndex: number, fill: (batch: ChangeBatch, target: WireguardTarget) => void): void {
  using socket = openGenericNetlink();
  const target = wireguardTarget(socket, linkIndex);
  changeInBatches(socket, (batch) => fill(batch, target));
}

function hasSameOptions(a: WireguardPeer, b: WireguardPeer): boolean {
  const hasSameSubnets =
    a.subnets.length === b.subnets.length &&
    a.subnets.every((one) => b.subnets.some((other) => other.text === one.text));
  return hasSameSubnets && a.presharedKey === b.presharedKey && a.keepaliveSeconds === b.keepaliveSeconds;
}

/**
 * Returns what to set, if anything. The kernel follows a peer to wherever its packets come from, which behind NAT is not
 * what it announces. That endpoint is kept while its session lasts, unless the peer has just announced something new.
 */
function correction(wanted: WireguardPeer, found: WireguardPeer, keepsEndpoint: boolean): WireguardPeer | undefined {
  const isSameEndpoint = found.endpoint?.text === wanted.endpoint?.text && found.port === wanted.port;
  if (!isSameEndpoint && !keepsEndpoint) return wanted;
  if (hasSameOptions(wanted, found)) return undefined;
  const { publicKey, presharedKey, keepaliveSeconds, subnets } = wanted;
  return { publicKey, presharedKey, keepaliveSeconds, endpoint: undefined, port: 0, subnets };
}

function compareDevicePeers(spec: PeersSpec, { linkIndex, peers }: WantedWireguardPeers, drifts: Drifts): void {
  const unmet = new Map<string, WantedWireguardPeer>();
  for (const peer of peers) unmet.set(peer.settings.publicKey, peer);
  const changed = new Set<string>();
  for (const name of spec.changedPeers) changed.add(name);
  const met = new Set<string>();
  const stale: string[] = [];
  const now = Date.now() / 1000;
  forEachWireguardPeer(linkIndex, (found, handshakeTime) => {
    const key = found.publicKey;
    const peer = unmet.get(key);
    if (peer === undefined) {
      // A peer with addresses outside the pod network is an administrator's.
      const isOurs = found.subnets.every((subnet) => spec.networks.some((network) => network.covers(subnet)));
      if (spec.isWhole && isOurs && !met.has(key)) stale.push(key);
      return;
    }
    const hasSession = handshakeTime > 0 && Math.abs(now - handshakeTime) < SESSION_SECONDS;
    const settings = correction(peer.settings, found, hasSession && !changed.has(peer.name));
    met.add(peer.settings.publicKey);
    if (settings === undefined) unmet.delete(key);
    else unmet.set(key, { name: peer.name, settings });
  });
  const add = (chosen: Set<string>): void =>
    changePeers(linkIndex, (batch, target) => {
      for (const { settings } of unmet.values()) {
        const key = settings.publicKey;
        if (chosen.has(key)) batch.add(`set the WireGuard peer ${key}`, setWireguardPeer(target, settings), 0);
      }
    });
  const remove = (chosen: Set<string>): void =>
    changePeers(linkIndex, (batch, target) => {
      for (const key of chosen) batch.add(`remove the WireGuard peer ${key}`, deleteWireguardPeer(target, key), 0);
    });
  addEntryDrifts(spec, drifts, { action: "restore", noun: "WireGuard peer", subjects: [...unmet.keys()], change: add });
  addEntryDrifts(spec, drifts, { action: "remove", noun: "WireGuard peer", subjects: stale, change: remove });
}

export function compareWireguardPeers(spec: PeersSpec, _snapshot: Snapshot, drifts: Drifts): void {
  for (const wanted of spec.entries.wireguard) compareDevicePeers(spec, wanted, drifts);
}
