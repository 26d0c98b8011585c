import { Nftables } from "../../netlink/nftables/connection.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";

/** The sockets of one call. Each opens on first use, since most pods have no host port. */
export class Sockets {
  readonly nft = new Nftables();
  #routes: Netlink | undefined;

  [Symbol.dispose](): void {
    this.#routes?.close();
    this.nft.closePromptly();
  }

  routes(): Netlink {
    const socket = this.#routes ?? openNetlink(NETLINK_ROUTE);
    this.#routes = socket;
    return socket;
  }
}
