// Publishing a pod's host ports. A port belongs to its live holder: a newcomer waits behind it, and a dead holder forfeits.
import type { Attachment } from "../../cni/attachment.ts";
import { CniError, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { type AddressTest, writePorts } from "../../rules/host-ports/edit.ts";
import { endFlowsAround } from "../../rules/host-ports/flows.ts";
import {
  guardLink,
  hasFilters,
  isOpenToLocalhost,
  linkToPod,
  openToLocalhost,
} from "../../rules/host-ports/localnet.ts";
import { Claims, describeForward, type Forward, forwardsTo } from "../../rules/host-ports/mapping.ts";
import type { PortOptions, Publication } from "../../rules/host-ports/publication.ts";
import {
  describeHolder,
  findPublished,
  listPublished,
  portTables,
  type PublishedPorts,
} from "../../rules/host-ports/published.ts";
import { listHostPortRecords } from "../../rules/host-ports/records.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { UnsupportedRules } from "../../rules/writer/netlink-table.ts";
import type { Backend, RuleTable, StoredRule } from "../../rules/writer/rule-table.ts";
import { type PortHost, PortJudge } from "./port-host.ts";
import { removePorts } from "./withdraw.ts";

/** What the caller knows beyond the publication. */
export interface PublishContext {
  /** Whether another interface of the container has this address, so that its ports must stay. */
  readonly isSibling: AddressTest;
  /** False if a plugin that comes later in the chain would fail on a veth that has a qdisc. */
  readonly mayAddQdisc: boolean;
  /** True if the pod has had these ports before, and its rules are only written again. */
  readonly isRestoring: boolean;
}

/** Other containers that have asked for some of these ports. */
function findRivals(tables: readonly RuleTable[], owner: Attachment, forwards: readonly Forward[]): PublishedPorts[] {
  const claims = new Claims(forwards);
  const wanted = new Set<number>();
  for (const { hostPort, count } of forwards) {
    for (let i = 0; i < count; i++) wanted.add(hostPort + i);
  }
  const mayBeRival = (stored: StoredRule): boolean => {
    const ranges = stored.quickPorts();
    for (const { first, last } of ranges) {
      if (first !== last || wanted.has(first)) return true;
    }
    return ranges.length === 0;
  };
  return tables
    .flatMap((table) => listPublished(table, mayBeRival))
    .filter((ports) => !ports.isOf(owner) && ports.forwards().some((forward) => claims.overlap(forward)));
}

/** Removes the ports of the rivals that are proven dead, and returns the others. */
function evictDead(host: PortHost, rivals: readonly PublishedPorts[]): PublishedPorts[] {
  if (rivals.length === 0) return [];
  const judge = new PortJudge(host, listHostPortRecords());
  removePorts(host, rivals, (ports, target) => !judge.isDead(ports, target));
  return rivals.filter((ports) => ports.targets().some((target) => !judge.isDead(ports, target)));
}

/**
 * Rules keep their order only within a table, and our own table runs after all others. So a newcomer goes where its live
 * rival is, unless its options tie it to a backend.
 */
function chooseBackend(tables: HostTables, options: PortOptions, rivals: readonly PublishedPorts[]): Backend {
  const usual = tables.backendFor(options.backend);
  const isTied = options.markChain !== "" || options.conditionsV4.length + options.conditionsV6.length > 0;
  if (usual === "nftables" || isTied) return usual;
  return rivals.find((ports) => ports.table.backend !== usual)?.table.backend ?? usual;
}

function requireMarkChain(table: RuleTable, { masquerade, markChain }: PortOptions): void {
  if (masquerade === "none" || markChain === "" || table.hasChain(markChain)) return;
  const problem = `chain ${quoted(markChain)} does not exist in IPv${table.family}'s ${table.describe()}`;
  throw new CniError(
    TRY_AGAIN_LATER,
    problem,
    "externalSetMarkChain: start the program that makes it, or remove the option",
  );
}

/** Returns the table. A kernel that has nftables may lack the modules of iptables, and our own table then has to do. */
function writeInto(
  tables: HostTables,
  backend: Backend,
  publication: Publication,
  address: Prefix,
  isSibling: AddressTest,
): RuleTable {
  const table = tables.open(backend, address.address.family, "nat");
  requireMarkChain(table, publication.options);
  try {
    writePorts(table, publication, address, isSibling);
    return table;
  } catch (error) {
    const mayFallBack = backend === "iptables-nft" && publication.options.backend === "automatic";
    if (!(error instanceof UnsupportedRules && mayFallBack)) throw error;
  }
  return writeInto(tables, "nftables", publication, address, isSibling);
}

/** Lets 127.0.0.1 reach the pod's ports. It leaves a link alone that does not lead straight to the pod. */
export function openLocalhost(host: PortHost, backend: Backend, publication: Publication, mayAddQdisc: boolean): void {
  const address = publication.addresses.find((prefix) => prefix.address.family === 4);
  if (address === undefined || publication.options.masquerade === "none") return;
  const link = linkToPod(host.routes, address.address, publication.vethIndex);
  // A plugin that has opened its pod's veth itself, as Calico does, knows why.
  if (link === undefined || (isOpenToLocalhost(link) && (link.kind !== "bridge" || hasFilters(host.routes, link))))
    return;
  guardLink(host.routes, host.tables.open(backend, 4, "mangle"), link, mayAddQdisc || link.kind === "bridge");
  openToLocalhost(link);
}

/** Returns the ports that live rivals hold. */
function publishAddress(host: PortHost, publication: Publication, address: Prefix, context: PublishContext): string[] {
  const { owner, options } = publication;
  const forwards = forwardsTo(publication.mappings, address.address);
  const tables = portTables(host.tables, address.address.family, true);
  const rivals = evictDead(host, findRivals(tables, owner, forwards));
  const table = writeInto(
    host.tables,
    chooseBackend(host.tables, options, rivals),
    publication,
    address,
    context.isSibling,
  );

  const earlier: PublishedPorts[] = [];
  for (const other of tables) {
    const ports =
      other.backend === table.backend && other.name === table.name ? undefined : findPublished(other, owner);
    if (ports !== undefined) earlier.push(ports);
  }
  removePorts(host, earlier, (_ports, target) => !target.equals(address.address) && context.isSibling(target));

  if (address.address.family === 4) openLocalhost(host, table.backend, publication, context.mayAddQdisc);
  endFlowsAround(
    host.tables.nft,
    host.routes,
    forwards,
    rivals.flatMap((ports) => ports.forwards()),
    context.isRestoring,
  );
  if (rivals.length === 0) return [];
  const claims = new Claims(forwards);
  return rivals.flatMap((ports) =>
    ports
      .forwards()
      .filter((forward) => claims.overlap(forward))
      .map((forward) => `${describeForward(forward)} of ${describeHolder(ports)}`),
  );
}

/** Gives the owner's addresses these ports and no others. Returns descriptions of the ports that it has to wait for. */
export function publishPorts(host: PortHost, publication: Publication, context: PublishContext): string[] {
  return publication.addresses.flatMap((address) => publishAddress(host, publication, address, context));
}
