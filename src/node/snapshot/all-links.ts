// Every link of the host with its addresses, read together. That takes time for each pod.
import { VethInventory } from "../../attachments/veths/inventory.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { type LinkAddress, listAllAddresses } from "../../netlink/route/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";

export class AllLinks {
  readonly inventory: VethInventory;
  readonly addresses: readonly LinkAddress[];
  readonly byIndex = new Map<number, Link>();
  readonly byName = new Map<string, Link>();
  readonly linksByAddress = new Map<string, number>();
  /** Link-local addresses are left out. */
  readonly addressesByLink = new Map<number, Prefix[]>();

  constructor(socket: Netlink) {
    this.inventory = new VethInventory(socket, 0);
    this.addresses = listAllAddresses(socket);
    for (const link of this.inventory.links) {
      this.byIndex.set(link.index, link);
      this.byName.set(link.name, link);
    }
    for (const { prefix, linkIndex, isGlobal } of this.addresses) {
      this.linksByAddress.set(prefix.address.text, linkIndex);
      if (!isGlobal) continue;
      // Under IPVS, one link has the address of every Service.
      const onLink = this.addressesByLink.get(linkIndex) ?? [];
      onLink.push(prefix);
      this.addressesByLink.set(linkIndex, onLink);
    }
  }
}
