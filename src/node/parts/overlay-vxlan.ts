// The part of the node that is the neighbours and FDB entries of the daemon's VXLAN devices. Only permanent ones are flannel's.
import type { Address } from "../../ip/address.ts";
import { isAssignableMac } from "../../ip/mac.ts";
import {
  deleteFdbEntry,
  deleteNeighbour,
  forEachFdbEntry,
  forEachNeighbour,
  setFdbEntry,
  setNeighbour,
} from "../../netlink/route/neighbour.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { PeerPath } from "../../overlay/peer.ts";
import type { WantedVxlanEntries } from "../../overlay/wanted.ts";
import { ENOENT } from "../../sys/errno.ts";
import type { Drifts } from "../findings/drift.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { PeersSpec } from "../spec/wanted-overlay.ts";
import { addEntryDrifts, changeInBatches, fdbOverride } from "./overlay-entries.ts";

function compareFdb(spec: PeersSpec, wanted: WantedVxlanEntries, socket: Netlink, drifts: Drifts): void {
  const { linkIndex, network } = wanted;
  const unmet = new Map<string, PeerPath>();
  const stale: string[] = [];
  for (const path of wanted.paths) unmet.set(path.mac, path);
  const met = new Set<string>();
  forEachFdbEntry(socket, linkIndex, (entry) => {
    if (!entry.isPermanent) return;
    const path = unmet.get(entry.mac);
    if (path === undefined) {
      // An entry for the zero MAC or a multicast one floods, and is an administrator's.
      if (spec.isWhole && !met.has(entry.mac) && isAssignableMac(entry.mac)) stale.push(entry.mac);
    } else if (entry.destination.equals(path.address) && fdbOverride(entry, undefined, undefined) === undefined) {
      unmet.delete(entry.mac);
      met.add(path.mac);
    }
  });
  const add = (chosen: Set<string>): void =>
    changeInBatches(socket, (batch) => {
      for (const { mac, address } of unmet.values()) {
        if (chosen.has(mac))
          batch.add(`add the FDB entry for ${address.text}`, setFdbEntry(linkIndex, mac, address), 0);
      }
    });
  const remove = (chosen: Set<string>): void =>
    changeInBatches(socket, (batch) => {
      for (const mac of chosen) {
        batch.add(`remove the FDB entry for ${mac}`, deleteFdbEntry(linkIndex, mac, network.address.family), ENOENT);
      }
    });
  addEntryDrifts(spec, drifts, { action: "restore", noun: "FDB entry", subjects: [...unmet.keys()], change: add });
  addEntryDrifts(spec, drifts, { action: "remove", noun: "FDB entry", subjects: stale, change: remove });
}

function compareNeighbours(spec: PeersSpec, wanted: WantedVxlanEntries, socket: Netlink, drifts: Drifts): void {
  const { linkIndex, network } = wanted;
  const unmet = new Map<string, PeerPath>();
  const stale: Address[] = [];
  for (const path of wanted.paths) unmet.set(path.subnet.address.text, path);
  // A dump repeats entries if the kernel's table grows meanwhile.
  const met = new Set<string>();
  forEachNeighbour(socket, linkIndex, network.address.family, ({ address, mac, isPermanent }) => {
    if (!isPermanent) return;
    const path = unmet.get(address.text);
    if (path === undefined) {
      if (spec.isWhole && !met.has(address.text) && network.contains(address)) stale.push(address);
    } else if (mac === path.mac) {
      unmet.delete(address.text);
      met.add(path.subnet.address.text);
    }
  });
  const add = (chosen: Set<string>): void =>
    changeInBatches(socket, (batch) => {
      for (const { subnet, mac } of unmet.values()) {
        const { address } = subnet;
        if (chosen.has(address.text))
          batch.add(`add the neighbour ${address.text}`, setNeighbour(linkIndex, address, mac), 0);
      }
    });
  const remove = (chosen: Set<string>): void =>
    changeInBatches(socket, (batch) => {
      for (const address of stale) {
        if (chosen.has(address.text))
          batch.add(`remove the neighbour ${address.text}`, deleteNeighbour(linkIndex, address), ENOENT);
      }
    });
  addEntryDrifts(spec, drifts, { action: "restore", noun: "neighbour", subjects: [...unmet.keys()], change: add });
  const subjects = stale.map((address) => address.text);
  addEntryDrifts(spec, drifts, { action: "remove", noun: "neighbour", subjects, change: remove });
}

export function compareVxlanEntries(spec: PeersSpec, snapshot: Snapshot, drifts: Drifts): void {
  for (const wanted of spec.entries.vxlan) {
    compareFdb(spec, wanted, snapshot.socket, drifts);
    compareNeighbours(spec, wanted, snapshot.socket, drifts);
  }
}
