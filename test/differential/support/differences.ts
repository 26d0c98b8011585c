// Every deliberate difference from upstream that a comparison must look past. docs/compatibility.md has the reasons.
// Each function erases one, in place, from either side.
import { UPSTREAM_IS_CURRENT } from "./upstream.ts";

const namespaces = (state) => [state.host, ...Object.values(state.pods)];
const links = (state) => namespaces(state).flatMap((ns) => Object.values<any>(ns.links));
const bridges = (state) => Object.entries<any>(state.host.links).filter(([, link]) => link.kind === "bridge");

function dropSysctls(ns, pattern: RegExp) {
  for (const name of Object.keys(ns.sysctls)) if (pattern.test(name)) delete ns.sysctls[name];
}

function hostVethHasAnAlias(state) {
  for (const link of Object.values<any>(state.host.links)) delete link.alias;
}

function vethsHaveOneQueue(state) {
  for (const link of links(state)) if (link.kind === "veth") delete link.queues;
}

/** Upstream's follows its lowest port, unless it is a gateway. */
function bridgeHasAMacOfItsOwn(state) {
  for (const [, bridge] of bridges(state)) delete bridge.mac;
}

function ipv6SkipsDuplicateDetection(state) {
  for (const link of links(state)) for (const address of link.addresses) delete address.nodad;
  for (const [name] of bridges(state)) dropSysctls(state.host, new RegExp(`^ipv6/conf/${name}/accept_dad$`));
}

/** We treat it like a new bridge. */
function vlanGatewayIgnoresRoutersAndSkipsDetection(state) {
  dropSysctls(state.host, /^ipv6\/conf\/\w+\.\d+\/accept_(ra|dad)$/);
}

function podAnnouncesItsIpv6Address(state) {
  for (const pod of Object.values(state.pods)) dropSysctls(pod, /\/ndisc_notify$/);
}

/** With a set in place of rules for each pod, only the addresses that are masqueraded compare. */
function masqueradeHasItsOwnTable(state) {
  const sections = state.firewall.join("\n").split(/\n(?=table )/);
  const masquerades = (section: string) => !section.startsWith("table bridge ");
  const source = /-A POSTROUTING -s ([^/]+)|saddr (\S+) .* masquerade comment|([0-9a-f]*[.:][0-9a-f.:]+) comment/g;
  const matches = [...sections.filter(masquerades).join("\n").matchAll(source)];
  state.masqueraded = matches.map((match) => match[1] ?? match[2] ?? match[3]).sort();
  state.firewall = sections.filter((section) => !masquerades(section));
}

/** Here we follow 1.9.1. */
function upstreamHasChangedSince(state) {
  for (const link of links(state)) if (link.kind === "veth" && !link.master) delete link.queueLength;
  for (const pod of Object.values(state.pods)) dropSysctls(pod, /\/keep_addr_on_down$/);
}

/** `config` is the one in use: with the iptables backend, the rules have to be upstream's to the letter. */
export function comparableState(state, config) {
  hostVethHasAnAlias(state);
  vethsHaveOneQueue(state);
  bridgeHasAMacOfItsOwn(state);
  ipv6SkipsDuplicateDetection(state);
  vlanGatewayIgnoresRoutersAndSkipsDetection(state);
  podAnnouncesItsIpv6Address(state);
  if (config.ipMasqBackend !== "iptables") masqueradeHasItsOwnTable(state);
  if (!UPSTREAM_IS_CURRENT) upstreamHasChangedSince(state);
  return state;
}

export function comparableLeases(files) {
  // 1.1.1 lets everyone read them, and 1.9.1 only root.
  if (!UPSTREAM_IS_CURRENT) for (const file of Object.values<any>(files)) delete file.mode;
  return files;
}

export function comparableResult(result) {
  if (result?.interfaces) delete result.interfaces[0].mac; // the bridge's
  // 1.1.1 prints an empty dns at 1.0.0, and 1.9.1 does not.
  if (!UPSTREAM_IS_CURRENT && result?.cniVersion === "1.0.0") result.dns ??= {};
  return result;
}
