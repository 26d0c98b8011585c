// flannel's GC runs the delegate's, and only then removes the saved configs of unlisted pods.
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { runAll } from "../../cni/steps.ts";
import { VALID_ATTACHMENT_KEYS, validAttachments } from "../../cni/valid-attachments.ts";
import { dataDirOf, delegateType, forwarded, renderForCleanup } from "../../config/flannel.ts";
import { del } from "./del.ts";
import { type BuiltInDelegates, delegateFor } from "./delegate.ts";
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";

function delegateGc(call: Call, builtIn: BuiltInDelegates, config: NetConf, saved: SavedConfigs): void {
  delegateFor(builtIn, config, saved).gc(withConf(call, forwarded(config, call.conf, VALID_ATTACHMENT_KEYS)));
}

/** Returns a key of the delegate, bridge and lease directory. One GC serves all configs with the same key. */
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

/**
 * Returns undefined if the runtime sent no list. The list is not kept, since the delegate needs memory to reread it.
 */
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

/**
 * Sends the delegate a GC for the current config, and for each other place that upstream put a pod in. Such a pod
 * cannot be sent a DEL, because upstream's saved config does not name the interface.
 */
function gcEveryPlace(
  call: Call,
  builtIn: BuiltInDelegates,
  current: NetConf,
  saved: SavedConfigs,
  unlisted: Unlisted,
): void {
  const places = new Set<string>([placeOf(current)]);
  delegateGc(call, builtIn, current, saved);
  for (const owner of unlisted.withUpstreamFile) {
    const config = saved.upstreamConfig(owner, []);
    if (config === undefined) continue;
    if (!places.has(placeOf(config))) delegateGc(call, builtIn, config, saved);
    places.add(placeOf(config));
    saved.forget(owner);
  }
  for (const owner of unlisted.withBlankFile) saved.forget(owner);
}

export function gc(call: Call, builtIn: BuiltInDelegates): void {
  const saved = new SavedConfigs(dataDirOf(call.conf), undefined);
  const unlisted = findUnlisted(call.conf, saved);
  const current = renderForCleanup(call.conf);
  if (unlisted === undefined) {
    delegateGc(call, builtIn, current, saved);
    return;
  }
  const { verb, conf, pluginPath } = call;
  // The delegate's GC comes first, since it removes pods in batches. The DELs then finish off what it cannot reach.
  const steps: (() => void)[] = [() => gcEveryPlace(call, builtIn, current, saved, unlisted)];
  for (const attachment of unlisted.attachments) {
    steps.push(() => void del({ verb, conf, attachment, netns: "", args: "", pluginPath }, builtIn));
  }
  runAll(steps);
}
