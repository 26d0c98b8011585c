// Every plugin that the binary can be. The entry point, flannel's delegation, install and doctor all read this list.
import type { ConfigKeeper } from "../attachments/config-keeper.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM, FLANNEL, PORTMAP } from "../cni/plugin-names.ts";
import type { Plugin } from "../cni/serve.ts";
import { HOST_LOCAL_OPTIONS } from "../ipam/config.ts";
import { BANDWIDTH_OPTIONS } from "./bandwidth/config.ts";
import { bandwidthPlugin } from "./bandwidth/plugin.ts";
import { BRIDGE_OPTIONS } from "./bridge/config.ts";
import { bridgePlugin } from "./bridge/plugin.ts";
import { delegateRole, standaloneRole } from "./bridge/role.ts";
import { FLANNEL_OPTIONS } from "./flannel/config.ts";
import { flannelPlugin } from "./flannel/plugin.ts";
import { hostLocalPlugin } from "./host-local/plugin.ts";
import { loopbackPlugin } from "./loopback/plugin.ts";
import { PORTMAP_OPTIONS } from "./portmap/config.ts";
import { portmapPlugin } from "./portmap/plugin.ts";

/** When `install` puts the binary under a name that --plugins does not list: every time, where no other plugin has that name, or with --all-names. */
export type Installation = "always" | "where-absent" | "all-names";

export interface RegisteredPlugin {
  readonly name: string;
  /** Makes its verbs. Nothing of a plugin runs before that, so one plugin's start does not pay for another's. */
  readonly verbs: () => Plugin;
  /** The options that are its own, between spaces. */
  readonly optionNames: string;
  readonly installation: Installation;
  /** For a plugin that flannel runs in its own process, as its delegate. */
  readonly asDelegate: ((savedConfigs: ConfigKeeper) => Plugin) | undefined;
}

export const PLUGINS: readonly RegisteredPlugin[] = [
  {
    name: FLANNEL,
    verbs: () => flannelPlugin(builtInDelegate),
    optionNames: FLANNEL_OPTIONS,
    installation: "always",
    asDelegate: undefined,
  },
  {
    name: BUILT_IN_DELEGATE,
    verbs: () => bridgePlugin(standaloneRole()),
    optionNames: BRIDGE_OPTIONS,
    installation: "all-names",
    asDelegate: (savedConfigs) => bridgePlugin(delegateRole(savedConfigs)),
  },
  {
    name: BUILT_IN_IPAM,
    verbs: hostLocalPlugin,
    optionNames: HOST_LOCAL_OPTIONS,
    installation: "all-names",
    asDelegate: undefined,
  },
  {
    name: PORTMAP,
    verbs: portmapPlugin,
    optionNames: PORTMAP_OPTIONS,
    installation: "where-absent",
    asDelegate: undefined,
  },
  {
    name: "loopback",
    verbs: loopbackPlugin,
    optionNames: "",
    installation: "where-absent",
    asDelegate: undefined,
  },
  {
    name: "bandwidth",
    verbs: bandwidthPlugin,
    optionNames: BANDWIDTH_OPTIONS,
    installation: "where-absent",
    asDelegate: undefined,
  },
];

function registered(name: string): RegisteredPlugin | undefined {
  return PLUGINS.find((plugin) => plugin.name === name);
}

function builtInDelegate(type: string, savedConfigs: ConfigKeeper): Plugin | undefined {
  const asDelegate = registered(type)?.asDelegate;
  return asDelegate === undefined ? undefined : asDelegate(savedConfigs);
}

/** Under a name that is not in the list, the binary is flannel. */
export function pluginNamed(name: string): Plugin {
  const plugin = registered(name);
  return plugin === undefined ? flannelPlugin(builtInDelegate) : plugin.verbs();
}

/** Empty for a plugin that is not ours. */
export function optionNamesOf(name: string): string[] {
  const names = registered(name)?.optionNames ?? "";
  return names === "" ? [] : names.split(" ");
}
