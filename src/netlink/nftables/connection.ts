// A connection to nftables.
import {
  EAFNOSUPPORT,
  EAGAIN,
  EINVAL,
  ENOENT,
  EOPNOTSUPP,
  EPROTONOSUPPORT,
  ERESTART,
  errnoOf,
  SystemError,
} from "../../sys/errno.ts";
import { sleep } from "../../sys/poll.ts";
import { orphansAreReaped, runDetached } from "../../sys/process.ts";
import { netfilterRequest, NLM_F_DUMP, Payload, Request } from "../codec.ts";
import { KernelError, type Netlink, NETLINK_NETFILTER, openNetlink } from "../socket.ts";
import {
  NFNL_BATCH_GENID,
  NFNL_MSG_BATCH_BEGIN,
  NFNL_MSG_BATCH_END,
  NFNL_SUBSYS_NFTABLES,
  NFPROTO_UNSPEC,
  NFTA_GEN_ID,
  NFT_MSG_DELRULE,
  NFT_MSG_DELSETELEM,
  NFT_MSG_DELTABLE,
  NFT_MSG_GETCHAIN,
  NFT_MSG_GETGEN,
  NFT_MSG_GETTABLE,
  NFT_NAME_MAXLEN,
} from "./abi.ts";
import {
  decodeChain,
  decodeElements,
  decodeSet,
  decodeSetName,
  decodeTable,
  NFGENMSG_SIZE,
  NO_BYTES,
  Rule,
  type StoredChain,
  type StoredElement,
  type StoredSet,
  type StoredTable,
} from "./decode.ts";
import type { Table } from "./table.ts";

/** Whether the error is one that a kernel without nftables gives: to the socket, to a batch, or to a query. */
export function lacksNftables(error: unknown): boolean {
  return [EPROTONOSUPPORT, EOPNOTSUPP, EAFNOSUPPORT, EINVAL].includes(errnoOf(error));
}

export const PLAN_TIMEOUT_MS = 10000;

/** How long a child keeps the socket open. Most RCU grace periods are shorter. */
const GRACE_PERIOD_MS = 50;

function isDeletion(change: Request): boolean {
  const type = change.type & 0xff;
  return type === NFT_MSG_DELSETELEM || type === NFT_MSG_DELRULE || type === NFT_MSG_DELTABLE;
}

function readOperation(table: Table): string {
  return `read nftables table ${table.name}`;
}

function familyRequest(type: number, flags: number, family: number): Request {
  return netfilterRequest(NFNL_SUBSYS_NFTABLES, type, flags, family);
}

function batchMarker(type: number): Request {
  return new Request(type, 0, Buffer.from([0, 0, 0, NFNL_SUBSYS_NFTABLES]));
}

/** A netfilter socket that opens on first use. After a deletion, its last close waits for an RCU grace period. */
export class Nftables {
  #socket: Netlink | undefined;
  #closesSlowly = false;

  close(): void {
    this.#socket?.close();
  }

  /** Notes that other processes have probably just deleted something. Our close waits for their deletions too. */
  expectSlowClose(): void {
    this.#closesSlowly = true;
  }

  /**
   * Closes the socket, and leaves a slow last close to a detached child if orphans are reaped. The child sleeps through
   * the grace period first, since a close that waits blocks all changes to nftables. The caller must hold no lock.
   */
  closePromptly(): void {
    if (this.#closesSlowly && orphansAreReaped()) {
      runDetached(() => {
        sleep(GRACE_PERIOD_MS);
      });
    }
    this.close();
  }

  /** Returns the socket, which also serves connection tracking. */
  socket(): Netlink {
    const socket = this.#socket ?? openNetlink(NETLINK_NETFILTER);
    this.#socket = socket;
    return socket;
  }

  /** Opens the socket now, so that a child inherits it. It does nothing on a kernel without nftables. */
  openEarly(): void {
    try {
      this.socket();
    } catch (error) {
      if (!lacksNftables(error)) throw error;
    }
  }

  /** Makes all of the changes, or none. */
  commit(operation: string, changes: readonly Request[]): void {
    this.commitAt(NO_BYTES, operation, changes);
  }

  /** Returns the ruleset's generation, which every commit of any program raises. It is empty without nftables. */
  generation(): Buffer {
    const body = this.#get("read nftables' generation", familyRequest(NFT_MSG_GETGEN, 0, NFPROTO_UNSPEC));
    return body === undefined ? NO_BYTES : new Payload(body, NFGENMSG_SIZE).bytes(NFTA_GEN_ID);
  }

  /** Commits, but the kernel answers ERESTART if the ruleset has changed since `generation`, unless that is empty. */
  commitAt(generation: Buffer, operation: string, changes: readonly Request[]): void {
    const last = changes.at(-1);
    if (last === undefined) return;
    last.askForAcknowledgement();
    if (changes.some((change) => isDeletion(change))) this.#closesSlowly = true;
    const begin = batchMarker(NFNL_MSG_BATCH_BEGIN);
    if (generation.length > 0) begin.bytes(NFNL_BATCH_GENID, generation);
    this.socket().execute(operation, [begin, ...changes, batchMarker(NFNL_MSG_BATCH_END)], changes.length);
  }

  /**
   * Commits the changes that `plan` returns, and plans again if the ruleset has changed since `plan` began to read it.
   * Returns whether there was anything to change.
   */
  commitPlanned(operation: string, plan: () => Request[]): boolean {
    const deadline = performance.now() + PLAN_TIMEOUT_MS;
    for (;;) {
      const generation = this.generation();
      const changes = plan();
      try {
        this.commitAt(generation, operation, changes);
        return changes.length > 0;
      } catch (error) {
        if (errnoOf(error) !== ERESTART || performance.now() > deadline) throw error;
      }
    }
  }

  /** Commits, but returns false instead of throwing `errno`. */
  commitUnless(errno: number, operation: string, changes: readonly Request[]): boolean {
    try {
      this.commit(operation, changes);
      return true;
    } catch (error) {
      if (error instanceof KernelError && error.errno === errno) return false;
      throw error;
    }
  }

  /** Returns the entries of a dump. There are none if the object is missing, or the kernel has no nftables. */
  #list(operation: string, request: Request, mustBeConsistent: boolean): readonly Buffer[] {
    try {
      const dump = this.socket().dump(operation, request);
      if (mustBeConsistent && !dump.isConsistent) throw new SystemError(operation, EAGAIN, "it keeps changing");
      return dump.bodies;
    } catch (error) {
      if (errnoOf(error) === ENOENT || lacksNftables(error)) return [];
      throw error;
    }
  }

  #get(operation: string, request: Request): Buffer | undefined {
    try {
      return this.socket().get(operation, request, ENOENT);
    } catch (error) {
      if (lacksNftables(error)) return undefined;
      throw error;
    }
  }

  /** Lists the tables of a family, which is an NFPROTO_ number, or those of all families for NFPROTO_UNSPEC. */
  tables(family: number): StoredTable[] {
    const request = familyRequest(NFT_MSG_GETTABLE, NLM_F_DUMP, family);
    return this.#list("list nftables' tables", request, true).map((body) => decodeTable(body));
  }

  /** Lists the chains of all tables of a family. */
  chains(family: number): StoredChain[] {
    const request = familyRequest(NFT_MSG_GETCHAIN, NLM_F_DUMP, family);
    return this.#list("list nftables' chains", request, true).map((body) => decodeChain(body));
  }

  hasTable(table: Table): boolean {
    return this.#get(readOperation(table), table.get()) !== undefined;
  }

  hasChain(table: Table, chain: string): boolean {
    return (
      Buffer.byteLength(chain) < NFT_NAME_MAXLEN && this.#get(readOperation(table), table.getChain(chain)) !== undefined
    );
  }

  hasRules(table: Table, chain: string): boolean {
    return this.#list(readOperation(table), table.listRules(chain), false).length > 0;
  }

  hasOnlySealedRule(table: Table, chain: string): boolean {
    const bodies = this.#list(readOperation(table), table.listRules(chain), false);
    return bodies.length === 1 && bodies.every((body) => new Rule(body).isSealed());
  }

  rules(table: Table, chain: string): Rule[] {
    return this.#list(readOperation(table), table.listRules(chain), true).map((body) => new Rule(body));
  }

  setNames(table: Table): string[] {
    return this.#list(readOperation(table), table.listSets(), true).map((body) => decodeSetName(body));
  }

  set(table: Table, name: string): StoredSet | undefined {
    const body = this.#get(readOperation(table), table.getSet(name));
    return body === undefined ? undefined : decodeSet(body);
  }

  elements(table: Table, set: string): StoredElement[] {
    return this.#list(readOperation(table), table.listElements(set), true).flatMap((body) => decodeElements(body));
  }

  element(table: Table, set: string, key: Buffer): StoredElement | undefined {
    const body = this.#get(readOperation(table), table.getElement(set, key));
    return body === undefined ? undefined : decodeElements(body).pop();
  }
}
