import { type Attachment, sameAttachment } from "../../cni/attachment.ts";
import type { NetConf } from "../../cni/call.ts";
import type { Caller } from "../bridge/caller.ts";
import { bridgeNameOf } from "../bridge/config.ts";
import { BUILT_IN_DELEGATE, delegateType } from "./config.ts";
import type { SavedConfigs } from "./saved-configs.ts";

function usesBridge(config: NetConf, bridge: string): boolean {
  return delegateType(config) === BUILT_IN_DELEGATE && bridgeNameOf(config) === bridge;
}

/** flannel as the bridge code sees it. The config of `current`, the attachment of this call, is not the bridge's to drop. */
export function flannelCaller(saved: SavedConfigs, current: Attachment | undefined): Caller {
  return {
    optionsPath: "delegate",
    ownsBridge: true,
    isAttachedElsewhere: (owner, bridge) =>
      owner.containerId !== "" && saved.allConfigs(owner).some((config) => !usesBridge(config, bridge)),
    forget: (owner) => {
      if (current === undefined || !sameAttachment(owner, current)) saved.forget(owner);
    },
  };
}
