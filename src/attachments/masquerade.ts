// Which pods are masqueraded, and through which backend.
import { type Attachment, attachmentTag } from "../cni/attachment.ts";
import type { NetConf } from "../cni/call.ts";
import type { Address } from "../ip/address.ts";
import { recordMatches } from "../ipam/liveness.ts";
import { readRecord } from "../ipam/store/records.ts";
import { enableIptablesMasquerade } from "../rules/masquerade/iptables.ts";
import { hasMasqueradeTable } from "../rules/masquerade/nftables.ts";
import { enableMasquerade, type MasqueradedPod, type MasqueradedPods } from "../rules/masquerade/restore.ts";
import type { HostNetwork } from "./host-network.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, type VethAlias } from "./veth-alias.ts";
import { tagOfVeth } from "./veth-identity.ts";
import type { VethInventory } from "./veth-inventory.ts";

/** Of every network on the node. */
export function masqueradedPods(inventory: VethInventory): MasqueradedPods {
  const pods: MasqueradedPod[] = [];
  const undecided: Address[] = [];
  for (const { link, alias, addresses } of inventory.ports) {
    if (alias === undefined) {
      for (const { address } of addresses) undecided.push(address);
    } else if (alias.rules.includes(NFT_MASQUERADE)) {
      const owner = alias.owner;
      const tag = owner === undefined ? tagOfVeth(link) : attachmentTag(owner);
      pods.push({ tag, owner, addresses: alias.listsAddresses ? alias.addresses : addresses });
    }
  }
  return { pods, undecided, isComplete: inventory.isComplete };
}

/** Installs the masquerade that a live pod's alias announces. It can be repeated. */
export function masqueradeAgain(host: HostNetwork, owner: Attachment, alias: VethAlias): void {
  if (alias.rules.includes(NFT_MASQUERADE)) {
    enableMasquerade(host.nft, owner, alias.addresses, () => masqueradedPods(host.inventory()));
  }
  if (alias.rules.includes(IPTABLES_MASQUERADE)) {
    for (const address of alias.addresses) enableIptablesMasquerade(owner, address);
  }
}

/** With a config that asks for masquerade, upstream may always use iptables. We do when told to, or without nftables. */
function mayUseIptables(host: HostNetwork, conf: NetConf, wasAddedByUs: boolean): boolean {
  if (!conf.root.peek("ipMasq").isTrue()) return false;
  const backend = conf.root.peek("ipMasqBackend").stringOr("");
  if (!wasAddedByUs || backend === "iptables") return true;
  return backend !== "nftables" && !hasMasqueradeTable(host.nft);
}

/**
 * For a pod whose alias is gone: goes by the config that it was added with. `addresses` are those that are leased to it,
 * and `hasTrace` says that it has a link or a lease. A pod with no saved config and no record may have had any config.
 */
export function mayHaveIptablesMasquerade(
  host: HostNetwork,
  owner: Attachment,
  addresses: readonly Address[],
  hasTrace: boolean,
): boolean {
  const files = host.files;
  const record = files === undefined ? undefined : readRecord(files, owner);
  const wasAddedByUs =
    files !== undefined &&
    record !== undefined &&
    record.kind === "bridge" &&
    addresses.every((address) => recordMatches(files, record, address));
  const saved = host.savedConfigs.configsOf(owner);
  if (saved.length > 0) return saved.some((conf) => mayUseIptables(host, conf, wasAddedByUs));
  return (hasTrace && !wasAddedByUs) || mayUseIptables(host, host.conf, wasAddedByUs);
}
