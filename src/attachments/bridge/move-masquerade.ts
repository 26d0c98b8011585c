// Moves running pods' masquerade from our own table to iptables. Releases before 0.3.0 always used our table, and a
// host may also start to use iptables while it has pods. Connections that are open keep their translation.
import type { HostNetwork } from "../host-network.ts";
import { masqueradedPods, masqueradeThroughIptables, sweepIptablesMasquerade } from "../masquerade.ts";
import { formatAlias, IPTABLES_MASQUERADE, NFT_MASQUERADE, type VethAlias } from "../veths/alias.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { FAMILIES } from "../../ip/address.ts";
import { configurePort } from "../../netlink/route/link-requests.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { MasqueradeJump } from "../../rules/masquerade/iptables.ts";
import {
  disableMasquerade,
  listMasqueradeEntries,
  removeEmptyMasqueradeSets,
  removeMasqueradeElement,
} from "../../rules/masquerade/nftables.ts";
import { staleMasqueradeEntries } from "../../rules/masquerade/restore.ts";
import { ownTable } from "../../rules/own-table.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import { ENODEV } from "../../sys/errno.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { optionsOf } from "./reattach.ts";

/** Moves one pod. Its alias names each backend while that may have rules, so that a DEL at any instant finds them. */
function movePod(host: HostNetwork, backend: FirewallBackend, link: Link, owner: Attachment, alias: VethAlias): void {
  const announce = (rules: readonly string[]): boolean => {
    const request = configurePort(link.index, formatAlias(owner, alias.addresses, rules), false, false);
    return host.socket.changeUnless(ENODEV, `set the alias of ${link.name}`, request);
  };
  const others = alias.rules.filter((rule) => rule !== NFT_MASQUERADE && rule !== IPTABLES_MASQUERADE);
  if (!announce([NFT_MASQUERADE, IPTABLES_MASQUERADE, ...others])) return;
  masqueradeThroughIptables(host, backend, owner, alias.addresses);
  disableMasquerade(host.nft, owner, alias.addresses);
  if (announce([IPTABLES_MASQUERADE, ...others])) return;
  const isAnothers = ({ source }: MasqueradeJump): boolean =>
    !alias.addresses.some((own) => own.address.equals(source.address));
  sweepIptablesMasquerade(host.tables, onlyOwners(owner.network, [owner]), true, isAnothers);
}

/** Moves this network's pods, apart from those whose config asked for nftables. It does nothing on a host without iptables. */
export function moveMasqueradeToIptables(host: HostNetwork, config: BridgeConfig): void {
  const entries = listMasqueradeEntries(host.nft);
  const backend = host.tables.backendFor("automatic");
  if (backend === "nftables" || !FAMILIES.some((family) => host.nft.hasTable(ownTable(family)))) return;
  const inventory = host.inventory();
  for (const { link, alias } of inventory.ports) {
    const owner = alias?.owner;
    if (alias === undefined || owner === undefined || owner.network !== host.conf.name) continue;
    if (alias.rules.includes(NFT_MASQUERADE) && optionsOf(host.savedConfigs, owner, config).masquerade !== "nftables")
      movePod(host, backend, link, owner, alias);
  }
  for (const { table, set, key, tag } of staleMasqueradeEntries(entries, masqueradedPods(inventory))) {
    removeMasqueradeElement(host.nft, table, set, key, tag);
  }
  removeEmptyMasqueradeSets(host.nft);
}
