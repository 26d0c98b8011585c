// Reading the host ports that the kernel has, whichever portmap made them. Rules name a container, and never an interface.
import type { Attachment } from "../../cni/attachment.ts";
import { type Address, FAMILIES, type Family } from "../../ip/address.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { MAX_NFT_COMMENT_BYTES } from "../../netlink/nftables/table.ts";
import { TABLE_NAME } from "../own-table.ts";
import { DNAT_CHAIN_PREFIX, dnatChainOf } from "../upstream-names.ts";
import type { HostTables } from "../writer/host-tables.ts";
import { NetlinkTable } from "../writer/netlink-table.ts";
import type { RuleTable, StoredRule } from "../writer/rule-table.ts";
import type { IptablesRule } from "../writer/rule.ts";
import { DISPATCH_CHAIN, forwardOf, MARK_CHAIN } from "./layout.ts";
import type { Forward } from "./mapping.ts";

/** The table and chains of upstream's nftables backend. Each rule has its container's id as its comment. */
export const UPSTREAM_TABLE = "cni_hostport";
export const UPSTREAM_CHAINS: readonly string[] = ["hostip_hostports", "hostports", "masquerading"];

/** One container's host ports in one table. */
export class PublishedPorts {
  readonly table: RuleTable;
  /** The container's chain, or "" in the table of upstream's nftables backend. */
  readonly chain: string;
  /** The names are "" if the rules do not say: a comment is short, and nft drops it when it saves iptables' tables. */
  network = "";
  containerId = "";
  readonly #forwards: Forward[] = [];
  #isRead: boolean;

  constructor(table: RuleTable, chain: string) {
    this.table = table;
    this.chain = chain;
    this.#isRead = chain === "";
  }

  addForwardOf(rule: IptablesRule): void {
    const forward = forwardOf(rule);
    if (forward !== undefined) this.#forwards.push(forward);
  }

  /** Returns the forwards, and reads the container's chain on first use. */
  forwards(): Forward[] {
    if (this.#isRead) return this.#forwards;
    this.table.scan(this.chain, (stored) => {
      if (!stored.jumpsTo(MARK_CHAIN)) this.addForwardOf(stored.decode());
    });
    this.#isRead = true;
    return this.#forwards;
  }

  /** Returns the pod addresses that the ports lead to, each once. */
  targets(): Address[] {
    const targets: Address[] = [];
    for (const { target } of this.forwards()) {
      if (!targets.some((known) => known.equals(target))) targets.push(target);
    }
    return targets;
  }

  isOf(owner: Attachment): boolean {
    if (this.chain === "") return this.containerId === owner.containerId;
    return this.chain === dnatChainOf(owner.network, owner.containerId);
  }
}

/** Lists the tables that may hold a family's host ports. iptables-legacy is optional, as reading it runs a program. */
export function portTables(host: HostTables, family: Family, includesLegacy: boolean): RuleTable[] {
  const tables: RuleTable[] = [];
  for (const { name } of host.nft.tables(nftFamily(family))) {
    if (name === "nat") tables.push(host.open("iptables-nft", family, "nat"));
    else if (name === TABLE_NAME) tables.push(host.open("nftables", family, "nat"));
    else if (name === UPSTREAM_TABLE) tables.push(new NetlinkTable(host.nft, "nftables", family, name, ""));
  }
  if (includesLegacy && host.canReadLegacy(family, "nat")) tables.push(host.open("iptables-legacy", family, "nat"));
  return tables;
}

function listInUpstreamTable(table: RuleTable): PublishedPorts[] {
  const containers = new Map<string, PublishedPorts>();
  for (const chain of UPSTREAM_CHAINS) {
    for (const stored of table.rules(chain)) {
      const rule = stored.decode();
      if (rule.comment === "") continue;
      const ports = containers.get(rule.comment) ?? new PublishedPorts(table, "");
      ports.containerId = rule.comment;
      ports.addForwardOf(rule);
      containers.set(rule.comment, ports);
    }
  }
  return [...containers.values()];
}

/**
 * Reads the owner from a jump's comment, `dnat name: "<network>" id: "<container>"`. A long comment may have been cut,
 * so its id counts only if it agrees with the chain's name.
 */
function portsBehind(table: RuleTable, jump: IptablesRule): PublishedPorts {
  const ports = new PublishedPorts(table, jump.target);
  const words = jump.comment.split('"').join("").split(" ");
  if (words.length > 3) ports.network = words[2] ?? "";
  const containerId = words[4] ?? "";
  const isWhole =
    jump.comment.length < MAX_NFT_COMMENT_BYTES || ports.isOf({ network: ports.network, containerId, ifName: "" });
  if (isWhole) ports.containerId = containerId;
  return ports;
}

/**
 * Lists the ports behind the jumps that `isWanted` selects, oldest first. Upstream's nftables table is listed whole.
 */
export function listPublished(table: RuleTable, isWanted: (jump: StoredRule) => boolean): PublishedPorts[] {
  if (table.name === UPSTREAM_TABLE) return listInUpstreamTable(table);
  const containers = new Map<string, PublishedPorts>();
  for (const stored of table.rules(DISPATCH_CHAIN)) {
    if (!isWanted(stored)) continue;
    const jump = stored.decode();
    if (jump.target.startsWith(DNAT_CHAIN_PREFIX) && !containers.has(jump.target))
      containers.set(jump.target, portsBehind(table, jump));
  }
  return [...containers.values()];
}

export function listAllPublished(host: HostTables, includesLegacy: boolean): PublishedPorts[] {
  const tables = FAMILIES.flatMap((family) => portTables(host, family, includesLegacy));
  return tables.flatMap((table) => listPublished(table, (_jump) => true));
}

/** Finds a container's ports even if no jump leads to them. In iptables-nft, that costs the same however many there are. */
export function findPublished(table: RuleTable, owner: Attachment): PublishedPorts | undefined {
  if (table.name === UPSTREAM_TABLE) return listInUpstreamTable(table).find((ports) => ports.isOf(owner));
  const ports = new PublishedPorts(table, dnatChainOf(owner.network, owner.containerId));
  ports.network = owner.network;
  ports.containerId = owner.containerId;
  return table.hasChain(ports.chain) ? ports : undefined;
}

export function describeHolder(ports: PublishedPorts): string {
  return ports.containerId === "" ? `the container behind ${ports.chain}` : `container ${ports.containerId}`;
}
