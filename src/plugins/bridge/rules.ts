// Installing a pod's netfilter rules, and the alias that announces them. src/attachments/ removes them.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { masqueradedPods } from "../../attachments/masquerade.ts";
import type { Remains } from "../../attachments/teardown.ts";
import {
  formatAlias,
  IPTABLES_MASQUERADE,
  NFT_MASQUERADE,
  SPOOF_CHECK,
  type VethAlias,
} from "../../attachments/veth-alias.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Field } from "../../cni/config-field.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { lacksNftables } from "../../netlink/nftables/connection.ts";
import { describePort } from "../../netlink/route/link-requests.ts";
import type { NamedLink } from "../../netlink/route/link.ts";
import { enableIptablesMasquerade } from "../../rules/masquerade/iptables.ts";
import { enableMasquerade } from "../../rules/masquerade/restore.ts";
import { enableSpoofCheck } from "../../rules/spoof-check.ts";
import { EINVAL, ENOENT, errnoOf, messageOf } from "../../sys/errno.ts";
import type { BridgeConfig, MasqueradeBackend } from "./config.ts";

/** The pod as far as its alias and rules care. */
export interface AttachedPod {
  readonly owner: Attachment;
  readonly veth: NamedLink;
  readonly addresses: readonly Prefix[];
}

export function aliasFor(config: BridgeConfig, pod: AttachedPod, backend: MasqueradeBackend): VethAlias {
  const rules: string[] = [];
  if (backend !== "none") rules.push(backend === "iptables" ? IPTABLES_MASQUERADE : NFT_MASQUERADE);
  if (config.macSpoofCheck) rules.push(SPOOF_CHECK);
  return { rules, addresses: pod.addresses, listsAddresses: true, owner: pod.owner };
}

/** Also sets the port's flags, in the same request. */
export function setAlias(host: HostNetwork, config: BridgeConfig, pod: AttachedPod, alias: VethAlias): void {
  const text = formatAlias(pod.owner, alias.addresses, alias.rules);
  host.socket.change(
    `set up port ${pod.veth.name}`,
    describePort(pod.veth.index, text, config.hairpinMode, config.portIsolation),
  );
}

/**
 * Returns the failure of a kernel that lacks nftables, or (ENOENT) the part of it that is needed. Others are thrown.
 * EINVAL is such a kernel's answer to a query, but to a change it means that the change was wrong.
 */
function tryNftables(step: () => void): string | undefined {
  try {
    step();
    return undefined;
  } catch (error) {
    if (errnoOf(error) === ENOENT || (lacksNftables(error) && errnoOf(error) !== EINVAL)) return messageOf(error);
    throw error;
  }
}

function withoutNftables(option: Field, failure: string, remedy: string): CniError {
  return new CniError(IO_FAILURE, failure, `${option.path} needs nftables, which this kernel seems to lack: ${remedy}`);
}

/** The veth must have its alias, which is what tells DEL that there are rules. `made` learns of a change to it. */
export function installRules(
  host: HostNetwork,
  config: BridgeConfig,
  pod: AttachedPod,
  podMac: string,
  made: Remains,
): void {
  if (config.macSpoofCheck) {
    const failure = tryNftables(() => {
      enableSpoofCheck(host.nft, pod.owner, pod.veth.name, podMac);
    });
    if (failure !== undefined)
      throw withoutNftables(config.options.get("macspoofchk"), failure, "load nf_tables, or turn it off");
  }
  if (config.masquerade === "none") return;
  if (config.masquerade !== "iptables") {
    const failure = tryNftables(() => {
      enableMasquerade(host.nft, pod.owner, pod.addresses, () => masqueradedPods(host.inventory()));
    });
    if (failure === undefined) return;
    if (config.masquerade === "nftables")
      throw withoutNftables(config.options.get("ipMasqBackend"), failure, 'use "iptables"');
    const alias = aliasFor(config, pod, "iptables");
    setAlias(host, config, pod, alias);
    made.goByAlias(alias);
  }
  for (const address of pod.addresses) enableIptablesMasquerade(pod.owner, address);
}
