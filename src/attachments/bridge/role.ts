// The bridge plugin runs in two roles: as flannel's delegate, or called by the runtime itself.
import type { SavedConfigs } from "../saved-configs/saved-configs.ts";

export interface BridgeRole {
  /** The JSON path of bridge's options, for error messages. */
  readonly optionsPath: string;
  /** Whether the subnet is the node's only one, so that any other address on the bridge is out of date. */
  readonly ownsBridge: boolean;
  readonly savedConfigs: SavedConfigs | undefined;
}

export function standaloneRole(): BridgeRole {
  return { optionsPath: "", ownsBridge: false, savedConfigs: undefined };
}

export function delegateRole(savedConfigs: SavedConfigs): BridgeRole {
  return { optionsPath: "delegate", ownsBridge: true, savedConfigs };
}
