// flannel's DEL and GC. Both remove a saved config only after its delegate has finished with it.
import { HostNetwork } from "../../attachments/host-network.ts";
import { reclaimDead } from "../../attachments/reclaim.ts";
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { hasNewVeth } from "../../attachments/veths/identity.ts";
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM } from "../../cni/plugin-names.ts";
import { bestEffort, runAll } from "../../cni/steps.ts";
import { VALID_ATTACHMENT_KEYS, validAttachments } from "../../cni/valid-attachments.ts";
import { dataDirOf, delegateType, forwardedConf, renderForCleanup } from "../../config/flannel.ts";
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
  saved.dropAfterDel(owner, revision, () => hasNewVeth(owner));
  return released;
}

/** Names where a config puts pods: its delegate, bridge and lease directory. One GC serves a whole place. */
function placeOf(config: NetConf): string {
  const ipam = config.root.peek("ipam");
  const fields = [config.root.peek("bridge"), ipam.peek("type"), ipam.peek("dataDir")];
  return [delegateType(config), ...fields.map((field) => field.stringOr(""))].join("\n");
}

/** The owners of saved configs that the runtime's list leaves out. */
interface Unlisted {
  readonly attachments: readonly Attachment[];
  /** The owners in these two lists have no interface name. */
  readonly withUpstreamFile: readonly Attachment[];
  readonly withBlankFile: readonly Attachment[];
}

/** Applies the runtime's list, if it sent one. The list is not kept, since the delegate needs the memory. */
function findUnlisted(conf: NetConf, saved: SavedConfigs): Unlisted | undefined {
  const valid = validAttachments(conf);
  if (valid === undefined) return undefined;
  const unlisted = (owners: readonly Attachment[]): Attachment[] => owners.filter((owner) => !valid.includes(owner));
  const ownerOf = (containerId: string): Attachment => ({ network: conf.name, containerId, ifName: "" });
  return {
    attachments: unlisted(distinctAttachments(saved.ownersIn(conf.name))),
    withUpstreamFile: unlisted(saved.upstreamContainers().map((id) => ownerOf(id))),
    withBlankFile: unlisted(saved.blankContainers().map((id) => ownerOf(id))),
  };
}

export function gc(call: Call, builtIn: BuiltInDelegates): void {
  const { verb, conf, pluginPath } = call;
  const saved = new SavedConfigs(dataDirOf(conf), undefined);
  const unlisted = findUnlisted(conf, saved);
  const current = renderForCleanup(conf);
  const gcWith = (config: NetConf): void =>
    delegateFor(builtIn, config, saved).gc(withConf(call, forwardedConf(config, conf, VALID_ATTACHMENT_KEYS)));
  if (unlisted === undefined) {
    gcWith(current);
    return;
  }
  // Upstream's saved config names no interface, so its pods cannot be sent a DEL. Each of their places gets a GC.
  const gcEveryPlace = (): void => {
    const places = new Set<string>([placeOf(current)]);
    gcWith(current);
    for (const owner of unlisted.withUpstreamFile) {
      const config = saved.upstreamConfig(owner, []);
      if (config === undefined) continue;
      if (!places.has(placeOf(config))) gcWith(config);
      places.add(placeOf(config));
      saved.drop(owner);
    }
    for (const owner of unlisted.withBlankFile) saved.drop(owner);
  };
  // The delegate's GC comes first, since it removes pods in batches. The DELs then remove what it cannot reach.
  const steps: (() => void)[] = [gcEveryPlace];
  for (const attachment of unlisted.attachments) {
    steps.push(() => void del({ verb, conf, attachment, netns: "", args: "", pluginPath }, builtIn));
  }
  runAll(steps);
}
