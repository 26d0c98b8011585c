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
import { NLM_F_DUMP, Payload, Request } from "../codec.ts";
import { KernelError, type Netlink, NETLINK_NETFILTER, openNetlink } from "../socket.ts";
import {
  NFNL_BATCH_GENID,
  NFNL_MSG_BATCH_BEGIN,
  NFNL_MSG_BATCH_END,
  NFNL_SUBSYS_NFTABLES,
  NFT_MSG_DELRULE,
  NFT_MSG_DELSETELEM,
  NFT_MSG_DELTABLE,
  NFT_MSG_GETCHAIN,
  NFT_MSG_GETGEN,
  NFT_MSG_GETTABLE,
  NFT_NAME_MAXLEN,
  NFTA_GEN_ID,
} from "./abi.ts";
import {
  decodeChain,
  decodeElements,
  decodeSet,
  decodeSetName,
  decodeTable,
  NFGENMSG_SIZE,
  Rule,
  type StoredChain,
  type StoredElement,
  type StoredSet,
  type StoredTable,
} from "./decode.ts";
import type { Table } from "./table.ts";

/** Whether this is how a kernel without nftables answers: to the socket, to a batch, or to a query. */
export function lacksNftables(error: unknown): boolean {
  return [EPROTONOSUPPORT, EOPNOTSUPP, EAFNOSUPPORT, EINVAL].includes(errnoOf(error));
}

const GET_GENERATION = (NFNL_SUBSYS_NFTABLES << 8) | NFT_MSG_GETGEN;
export const PLAN_TIMEOUT_MS = 10000;

/** Longer than most RCU grace periods. */
const GRACE_PERIOD_MS = 50;

function isDeletion(change: Request): boolean {
  const type = change.type & 0xff;
  return type === NFT_MSG_DELSETELEM || type === NFT_MSG_DELRULE || type === NFT_MSG_DELTABLE;
}

function reading(table: Table): string {
  return `read nftables table ${table.name}`;
}

function listAll(type: number, family: number): Request {
  return new Request((NFNL_SUBSYS_NFTABLES << 8) | type, NLM_F_DUMP, Buffer.from([family, 0, 0, 0]));
}

function batchMarker(type: number): Request {
  return new Request(type, 0, Buffer.from([0, 0, 0, NFNL_SUBSYS_NFTABLES]));
}

/** The socket opens on first use. After a deletion, its last close waits for an RCU grace period. */
export class Nftables {
  #socket: Netlink | undefined;
  #closesSlowly = false;

  close(): void {
    this.#socket?.close();
  }

  /** The close also waits for what other processes have just deleted. This says that there is reason to expect that. */
  expectSlowClose(): void {
    this.#closesSlowly = true;
  }

  /**
   * Leaves a slow last close to a child, where one can be left behind. The child outlasts the grace period before it
   * exits, since a close that waits holds up every other change to nftables. The caller must hold no lock.
   */
  closePromptly(): void {
    if (this.#closesSlowly && orphansAreReaped()) {
      runDetached(() => {
        sleep(GRACE_PERIOD_MS);
      });
    }
    this.close();
  }

  /** Connection tracking is reached through the same socket. */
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

  #send(operation: string, begin: Request, changes: readonly Request[]): void {
    const last = changes.at(-1);
    if (last === undefined) return;
    last.askForAcknowledgement();
    if (changes.some((change) => isDeletion(change))) this.#closesSlowly = true;
    this.socket().execute(operation, [begin, ...changes, batchMarker(NFNL_MSG_BATCH_END)], changes.length);
  }

  /** Makes all of the changes, or none. */
  commit(operation: string, changes: readonly Request[]): void {
    this.#send(operation, batchMarker(NFNL_MSG_BATCH_BEGIN), changes);
  }

  /** The ruleset's generation, which each commit of any program moves on. It is empty on a kernel without nftables. */
  generation(): Buffer {
    const body = this.#get("read nftables' generation", new Request(GET_GENERATION, 0, Buffer.alloc(NFGENMSG_SIZE)));
    return body === undefined ? Buffer.alloc(0) : new Payload(body, NFGENMSG_SIZE).bytes(NFTA_GEN_ID);
  }

  /** Like `commit`, but the kernel answers ERESTART if the ruleset has changed since that generation. */
  commitAt(generation: Buffer, operation: string, changes: readonly Request[]): void {
    const begin = batchMarker(NFNL_MSG_BATCH_BEGIN);
    if (generation.length > 0) begin.bytes(NFNL_BATCH_GENID, generation);
    this.#send(operation, begin, changes);
  }

  /**
   * Looks and changes as one step. The kernel refuses the changes if the ruleset has changed since `plan` began to read
   * it, and `plan` is then asked again. Returns whether there was anything to change.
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
  #list(operation: string, request: Request, mustBeWhole: boolean): readonly Buffer[] {
    try {
      const dump = this.socket().dump(operation, request);
      if (mustBeWhole && !dump.isConsistent) throw new SystemError(operation, EAGAIN, "it keeps changing");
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
    return this.#list("list nftables' tables", listAll(NFT_MSG_GETTABLE, family), true).map((body) =>
      decodeTable(body),
    );
  }

  /** Of every table of the family. */
  chains(family: number): StoredChain[] {
    return this.#list("list nftables' chains", listAll(NFT_MSG_GETCHAIN, family), true).map((body) =>
      decodeChain(body),
    );
  }

  hasTable(table: Table): boolean {
    return this.#get(reading(table), table.get()) !== undefined;
  }

  hasChain(table: Table, chain: string): boolean {
    return Buffer.byteLength(chain) < NFT_NAME_MAXLEN && this.#get(reading(table), table.getChain(chain)) !== undefined;
  }

  hasRules(table: Table, chain: string): boolean {
    return this.#list(reading(table), table.listRules(chain), false).length > 0;
  }

  /** Whether the chain holds one rule, which has our mark. */
  hasOnlyMarkedRule(table: Table, chain: string): boolean {
    const bodies = this.#list(reading(table), table.listRules(chain), false);
    return bodies.length === 1 && bodies.every((body) => new Rule(body).isMarked());
  }

  rules(table: Table, chain: string): Rule[] {
    return this.#list(reading(table), table.listRules(chain), true).map((body) => new Rule(body));
  }

  /**
   * Visits the rules of a chain that may be too long to hold in memory. It does not start again when the ruleset changes,
   * so it may miss a rule if someone changes this very chain meanwhile.
   */
  scanRules(table: Table, chain: string, visit: (rule: Rule) => void): void {
    try {
      this.socket().scan(reading(table), table.listRules(chain), (body) => {
        visit(new Rule(body));
      });
    } catch (error) {
      if (errnoOf(error) !== ENOENT && !lacksNftables(error)) throw error;
    }
  }

  setNames(table: Table): string[] {
    return this.#list(reading(table), table.listSets(), true).map((body) => decodeSetName(body));
  }

  set(table: Table, name: string): StoredSet | undefined {
    const body = this.#get(reading(table), table.getSet(name));
    return body === undefined ? undefined : decodeSet(body);
  }

  elements(table: Table, set: string): StoredElement[] {
    return this.#list(reading(table), table.listElements(set), true).flatMap((body) => decodeElements(body));
  }

  element(table: Table, set: string, key: Buffer): StoredElement | undefined {
    const body = this.#get(reading(table), table.getElement(set, key));
    return body === undefined ? undefined : decodeElements(body).pop();
  }
}
