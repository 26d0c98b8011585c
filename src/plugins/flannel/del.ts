// flannel's DEL runs the delegate with each saved config, and only then removes the configs.
import { HostNetwork } from "../../attachments/host-network.ts";
import { reclaimDead } from "../../attachments/reclaim.ts";
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { hasNewVeth } from "../../attachments/veths/identity.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM } from "../../cni/plugin-names.ts";
import { bestEffort } from "../../cni/steps.ts";
import { dataDirOf, delegateType, renderForCleanup } from "../../config/flannel.ts";
import { isLeasedTo } from "../../ipam/store/lease-files.ts";
import { type BuiltInDelegates, delegateFor } from "./delegate.ts";

/** Whether bridge and IPAM both run in this process. */
function isBuiltIn(config: NetConf): boolean {
  const ipamType = config.root.peek("ipam").peek("type").stringOr(BUILT_IN_IPAM);
  return delegateType(config) === BUILT_IN_DELEGATE && ipamType === BUILT_IN_IPAM;
}

/**
 * Reclaims the owner's dead pod under a network's earlier name, since a runtime sends DEL under the new name. The DEL
 * after a second network's failed ADD looks the same, so the pod must be proven dead. Runtimes repeat DEL once it is.
 */
function reclaimUnderOtherNames(owner: Attachment, saved: SavedConfigs): void {
  for (const config of saved.configsUnderOtherNames(owner)) {
    if (!isBuiltIn(config)) continue;
    using host = new HostNetwork(config, saved);
    reclaimDead(host, (lease) => isLeasedTo(lease, owner));
  }
}

export function del(call: Call, builtIn: BuiltInDelegates): string[] {
  const owner = call.attachment;
  const saved = new SavedConfigs(dataDirOf(call.conf), call.attachment);
  const released: string[] = [];
  const delWith = (config: NetConf): void => {
    released.push(...delegateFor(builtIn, config, saved).del(withConf(call, config)));
  };
  // A guessed config may never have been this pod's. An external plugin's failure is then only a warning, or the DEL of
  // a pod that it never saw would fail for ever.
  const delWithGuess = (config: NetConf): void => {
    if (isBuiltIn(config)) delWith(config);
    else bestEffort("DEL without a saved config", () => delWith(config));
  };

  const revision = saved.revisionOf(owner.containerId);
  const own = saved.ownConfigs(owner);
  const upstream = saved.upstreamConfig(owner, own);
  for (const config of own) delWith(config);
  if (own.length > 0) {
    // Upstream may have added the same id again, after a rollback.
    if (upstream !== undefined) delWithGuess(upstream);
  } else {
    if (upstream !== undefined) delWith(upstream);
    else delWithGuess(renderForCleanup(call.conf));
    reclaimUnderOtherNames(owner, saved);
  }
  saved.forgetDeleted(owner, revision, () => hasNewVeth(owner));
  return released;
}
