// The plugins that the binary can be, as the tool needs to know them. src/plugins/registry.ts has their verbs.
import {
  BANDWIDTH,
  BUILT_IN_DELEGATE,
  BUILT_IN_IPAM,
  FIREWALL,
  FLANNEL,
  LOOPBACK,
  PORTMAP,
  TUNING,
} from "../cni/plugin-names.ts";
import { BANDWIDTH_OPTIONS } from "./bandwidth.ts";
import { BRIDGE_OPTIONS } from "./bridge.ts";
import { FIREWALL_OPTIONS } from "./firewall.ts";
import { FLANNEL_OPTIONS } from "./flannel.ts";
import { HOST_LOCAL_OPTIONS } from "./host-local.ts";
import { PORTMAP_OPTIONS } from "./portmap.ts";
import { TUNING_OPTIONS } from "./tuning.ts";

/**
 * Says when `install` puts the binary under a name that --plugins does not list: every time, where no other plugin has
 * that name, or only with --all-names.
 */
export type Installation = "always" | "where-absent" | "all-names";

export interface OwnPlugin {
  readonly name: string;
  /** doctor checks a config's spelling against these names, which spaces separate. */
  readonly optionNames: string;
  readonly installation: Installation;
  /** Whether Kubernetes's usual chains have it. flannel's pod adds no other plugin unasked, since a node's disk may be full. */
  readonly servesKubernetes: boolean;
}

export const PLUGINS: readonly OwnPlugin[] = [
  { name: FLANNEL, optionNames: FLANNEL_OPTIONS, installation: "always", servesKubernetes: true },
  { name: BUILT_IN_DELEGATE, optionNames: BRIDGE_OPTIONS, installation: "all-names", servesKubernetes: true },
  { name: BUILT_IN_IPAM, optionNames: HOST_LOCAL_OPTIONS, installation: "all-names", servesKubernetes: true },
  { name: PORTMAP, optionNames: PORTMAP_OPTIONS, installation: "where-absent", servesKubernetes: true },
  { name: LOOPBACK, optionNames: "", installation: "where-absent", servesKubernetes: true },
  { name: BANDWIDTH, optionNames: BANDWIDTH_OPTIONS, installation: "where-absent", servesKubernetes: true },
  { name: FIREWALL, optionNames: FIREWALL_OPTIONS, installation: "where-absent", servesKubernetes: false },
  { name: TUNING, optionNames: TUNING_OPTIONS, installation: "where-absent", servesKubernetes: false },
];

/** Returns no names if the plugin is not ours. */
export function optionNamesOf(name: string): string[] {
  const names = PLUGINS.find((plugin) => plugin.name === name)?.optionNames ?? "";
  return names === "" ? [] : names.split(" ");
}
