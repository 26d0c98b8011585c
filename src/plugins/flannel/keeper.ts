// flannel's saved configs, as a delegate in this process and the teardown see them.
import type { ConfigKeeper } from "../../attachments/config-keeper.ts";
import { bridgeNameOf } from "../../attachments/host-network.ts";
import { type Attachment, sameAttachment } from "../../cni/attachment.ts";
import type { Call, NetConf } from "../../cni/call.ts";
import { BUILT_IN_DELEGATE } from "../../cni/plugin-names.ts";
import { withContext } from "../../cni/steps.ts";
import type { Undo } from "../../cni/undo.ts";
import { delegateType } from "./config.ts";
import type { SavedConfigs } from "./saved-configs.ts";

function usesBridge(config: NetConf, bridge: string): boolean {
  return delegateType(config) === BUILT_IN_DELEGATE && bridgeNameOf(config) === bridge;
}

/** Saves the config before the first change, for the DEL that follows a kill. */
export function saveConfig(saved: SavedConfigs, call: Call, undo: Undo): void {
  const saving = withContext("failed to save the delegate's config", () => saved.save(call.attachment, call.conf));
  undo.add("saved config", () => {
    saved.undo(call.attachment, call.conf, saving);
  });
}

/** `current` is the attachment of this call. Its config is in use, so it stays when a dead pod of the same name goes. */
export function keeperOf(saved: SavedConfigs, current: Attachment | undefined): ConfigKeeper {
  return {
    save: (call, undo) => {
      saveConfig(saved, call, undo);
    },
    configsOf: (owner) => saved.allConfigs(owner),
    isAttachedElsewhere: (owner, conf) => {
      const configs: NetConf[] = owner.containerId === "" ? [conf] : [conf, ...saved.allConfigs(owner)];
      return configs.some((config) => !usesBridge(config, bridgeNameOf(conf)));
    },
    forget: (owner) => {
      if (current === undefined || !sameAttachment(owner, current)) saved.forget(owner);
    },
  };
}
