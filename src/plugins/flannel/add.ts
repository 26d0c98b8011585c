// flannel's ADD: render the delegate's config, save it, and run the delegate.
import { routeSocketIn } from "../../attachments/pod-namespace.ts";
import { type Call, withConf } from "../../cni/call.ts";
import { findPlugin, parsePluginResult, runPlugin } from "../../cni/delegate.ts";
import { warn } from "../../cni/messages.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { mergeResults, type Result } from "../../cni/result.ts";
import { bestEffort, withContext } from "../../cni/steps.ts";
import { requireVersionFor } from "../../cni/versions.ts";
import { linkByName } from "../../netlink/route/link.ts";
import { openNamespace } from "../../sys/namespace.ts";
import { Attach } from "../bridge/add.ts";
import { flannelCaller } from "./caller.ts";
import { BUILT_IN_DELEGATE, delegateType, parseFlannelConfig, renderDelegate } from "./config.ts";
import { SavedConfigs, type Saving } from "./saved-configs.ts";
import { loadSubnetEnv, subnetsOutsideNetworks } from "./subnet-env.ts";

/**
 * The config is saved before the first change, for the DEL that follows a kill. After a failure it is dropped again if
 * `cleanUp` says that nothing is left for a DEL to do.
 */
function withSavedConfig(
  call: Call,
  saved: SavedConfigs,
  attach: () => Result,
  cleanUp: (isFirst: boolean) => boolean,
): Result {
  const saving: Saving = withContext("failed to save the delegate's config", () =>
    saved.save(call.attachment, call.conf),
  );
  const isFirst = saving.addedEntry && saving.createdUpstreamFile;
  let result: Result;
  try {
    result = attach();
  } catch (error) {
    bestEffort("undo the failed ADD", () => {
      if (cleanUp(isFirst)) saved.undo(call.attachment, call.conf, saving);
    });
    throw error;
  }
  if (!isFirst) {
    bestEffort("update the saved config", () => {
      saved.replace(call.attachment, call.conf);
    });
  }
  return result;
}

function addToBridge(call: Call, saved: SavedConfigs): Result {
  requireVersionFor("ADD", call.conf.version);
  using attach = new Attach(call, flannelCaller(saved, call.attachment));
  return withSavedConfig(
    call,
    saved,
    () => attach.run(),
    (_isFirst) => attach.leftNothing,
  );
}

/** Whether the pod is known to have no interface of this name yet. */
function isNameFree(call: Call): boolean {
  try {
    using namespace = openNamespace(call.netns);
    using pod = routeSocketIn(namespace);
    return linkByName(pod, call.attachment.ifName) === undefined;
  } catch {
    return false;
  }
}

function addThroughPlugin(type: string, call: Call, saved: SavedConfigs): Result {
  withContext("failed to delegate add", () => findPlugin(type, call.pluginPath, "delegate.type"));
  const wasNameFree = isNameFree(call);
  // The specification asks for a DEL after a delegate's ADD has failed. After a repeated ADD it would cut off a live pod.
  const cleanUp = (isFirst: boolean): boolean => {
    if (isFirst && wasNameFree) runPlugin(type, "DEL", call);
    return !isFirst || wasNameFree;
  };
  return withSavedConfig(call, saved, () => parsePluginResult(type, runPlugin(type, "ADD", call), call), cleanUp);
}

export function add(call: Call): Result {
  const config = parseFlannelConfig(call.conf);
  const previous = previousResult(call.conf);
  const env = loadSubnetEnv(config.subnetFile);
  for (const subnet of subnetsOutsideNetworks(env)) {
    const networks = env.networks.map((network) => network.text).join(", ");
    warn(
      `${config.subnetFile}: the subnet ${subnet.text} is outside the network ${networks}, so other nodes may not reach its pods`,
    );
  }
  const delegated = withConf(call, renderDelegate(call.conf, env));
  const saved = new SavedConfigs(config.dataDir);
  const type = delegateType(delegated.conf);
  const result = type === BUILT_IN_DELEGATE ? addToBridge(delegated, saved) : addThroughPlugin(type, delegated, saved);
  return mergeResults(previous, result);
}
