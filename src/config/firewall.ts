// The options of the firewall plugin.
import type { NetConf } from "../cni/call.ts";
import type { Field } from "../cni/config-field.ts";
import { quoted } from "../cni/messages.ts";
import { MAX_CHAIN_LENGTH } from "./firewall-options.ts";

export const FIREWALL_OPTIONS = "backend iptablesAdminChainName firewalldZone ingressPolicy";

export const DEFAULT_ZONE = "trusted";
const DEFAULT_ADMIN_CHAIN = "CNI-ADMIN";
/** firewalld's own limit is lower, and depends on its release. */
const MAX_ZONE_LENGTH = 255;

/** iptables reads these as its own targets and chains, and the plugin has the others for itself. */
const RESERVED_CHAINS =
  "ACCEPT DROP RETURN QUEUE REJECT LOG MARK MASQUERADE DNAT SNAT PREROUTING INPUT FORWARD OUTPUT POSTROUTING " +
  "CNI-FORWARD CNI-PUBLISHED CNI-ISOLATION-STAGE-1 CNI-ISOLATION-STAGE-2";

/** "automatic" means firewalld where it runs, and otherwise iptables. */
export type AdmissionBackend = "automatic" | "iptables" | "firewalld";

/** "same-bridge" parts a bridge from the others that have a policy. "isolated" also parts its own containers. */
export type IngressPolicy = "open" | "same-bridge" | "isolated";

export interface FirewallConfig {
  readonly backend: AdmissionBackend;
  readonly adminChain: string;
  readonly zone: string;
  readonly policy: IngressPolicy;
}

/** Whether iptables-save and iptables-restore read the text as one word that means itself. */
export function isPlainIptablesWord(text: string): boolean {
  for (const character of text) {
    if (character.charCodeAt(0) <= 0x20 || "\"'\\\x7f".includes(character)) return false;
  }
  return text !== "" && !"-!#".includes(text.charAt(0));
}

/** Never throws, since DEL must survive a bad config. As upstream does, it takes any other value for "automatic". */
export function backendOf(conf: NetConf): AdmissionBackend {
  const text = conf.root.peek("backend").stringOr("");
  return text === "iptables" ? "iptables" : text === "firewalld" ? "firewalld" : "automatic";
}

export function parseAdminChain(field: Field): string {
  const name = field.string() || DEFAULT_ADMIN_CHAIN;
  const problem = `invalid chain name ${quoted(name)}`;
  if (Buffer.byteLength(name) > MAX_CHAIN_LENGTH || !isPlainIptablesWord(name))
    throw field.invalid(problem, `use up to ${MAX_CHAIN_LENGTH} letters, digits and hyphens, starting with a letter`);
  if (RESERVED_CHAINS.split(" ").includes(name))
    throw field.invalid(
      problem,
      `iptables or the plugin uses that name: choose another, such as ${DEFAULT_ADMIN_CHAIN}`,
    );
  return name;
}

export function parsePolicy(field: Field): IngressPolicy {
  const text = field.string();
  if (text === "" || text === "open") return "open";
  if (text === "same-bridge") return "same-bridge";
  if (text === "isolated") return "isolated";
  throw field.invalid(`unknown ingress policy: ${quoted(text)}`, 'use "open", "same-bridge" or "isolated"');
}

function parseZone(field: Field): string {
  const zone = field.string() || DEFAULT_ZONE;
  if (zone.length <= MAX_ZONE_LENGTH) return zone;
  throw field.invalid(`invalid zone ${quoted(zone)}`, "name one that `firewall-cmd --get-zones` lists");
}

export function parseFirewallConfig(conf: NetConf): FirewallConfig {
  const root = conf.root;
  root.get("backend").string();
  return {
    backend: backendOf(conf),
    adminChain: parseAdminChain(root.get("iptablesAdminChainName")),
    zone: parseZone(root.get("firewalldZone")),
    policy: parsePolicy(root.get("ingressPolicy")),
  };
}
