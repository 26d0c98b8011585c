// Picks the plugin that the binary is run as. src/config/plugins.ts lists the same plugins for the tool.
import { delegateRole, standaloneRole } from "../attachments/bridge/role.ts";
import type { SavedConfigs } from "../attachments/saved-configs/saved-configs.ts";
import {
  BANDWIDTH,
  BUILT_IN_DELEGATE,
  BUILT_IN_IPAM,
  FIREWALL,
  LOOPBACK,
  PORTMAP,
  TUNING,
} from "../cni/plugin-names.ts";
import type { Plugin } from "../cni/serve.ts";
import { bandwidthPlugin } from "./bandwidth/plugin.ts";
import { bridgePlugin } from "./bridge/plugin.ts";
import { firewallPlugin } from "./firewall/plugin.ts";
import { flannelPlugin } from "./flannel/plugin.ts";
import { hostLocalPlugin } from "./host-local/plugin.ts";
import { loopbackPlugin } from "./loopback/plugin.ts";
import { portmapPlugin } from "./portmap/plugin.ts";
import { tuningPlugin } from "./tuning/plugin.ts";

/** Returns the plugin that flannel runs in its own process for a delegate of this type, if there is one. */
function builtInDelegate(type: string, savedConfigs: SavedConfigs): Plugin | undefined {
  return type === BUILT_IN_DELEGATE ? bridgePlugin(delegateRole(savedConfigs)) : undefined;
}

/** Builds only the named plugin, so that its start does not pay for the others. Any unknown name means flannel. */
export function pluginNamed(name: string): Plugin {
  if (name === BUILT_IN_DELEGATE) return bridgePlugin(standaloneRole());
  if (name === BUILT_IN_IPAM) return hostLocalPlugin();
  if (name === PORTMAP) return portmapPlugin();
  if (name === LOOPBACK) return loopbackPlugin();
  if (name === BANDWIDTH) return bandwidthPlugin();
  if (name === FIREWALL) return firewallPlugin();
  if (name === TUNING) return tuningPlugin();
  return flannelPlugin(builtInDelegate);
}
