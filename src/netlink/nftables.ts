// A connection to nftables.
import {
  EAFNOSUPPORT,
  EAGAIN,
  EINVAL,
  ENOENT,
  EOPNOTSUPP,
  EPROTONOSUPPORT,
  errnoOf,
  SystemError,
} from "../sys/errno.ts";
import { Request } from "./codec.ts";
import { decodeElements, decodeRule, decodeSetName, type Rule, type SetElement, type Table } from "./nft-table.ts";
import { NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END, NFNL_SUBSYS_NFTABLES, NFT_NAME_MAXLEN } from "./nftables-abi.ts";
import { KernelError, type Netlink, NETLINK_NETFILTER, openNetlink } from "./socket.ts";

/** Whether this is how a kernel without nftables answers: to the socket, to a batch, or to a query. */
export function lacksNftables(error: unknown): boolean {
  return [EPROTONOSUPPORT, EOPNOTSUPP, EAFNOSUPPORT, EINVAL].includes(errnoOf(error));
}

function batchMarker(type: number): Request {
  return new Request(type, 0, Buffer.from([0, 0, 0, NFNL_SUBSYS_NFTABLES]));
}

/** The socket opens on first use. After a deletion, its last close waits for an RCU grace period. */
export class Nftables {
  #socket: Netlink | undefined;

  close(): void {
    this.#socket?.close();
  }

  #open(): Netlink {
    const socket = this.#socket ?? openNetlink(NETLINK_NETFILTER);
    this.#socket = socket;
    return socket;
  }

  /** Makes all of the changes, or none. */
  commit(operation: string, changes: readonly Request[]): void {
    const last = changes.at(-1);
    if (last === undefined) return;
    last.askForAcknowledgement();
    const batch = [batchMarker(NFNL_MSG_BATCH_BEGIN), ...changes, batchMarker(NFNL_MSG_BATCH_END)];
    this.#open().execute(operation, batch, changes.length);
  }

  /** Like `commit`, but returns false instead of throwing `errno`. */
  commitUnless(errno: number, operation: string, changes: readonly Request[]): boolean {
    try {
      this.commit(operation, changes);
      return true;
    } catch (error) {
      if (error instanceof KernelError && error.errno === errno) return false;
      throw error;
    }
  }

  /** What does not exist lists as empty, even on a kernel without nftables. */
  #list(table: Table, request: Request, mustBeWhole: boolean): readonly Buffer[] {
    const operation = `read nftables table ${table.name}`;
    try {
      const dump = this.#open().dump(operation, request);
      if (mustBeWhole && !dump.isConsistent) throw new SystemError(operation, EAGAIN, "it keeps changing");
      return dump.bodies;
    } catch (error) {
      if (errnoOf(error) === ENOENT || lacksNftables(error)) return [];
      throw error;
    }
  }

  #get(table: Table, request: Request): Buffer | undefined {
    try {
      return this.#open().get(`read nftables table ${table.name}`, request, ENOENT);
    } catch (error) {
      if (lacksNftables(error)) return undefined;
      throw error;
    }
  }

  hasTable(table: Table): boolean {
    return this.#get(table, table.get()) !== undefined;
  }

  hasChain(table: Table, chain: string): boolean {
    return Buffer.byteLength(chain) < NFT_NAME_MAXLEN && this.#get(table, table.getChain(chain)) !== undefined;
  }

  hasRules(table: Table, chain: string): boolean {
    return this.#list(table, table.listRules(chain), false).length > 0;
  }

  rules(table: Table, chain: string): Rule[] {
    return this.#list(table, table.listRules(chain), true).map((body) => decodeRule(body));
  }

  setNames(table: Table): string[] {
    return this.#list(table, table.listSets(), true).map((body) => decodeSetName(body));
  }

  elements(table: Table, set: string): SetElement[] {
    return this.#list(table, table.listElements(set), true).flatMap((body) => decodeElements(body));
  }

  element(table: Table, set: string, key: Buffer): SetElement | undefined {
    const body = this.#get(table, table.getElement(set, key));
    return body === undefined ? undefined : decodeElements(body).pop();
  }
}
