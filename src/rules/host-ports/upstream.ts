// The host ports that upstream's portmap made. We never write its rules, but list them and delete them.
//
// With iptables, a container has a chain of DNAT and marking rules, and commented jumps to it in CNI-HOSTPORT-DNAT.
// With nftables, its rules lie in shared chains, with its id as their comment. Neither names an interface.
import type { Attachment } from "../../cni/attachment.ts";
import { FAMILIES, type Family } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { onlyOwners, type OwnerFilter } from "../owner-filter.ts";
import { DNAT_CHAIN_PREFIX, dnatChainOf } from "../upstream-names.ts";
import { Claims, claimsOf, describeForward, type Forward, portId } from "./mapping.ts";
import { endFlowsThrough } from "./udp-flows.ts";
import type { UpstreamRule } from "./upstream-rule.ts";
import { type Deletion, type UpstreamBackend, type UpstreamTable, upstreamTables } from "./upstream-tables.ts";

const JUMP_CHAIN = "CNI-HOSTPORT-DNAT";
const NFTABLES_CHAINS: readonly string[] = ["hostip_hostports", "hostports", "masquerading"];

export interface UpstreamHostPort {
  readonly forward: Forward;
  readonly backend: UpstreamBackend;
  /** The nftables backend does not say. */
  readonly network: string | undefined;
  /** Undefined if the names were too long for iptables' comment. */
  readonly containerId: string | undefined;
}

/** One container's rules in one table. */
interface Container {
  readonly network: string | undefined;
  readonly containerId: string | undefined;
  /** With iptables. It is read only if the container is of interest. */
  readonly chain: string | undefined;
  /** Those in shared chains. */
  readonly rules: UpstreamRule[];
}

/** A jump's comment is `dnat name: "<network>" id: "<container>"`, cut to 255 bytes. */
function containerBehind(jump: UpstreamRule, chain: string): Container {
  const parts = jump.comment.split('"');
  const network = parts.length > 2 ? parts[1] : undefined;
  return { network, containerId: parts.length > 4 ? parts[3] : undefined, chain, rules: [] };
}

function containersIn(table: UpstreamTable): Container[] {
  const isIptables = table.backend !== "nftables";
  const containers = new Map<string, Container>();
  for (const rule of isIptables ? table.rules(JUMP_CHAIN) : NFTABLES_CHAINS.flatMap((chain) => table.rules(chain))) {
    const key = isIptables ? (rule.jumpsTo ?? "") : rule.comment;
    if (isIptables ? !key.startsWith(DNAT_CHAIN_PREFIX) : key === "") continue;
    const container: Container =
      containers.get(key) ??
      (isIptables ? containerBehind(rule, key) : { network: undefined, containerId: key, chain: undefined, rules: [] });
    container.rules.push(rule);
    containers.set(key, container);
  }
  return [...containers.values()];
}

function allRulesOf(table: UpstreamTable, container: Container): UpstreamRule[] {
  const chain = container.chain;
  return chain === undefined ? container.rules : [...table.rules(chain), ...container.rules];
}

function hostPortOf(table: UpstreamTable, container: Container, rule: UpstreamRule): UpstreamHostPort | undefined {
  const forward = rule.forward();
  if (forward === undefined) return undefined;
  return { forward, backend: table.backend, network: container.network, containerId: container.containerId };
}

function hostPortsIn(
  nft: Nftables,
  checksLegacy: boolean,
  isWanted: (container: Container) => boolean,
): UpstreamHostPort[] {
  const ports: UpstreamHostPort[] = [];
  for (const table of FAMILIES.flatMap((family) => upstreamTables(nft, family, checksLegacy))) {
    for (const container of containersIn(table).filter((candidate) => isWanted(candidate))) {
      for (const rule of allRulesOf(table, container)) {
        const port = hostPortOf(table, container, rule);
        if (port !== undefined) ports.push(port);
      }
    }
  }
  return ports;
}

/** Whether a container is one of the filter's owners, or, if it spares them, one of the rest of its network. */
function selectorOf(filter: OwnerFilter): (container: Container) => boolean {
  const ids = new Set<string>(filter.owners.map((owner) => owner.containerId));
  return ({ network, containerId, chain }) => {
    if (network === undefined ? filter.isAllBut : network !== filter.network) return false;
    if (containerId !== undefined) return ids.has(containerId) !== filter.isAllBut;
    return [...ids].some((id) => dnatChainOf(filter.network, id) === chain) !== filter.isAllBut;
  };
}

export function listUpstreamHostPorts(nft: Nftables, checksLegacy: boolean): UpstreamHostPort[] {
  return hostPortsIn(nft, checksLegacy, (_container) => true);
}

/** Those of every interface of the owner's container. */
export function upstreamHostPortsOf(nft: Nftables, owner: Attachment, checksLegacy: boolean): UpstreamHostPort[] {
  return hostPortsIn(nft, checksLegacy, selectorOf(onlyOwners(owner.network, [owner])));
}

function namesPort(rule: UpstreamRule, family: Family, claims: Claims): boolean {
  return rule.ports.some((port) => claims.hasPort(portId(family, rule.protocol, port)));
}

/**
 * The doomed DNAT rules of a container, and the other rules that served only those: jumps and marking rules name a
 * port, and masquerading rules the pod's address. The doomed ports are added to `removed`.
 */
function planRemoval(
  table: UpstreamTable,
  container: Container,
  isDoomed: (port: UpstreamHostPort) => boolean,
  removed: UpstreamHostPort[],
): Deletion {
  const doomed: UpstreamRule[] = [];
  const others: UpstreamRule[] = [];
  const keptPorts = new Claims();
  const keptTargets = new Set<string>();
  for (const rule of allRulesOf(table, container)) {
    const port = hostPortOf(table, container, rule);
    if (port === undefined) others.push(rule);
    else if (isDoomed(port)) {
      doomed.push(rule);
      removed.push(port);
    } else {
      keptPorts.add(port.forward);
      keptTargets.add(port.forward.target.text);
    }
  }
  if (keptTargets.size === 0) return { rules: container.rules, chain: container.chain };
  const isNeeded = (rule: UpstreamRule): boolean =>
    rule.ports.length > 0 ? namesPort(rule, table.family, keptPorts) : keptTargets.has(rule.destination?.text ?? "");
  return { rules: [...doomed, ...others.filter((rule) => !isNeeded(rule))], chain: undefined };
}

function removeFrom(
  nft: Nftables,
  table: UpstreamTable,
  isCandidate: (container: Container) => boolean,
  isDoomed: (port: UpstreamHostPort) => boolean,
): UpstreamHostPort[] {
  const planned: UpstreamHostPort[] = [];
  table.remove(() =>
    containersIn(table)
      .filter((container) => isCandidate(container))
      .map((container) => planRemoval(table, container, isDoomed, planned)),
  );
  // A plan may have been made more than once.
  const removed = new Map<string, UpstreamHostPort>();
  for (const port of planned) removed.set(describeForward(port.forward), port);
  endFlowsThrough(
    nft,
    [...removed.values()].map((port) => port.forward),
  );
  return [...removed.values()];
}

/**
 * Removes the host ports of the filter's containers, and ends their UDP flows. The rules do not say which interface a
 * port belongs to, so `isSpared` has to tell the ports of an interface that stays.
 */
export function removeUpstreamHostPorts(
  nft: Nftables,
  filter: OwnerFilter,
  checksLegacy: boolean,
  isSpared: (port: UpstreamHostPort) => boolean,
): void {
  const isSelected = selectorOf(filter);
  for (const table of FAMILIES.flatMap((family) => upstreamTables(nft, family, checksLegacy))) {
    removeFrom(nft, table, isSelected, (port) => !isSpared(port));
  }
}

/** Upstream's rules run before ours. Removes those that would take any packet of `forwards`, and returns them. */
export function displaceUpstreamHostPorts(nft: Nftables, forwards: readonly Forward[]): UpstreamHostPort[] {
  const families = FAMILIES.filter((family) => forwards.some((forward) => forward.target.family === family));
  const tables = families.flatMap((family) => upstreamTables(nft, family, true));
  if (tables.length === 0) return [];
  const claims = claimsOf(forwards);
  return tables.flatMap((table) =>
    removeFrom(
      nft,
      table,
      (container) => container.rules.some((rule) => namesPort(rule, table.family, claims)),
      (port) => claims.overlap(port.forward),
    ),
  );
}
