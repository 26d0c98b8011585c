// Installing a pod's netfilter rules, and the alias that announces them. src/attachments/ removes them.
import type { HostNetwork } from "../../attachments/host-network.ts";
import {
  masqueradeThroughIptables,
  masqueradeThroughOwnTable,
  restoreIptables,
  restoreOwnTable,
} from "../../attachments/masquerade.ts";
import type { Remains } from "../../attachments/teardown.ts";
import {
  formatAlias,
  IPTABLES_MASQUERADE,
  NFT_MASQUERADE,
  SPOOF_CHECK,
  type VethAlias,
} from "../../attachments/veths/alias.ts";
import type { VethInventory } from "../../attachments/veths/inventory.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Field } from "../../cni/config-field.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { bestEffort } from "../../cni/steps.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { lacksNftables } from "../../netlink/nftables/connection.ts";
import { describePort } from "../../netlink/route/link-requests.ts";
import type { NamedLink } from "../../netlink/route/link.ts";
import { enableSpoofCheck } from "../../rules/spoof-check.ts";
import { UnsupportedRules } from "../../rules/writer/netlink-table.ts";
import type { Backend } from "../../rules/writer/rule-table.ts";
import { EINVAL, ENOENT, errnoOf, messageOf } from "../../sys/errno.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { moveMasqueradeToIptables } from "../../attachments/bridge/move-masquerade.ts";

/** The pod as far as its alias and rules care. */
export interface AttachedPod {
  readonly owner: Attachment;
  readonly veth: NamedLink;
  readonly addresses: readonly Prefix[];
}

/** Where a pod's masquerade goes, or undefined if it has none. */
export function masqueradeBackend(host: HostNetwork, config: BridgeConfig): Backend | undefined {
  const request = config.masquerade;
  return request === "none" ? undefined : host.tables.backendFor(request);
}

export function aliasFor(config: BridgeConfig, pod: AttachedPod, backend: Backend | undefined): VethAlias {
  const rules: string[] = [];
  if (backend !== undefined) rules.push(backend === "nftables" ? NFT_MASQUERADE : IPTABLES_MASQUERADE);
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

/** Returns false if the kernel has nftables but not the modules of iptables, and the config leaves the choice to us. */
function tryIptables(host: HostNetwork, config: BridgeConfig, pod: AttachedPod, backend: Backend): boolean {
  let seen: VethInventory | undefined;
  try {
    seen = masqueradeThroughIptables(host, backend, pod.owner, pod.addresses);
  } catch (error) {
    if (error instanceof UnsupportedRules && config.masquerade === "automatic") return false;
    throw error;
  }
  const pods = seen;
  if (pods === undefined) return true;
  bestEffort("move the masquerade of older pods to iptables", () => {
    restoreOwnTable(host, pods);
    moveMasqueradeToIptables(host, config);
  });
  return true;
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
  const backend = masqueradeBackend(host, config);
  if (backend === undefined) return;
  if (backend !== "nftables") {
    if (tryIptables(host, config, pod, backend)) return;
    const alias = aliasFor(config, pod, "nftables");
    setAlias(host, config, pod, alias);
    made.goByAlias(alias);
  }
  const failure = tryNftables(() => {
    const seen = masqueradeThroughOwnTable(host, pod.owner, pod.addresses);
    if (seen === undefined) return;
    bestEffort("restore the masquerade of other pods in iptables", () => {
      restoreIptables(host, seen);
    });
  });
  if (failure === undefined) return;
  const option = config.options.get(config.masquerade === "nftables" ? "ipMasqBackend" : "ipMasq");
  const remedy = config.masquerade === "nftables" ? 'use "iptables"' : "put iptables-legacy on the runtime's PATH";
  throw withoutNftables(option, failure, remedy);
}
