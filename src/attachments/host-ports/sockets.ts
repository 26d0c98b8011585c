// Holds the sockets of one portmap call. Each opens on first use, since most pods have no host port.
import type { KnownOwners } from "../veths/address-holders.ts";
import type { PortHost } from "./port-host.ts";
import { Nftables } from "../../netlink/nftables/connection.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { HostTables } from "../../rules/writer/host-tables.ts";

export class Sockets {
  readonly nft = new Nftables();
  readonly tables = new HostTables(this.nft);
  #routes: Netlink | undefined;

  [Symbol.dispose](): void {
    this.#routes?.close();
    this.nft.closePromptly();
  }

  portHost(knownOwner: KnownOwners): PortHost {
    return { tables: this.tables, routes: this.routes(), knownOwner };
  }

  routes(): Netlink {
    const socket = this.#routes ?? openNetlink(NETLINK_ROUTE);
    this.#routes = socket;
    return socket;
  }
}
