// flannel's DEL and GC. A saved config is dropped only after its delegate has finished with it.
import { HostNetwork } from "../../attachments/host-network.ts";
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { bestEffort, runAll } from "../../cni/steps.ts";
import { VALID_ATTACHMENT_KEYS, type ValidAttachments, validAttachments } from "../../cni/valid-attachments.ts";
import { isLeasedTo } from "../../ipam/store/lease-files.ts";
import { BUILT_IN_IPAM } from "../bridge/config.ts";
import { detach } from "../bridge/del.ts";
import { collectGarbage, reclaimDead } from "../bridge/gc.ts";
import { flannelCaller } from "./caller.ts";
import { BUILT_IN_DELEGATE, dataDirOf, delegateType, forwarded, renderForCleanup } from "./config.ts";
import { SavedConfigs } from "./saved-configs.ts";

/** Whether bridge and IPAM both run in this process. */
function isBuiltIn(config: NetConf): boolean {
  const ipamType = config.root.peek("ipam").peek("type").stringOr(BUILT_IN_IPAM);
  return delegateType(config) === BUILT_IN_DELEGATE && ipamType === BUILT_IN_IPAM;
}

function delegateDel(call: Call, config: NetConf, saved: SavedConfigs): string[] {
  const type = delegateType(config);
  if (type === BUILT_IN_DELEGATE) return detach(withConf(call, config), flannelCaller(saved, call.attachment));
  runPlugin(type, "DEL", withConf(call, config));
  return [];
}

/**
 * With a config that may never have been this pod's. Another plugin's failure is then only a warning, or the DEL of a
 * pod that it never saw would fail for ever.
 */
function delegateDelOnSuspicion(call: Call, config: NetConf, saved: SavedConfigs): string[] {
  if (isBuiltIn(config)) return delegateDel(call, config, saved);
  bestEffort("DEL without a saved config", () => void delegateDel(call, config, saved));
  return [];
}

/**
 * After a network is renamed, a runtime sends the DEL of its older pods under the new name. That looks just like the
 * DEL that follows a second network's failed ADD, so the pod must be proven dead. Runtimes repeat DEL once it is.
 */
function reclaimUnderOtherNames(owner: Attachment, saved: SavedConfigs): void {
  for (const config of saved.configsUnderOtherNames(owner)) {
    if (!isBuiltIn(config)) continue;
    using host = new HostNetwork(config, flannelCaller(saved, undefined));
    reclaimDead(host, (lease) => isLeasedTo(lease, owner));
  }
}

export function del(call: Call): string[] {
  const saved = new SavedConfigs(dataDirOf(call.conf));
  const own = saved.ownConfigs(call.attachment);
  const upstream = saved.upstreamConfig(call.attachment, own);
  const released = own.flatMap((config) => delegateDel(call, config, saved));
  if (upstream !== undefined && own.length === 0) released.push(...delegateDel(call, upstream, saved));
  // Upstream may have added the same id again, after a rollback.
  else if (upstream !== undefined) released.push(...delegateDelOnSuspicion(call, upstream, saved));
  else if (own.length === 0) released.push(...delegateDelOnSuspicion(call, renderForCleanup(call.conf), saved));
  if (own.length === 0) reclaimUnderOtherNames(call.attachment, saved);
  saved.forget(call.attachment);
  return released;
}

function delegateGc(call: Call, config: NetConf, saved: SavedConfigs): void {
  const delegated = withConf(call, forwarded(config, call.conf, VALID_ATTACHMENT_KEYS));
  const type = delegateType(config);
  if (type === BUILT_IN_DELEGATE) collectGarbage(delegated, flannelCaller(saved, undefined));
  else runPlugin(type, "GC", delegated);
}

/** Configs with the same place have the same garbage. */
function placeOf(config: NetConf): string {
  const ipam = config.root.peek("ipam");
  const fields = [config.root.peek("bridge"), ipam.peek("type"), ipam.peek("dataDir")];
  return [delegateType(config), ...fields.map((field) => field.stringOr(""))].join("\n");
}

/** Upstream's file does not name the interface, so its pods cannot be given a DEL. GC finds them where they were put. */
function collectEverywhere(call: Call, current: NetConf, saved: SavedConfigs, valid: ValidAttachments): void {
  const network = call.conf.name;
  const places = new Set<string>([placeOf(current)]);
  delegateGc(call, current, saved);
  for (const upstream of saved.upstreamConfigsIn(network)) {
    const owner: Attachment = { network, containerId: upstream.containerId, ifName: "" };
    if (valid.includes(owner)) continue;
    if (!places.has(placeOf(upstream.config))) delegateGc(call, upstream.config, saved);
    places.add(placeOf(upstream.config));
    saved.forget(owner);
  }
  for (const containerId of saved.blankContainers()) {
    const owner: Attachment = { network, containerId, ifName: "" };
    if (!valid.includes(owner)) saved.forget(owner);
  }
}

export function gc(call: Call): void {
  const valid = validAttachments(call.conf);
  const saved = new SavedConfigs(dataDirOf(call.conf));
  const current = renderForCleanup(call.conf);
  if (valid === undefined) {
    delegateGc(call, current, saved);
    return;
  }
  const steps: (() => void)[] = [];
  for (const attachment of distinctAttachments(saved.ownersIn(call.conf.name))) {
    if (valid.includes(attachment)) continue;
    steps.push(() => void del({ conf: call.conf, attachment, netns: "", args: "", pluginPath: call.pluginPath }));
  }
  steps.push(() => {
    collectEverywhere(call, current, saved, valid);
  });
  runAll(steps);
}
