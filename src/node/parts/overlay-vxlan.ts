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
import { batchStep, entriesDrift, fdbOverride } from "./overlay-entries.ts";

function compareFdb(wanted: WantedVxlanEntries, isWhole: boolean, socket: Netlink, drifts: Drifts): void {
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
      if (isWhole && !met.has(entry.mac) && isAssignableMac(entry.mac)) stale.push(entry.mac);
    } else if (entry.destination.equals(path.address) && fdbOverride(entry, undefined, undefined) === undefined) {
      unmet.delete(entry.mac);
      met.add(path.mac);
    }
  });
  const addition = batchStep(socket, (batch) => {
    for (const { mac, address } of unmet.values()) {
      batch.add(`add the FDB entry for ${address.text}`, setFdbEntry(linkIndex, mac, address), 0);
    }
  });
  const removal = batchStep(socket, (batch) => {
    for (const mac of stale) {
      batch.add(`remove the FDB entry for ${mac}`, deleteFdbEntry(linkIndex, mac, network.address.family), ENOENT);
    }
  });
  drifts.add(entriesDrift("restore", unmet.size, "FDB entry", addition));
  drifts.add(entriesDrift("remove", stale.length, "FDB entry", removal));
}

function compareNeighbours(wanted: WantedVxlanEntries, isWhole: boolean, socket: Netlink, drifts: Drifts): void {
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
      if (isWhole && !met.has(address.text) && network.contains(address)) stale.push(address);
    } else if (mac === path.mac) {
      unmet.delete(address.text);
      met.add(path.subnet.address.text);
    }
  });
  const addition = batchStep(socket, (batch) => {
    for (const { subnet, mac } of unmet.values()) {
      batch.add(`add the neighbour ${subnet.address.text}`, setNeighbour(linkIndex, subnet.address, mac), 0);
    }
  });
  const removal = batchStep(socket, (batch) => {
    for (const address of stale)
      batch.add(`remove the neighbour ${address.text}`, deleteNeighbour(linkIndex, address), ENOENT);
  });
  drifts.add(entriesDrift("restore", unmet.size, "neighbour", addition));
  drifts.add(entriesDrift("remove", stale.length, "neighbour", removal));
}

export function compareVxlanEntries(spec: PeersSpec, snapshot: Snapshot, drifts: Drifts): void {
  for (const wanted of spec.entries.vxlan) {
    compareFdb(wanted, spec.isWhole, snapshot.socket, drifts);
    compareNeighbours(wanted, spec.isWhole, snapshot.socket, drifts);
  }
}
