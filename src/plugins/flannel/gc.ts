// flannel's GC. A saved config is dropped only after its delegate has finished with it.
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { runAll } from "../../cni/steps.ts";
import { VALID_ATTACHMENT_KEYS, type ValidAttachments, validAttachments } from "../../cni/valid-attachments.ts";
import { dataDirOf, delegateType, forwarded, renderForCleanup } from "./config.ts";
import { del } from "./del.ts";
import { type BuiltInDelegates, delegateFor } from "./delegate.ts";
import { SavedConfigs } from "./saved-configs.ts";

function delegateGc(call: Call, builtIn: BuiltInDelegates, config: NetConf, saved: SavedConfigs): void {
  delegateFor(builtIn, config, saved, undefined).gc(
    withConf(call, forwarded(config, call.conf, VALID_ATTACHMENT_KEYS)),
  );
}

/** Two configs with the same delegate, bridge and lease directory put pods in the same place, so one GC serves both. */
function placeOf(config: NetConf): string {
  const ipam = config.root.peek("ipam");
  const fields = [config.root.peek("bridge"), ipam.peek("type"), ipam.peek("dataDir")];
  return [delegateType(config), ...fields.map((field) => field.stringOr(""))].join("\n");
}

/**
 * A pod that upstream added cannot be sent a DEL, because upstream's saved config does not name the interface. So the
 * delegate is sent a GC for each place that such a pod was put in.
 */
function collectEverywhere(
  call: Call,
  builtIn: BuiltInDelegates,
  current: NetConf,
  saved: SavedConfigs,
  valid: ValidAttachments,
): void {
  const network = call.conf.name;
  const places = new Set<string>([placeOf(current)]);
  delegateGc(call, builtIn, current, saved);
  for (const containerId of saved.upstreamContainers()) {
    const owner: Attachment = { network, containerId, ifName: "" };
    const config = valid.includes(owner) ? undefined : saved.upstreamConfig(owner, []);
    if (config === undefined) continue;
    if (!places.has(placeOf(config))) delegateGc(call, builtIn, config, saved);
    places.add(placeOf(config));
    saved.forget(owner);
  }
  for (const containerId of saved.blankContainers()) {
    const owner: Attachment = { network, containerId, ifName: "" };
    if (!valid.includes(owner)) saved.forget(owner);
  }
}

export function gc(call: Call, builtIn: BuiltInDelegates): void {
  const valid = validAttachments(call.conf);
  const saved = new SavedConfigs(dataDirOf(call.conf));
  const current = renderForCleanup(call.conf);
  if (valid === undefined) {
    delegateGc(call, builtIn, current, saved);
    return;
  }
  const { verb, conf, pluginPath } = call;
  // The delegate's GC comes first, since it removes pods in batches. The DELs then finish off what it cannot reach.
  const steps: (() => void)[] = [
    () => {
      collectEverywhere(call, builtIn, current, saved, valid);
    },
  ];
  for (const attachment of distinctAttachments(saved.ownersIn(conf.name))) {
    if (valid.includes(attachment)) continue;
    steps.push(() => void del({ verb, conf, attachment, netns: "", args: "", pluginPath }, builtIn));
  }
  runAll(steps);
}
