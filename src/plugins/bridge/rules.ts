// A pod's netfilter rules: which to install, and the removal of every kind, whoever wrote it.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { PeerReader } from "../../attachments/peer-addresses.ts";
import { formatAlias, IPTABLES_MASQUERADE, NFT_MASQUERADE, SPOOF_CHECK } from "../../attachments/veth-alias.ts";
import { tagOfVeth } from "../../attachments/veth-identity.ts";
import { lazyInventory, type VethInventory } from "../../attachments/veth-inventory.ts";
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import type { Field } from "../../cni/config-field.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { runAll } from "../../cni/steps.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { lacksNftables } from "../../netlink/nftables/connection.ts";
import { describePort } from "../../netlink/route/link-requests.ts";
import { linkByName, type NamedLink } from "../../netlink/route/link.ts";
import { enableIptablesMasquerade, sweepIptablesMasquerade } from "../../rules/masquerade/iptables.ts";
import { enableMasquerade, type MasqueradedPod, sweepMasquerade } from "../../rules/masquerade/nftables.ts";
import { sweepUpstreamMasquerade } from "../../rules/masquerade/upstream-nftables.ts";
import type { OwnerFilter } from "../../rules/owner-filter.ts";
import { enableSpoofCheck, removeSpoofChecks } from "../../rules/spoof-check.ts";
import { ENOENT, errnoOf, messageOf } from "../../sys/errno.ts";
import type { BridgeConfig, MasqueradeBackend } from "./config.ts";

/** The pod as far as its alias and rules care. */
export interface AttachedPod {
  readonly owner: Attachment;
  readonly veth: NamedLink;
  readonly addresses: readonly Prefix[];
}

/** Also sets the port's flags, in the same request. */
export function setAlias(host: HostNetwork, config: BridgeConfig, pod: AttachedPod, backend: MasqueradeBackend): void {
  const rules: string[] = [];
  if (backend !== "none") rules.push(backend === "iptables" ? IPTABLES_MASQUERADE : NFT_MASQUERADE);
  if (config.macSpoofCheck) rules.push(SPOOF_CHECK);
  const alias = formatAlias(pod.owner, pod.addresses, rules);
  host.socket.change(
    `set up port ${pod.veth.name}`,
    describePort(pod.veth.index, alias, config.hairpinMode, config.portIsolation),
  );
}

/** Of every network on the node. */
function masqueradedPods(inventory: VethInventory): MasqueradedPod[] {
  const pods: MasqueradedPod[] = [];
  for (const { link, alias, addresses } of inventory.ports) {
    if (alias === undefined || !alias.rules.includes(NFT_MASQUERADE)) continue;
    const owner = alias.owner;
    const tag = owner === undefined ? tagOfVeth(link) : attachmentTag(owner);
    pods.push({ tag, owner, addresses: alias.listsAddresses ? alias.addresses : addresses });
  }
  return pods;
}

/** Returns the failure of a kernel that lacks nftables, or (ENOENT) the part of it that is needed. Others are thrown. */
function tryNftables(step: () => void): string {
  try {
    step();
    return "";
  } catch (error) {
    if (lacksNftables(error) || errnoOf(error) === ENOENT) return messageOf(error);
    throw error;
  }
}

function withoutNftables(option: Field, failure: string, remedy: string): CniError {
  return new CniError(IO_FAILURE, failure, `${option.path} needs nftables, which this kernel seems to lack: ${remedy}`);
}

/** The veth must have its alias, which is what tells DEL that there are rules. */
export function installRules(host: HostNetwork, config: BridgeConfig, pod: AttachedPod, podMac: string): void {
  if (config.macSpoofCheck) {
    const failure = tryNftables(() => {
      enableSpoofCheck(host.nft, pod.owner, pod.veth.name, podMac);
    });
    if (failure !== "")
      throw withoutNftables(config.options.get("macspoofchk"), failure, "load nf_tables, or turn it off");
  }
  if (config.masquerade === "none") return;
  if (config.masquerade !== "iptables") {
    const failure = tryNftables(() => {
      enableMasquerade(host.nft, pod.owner, pod.addresses, () => masqueradedPods(host.inventory()));
    });
    if (failure === "") return;
    if (config.masquerade === "nftables")
      throw withoutNftables(config.options.get("ipMasqBackend"), failure, 'use "iptables"');
    setAlias(host, config, pod, "iptables");
  }
  for (const address of pod.addresses) enableIptablesMasquerade(pod.owner, address);
}

function isLiveVeth(host: HostNetwork, name: string): boolean {
  const link = name === "" ? undefined : linkByName(host.socket, name);
  return link !== undefined && link.index !== host.newVethIndex && !new PeerReader(host.socket).read(link).isDying;
}

/** Upstream's veths have no alias, but the lease names a sole holder. One that nothing names has no container id. */
function ownersOfHolders(host: HostNetwork, inventory: VethInventory, address: Address): Attachment[] {
  const unknown: Attachment = { network: host.conf.name, containerId: "", ifName: "" };
  if (!inventory.isComplete) return [unknown];
  const holders = inventory.holdersOf(address);
  const lease = holders.length === 1 ? host.files?.read(address) : undefined;
  return holders.map((port) => port.alias?.owner ?? lease?.owner ?? unknown);
}

/**
 * Removes the rules of owners whose links are gone. `theirs` holds addresses known to have been theirs. Looking into
 * iptables-legacy takes a process, so the caller says whether there is reason to.
 */
export function removeRules(
  host: HostNetwork,
  filter: OwnerFilter,
  theirs: readonly Address[],
  checksLegacy: boolean,
): void {
  const inventory = lazyInventory(host.socket, host.newVethIndex);
  const usersOf = (address: Address): Attachment[] =>
    theirs.some((known) => known.equals(address)) ? [] : ownersOfHolders(host, inventory(), address);
  runAll([
    () => {
      sweepMasquerade(host.nft, filter);
    },
    () => {
      sweepUpstreamMasquerade(host.nft, filter);
    },
    () => {
      sweepIptablesMasquerade(host.nft, filter, checksLegacy, usersOf);
    },
    () => {
      if (!filter.isAllBut) removeSpoofChecks(host.nft, filter.owners, (name) => isLiveVeth(host, name));
    },
  ]);
}
