// Picks the plugin that flannel hands a pod to: one of our own, in this process, or a program from CNI_PATH.
import type { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { Call, NetConf } from "../../cni/call.ts";
import { findPlugin, forwardGc, forwardStatus, parsePluginResult, runPlugin } from "../../cni/delegate.ts";
import type { Result } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { withContext } from "../../cni/steps.ts";
import { allOrNothing } from "../../cni/undo.ts";
import { delegateType } from "../../config/flannel.ts";
import { linkByName } from "../../netlink/route/link.ts";
import { openNamespace } from "../../sys/namespace.ts";

/** Returns the plugin of this type if it can run in flannel's process. The registry supplies it. */
export type BuiltInDelegates = (type: string, savedConfigs: SavedConfigs) => Plugin | undefined;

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

function addThroughProgram(type: string, call: Call, saved: SavedConfigs): Result {
  withContext("failed to delegate add", () => findPlugin(type, call.pluginPath, "delegate.type"));
  const wasNameFree = isNameFree(call);
  return allOrNothing((undo) => {
    saved.saveFor(call, undo);
    // The specification asks for a DEL after a delegate's ADD has failed. But if this ADD is a repeat, or the pod had
    // such an interface already, that DEL would cut off a live pod.
    if (saved.wasFirstSave && wasNameFree) undo.add("pod", () => void runPlugin(type, "DEL", call));
    else if (saved.wasFirstSave) undo.leaveToDel();
    return parsePluginResult(type, runPlugin(type, "ADD", call), call);
  });
}

function programDelegate(type: string, saved: SavedConfigs): Plugin {
  return {
    about: type,
    add: (call) => addThroughProgram(type, call, saved),
    del: (call): string[] => {
      runPlugin(type, "DEL", call);
      return [];
    },
    check: (call) => void runPlugin(type, "CHECK", call),
    gc: (call) => forwardGc(type, call),
    status: (call) => forwardStatus(type, call),
  };
}

export function delegateFor(builtIn: BuiltInDelegates, conf: NetConf, saved: SavedConfigs): Plugin {
  const type = delegateType(conf);
  return builtIn(type, saved) ?? programDelegate(type, saved);
}
