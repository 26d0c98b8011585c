// Installs a pod's netfilter rules, and the alias that lists them. src/attachments/ removes them.
import { moveMasqueradeToIptables } from "../../attachments/bridge/move-masquerade.ts";
import type { HostNetwork } from "../../attachments/host-network.ts";
import {
  masqueradeThroughIptables,
  masqueradeThroughOwnTable,
  restoreIptables,
  restoreOwnTable,
} from "../../attachments/masquerade.ts";
import type { TeardownPlan } from "../../attachments/teardown.ts";
import {
  formatAlias,
  IPTABLES_MASQUERADE,
  NFT_MASQUERADE,
  SPOOF_CHECK,
  type VethAlias,
} from "../../attachments/veths/alias.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Field } from "../../cni/config-field.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { bestEffort } from "../../cni/steps.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { lacksNftables } from "../../netlink/nftables/connection.ts";
import { configurePort } from "../../netlink/route/link-requests.ts";
import type { NamedLink } from "../../netlink/route/link.ts";
import { enableSpoofCheck } from "../../rules/spoof-check.ts";
import { UnsupportedRules } from "../../rules/writer/netlink-table.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import { EINVAL, ENOENT, errnoOf, messageOf } from "../../sys/errno.ts";

export interface AttachedPod {
  readonly owner: Attachment;
  readonly veth: NamedLink;
  readonly addresses: readonly Prefix[];
}

export function masqueradeBackend(host: HostNetwork, config: BridgeConfig): FirewallBackend | undefined {
  const request = config.masquerade;
  return request === "none" ? undefined : host.tables.backendFor(request);
}

/** Sets the veth's alias, and the port's flags in the same request. */
export function setAlias(
  host: HostNetwork,
  config: BridgeConfig,
  pod: AttachedPod,
  backend: FirewallBackend | undefined,
): VethAlias {
  const { owner, veth, addresses } = pod;
  const rules: string[] = [];
  if (backend !== undefined) rules.push(backend === "nftables" ? NFT_MASQUERADE : IPTABLES_MASQUERADE);
  if (config.macSpoofCheck) rules.push(SPOOF_CHECK);
  const request = configurePort(
    veth.index,
    formatAlias(owner, addresses, rules),
    config.hairpinMode,
    config.portIsolation,
  );
  host.socket.change(`set up port ${veth.name}`, request);
  return { rules, addresses, listsAddresses: true, owner };
}

/**
 * Runs the step, and returns its error message if the kernel lacks nftables or (ENOENT) a part of it. Other errors are
 * thrown. That includes EINVAL, which means "no nftables" only in answer to a query.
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

/** Masquerades through iptables. Returns false if the kernel lacks its modules, and the config allows a fallback. */
function tryIptables(host: HostNetwork, config: BridgeConfig, pod: AttachedPod, backend: FirewallBackend): boolean {
  try {
    const seen = masqueradeThroughIptables(host, backend, pod.owner, pod.addresses);
    if (seen === undefined) return true;
    bestEffort("move the masquerade of older pods to iptables", () => {
      restoreOwnTable(host, seen);
      moveMasqueradeToIptables(host, config);
    });
    return true;
  } catch (error) {
    if (error instanceof UnsupportedRules && config.masquerade === "automatic") return false;
    throw error;
  }
}

/** Installs the rules that the veth's alias already lists. If the alias has to change, `plan` is updated. */
export function installRules(
  host: HostNetwork,
  config: BridgeConfig,
  pod: AttachedPod,
  podMac: string,
  plan: TeardownPlan,
): void {
  if (config.macSpoofCheck) {
    const failure = tryNftables(() => enableSpoofCheck(host.nft, pod.owner, pod.veth.name, podMac));
    if (failure !== undefined)
      throw withoutNftables(config.options.get("macspoofchk"), failure, "load nf_tables, or turn it off");
  }
  const backend = masqueradeBackend(host, config);
  if (backend === undefined) return;
  if (backend !== "nftables") {
    if (tryIptables(host, config, pod, backend)) return;
    plan.useAlias(setAlias(host, config, pod, "nftables"));
  }
  const failure = tryNftables(() => {
    const seen = masqueradeThroughOwnTable(host, pod.owner, pod.addresses);
    if (seen === undefined) return;
    bestEffort("restore the masquerade of other pods in iptables", () => restoreIptables(host, seen));
  });
  if (failure === undefined) return;
  const option = config.options.get(config.masquerade === "nftables" ? "ipMasqBackend" : "ipMasq");
  const remedy = config.masquerade === "nftables" ? 'use "iptables"' : "put iptables-legacy on the runtime's PATH";
  throw withoutNftables(option, failure, remedy);
}
