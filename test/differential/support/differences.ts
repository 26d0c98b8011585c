// Every deliberate difference from upstream that a comparison must look past. Each function erases one, in place, from either
// side. docs/compatibility.md lists those that users notice.
//
// Other minor differences from upstream, each with its reason:
//
// - Veths have one queue, which is quicker to make. The bridge always has a MAC of its own, which otherwise follows its ports.
// - A failed ADD frees only its own leases. The host's namespace as CNI_NETNS is refused before the work, not after it.
// - A result leaves out prevResult's lo, or `firewall` would make rules for 127.0.0.1 that all pods share.
// - DEL spares an interface of another attachment, since runtimes also send DEL after "already exists".
// - A saved config is kept for each attachment, and until DEL has succeeded. Above 512 KiB it lacks Go's escapes of <, > and &.
// - DEL under a network's new name frees an older pod only once that has ended, since it looks like a second network's DEL.
// - GC with no list is not passed on to other plugins.
// - Run by hand, a plugin names upstream's release first, for Nomad. Success prints only warnings to stderr.
// - IP and MAC in CNI_ARGS need no IgnoreUnknown under flannel and bridge, since one process knows both.
// - Null list items, an MTU or metric out of range, a range that starts after its end, and % in an interface name are refused.
// - A route that is given twice is added once. One with scope 253 or 254 gets no next hop. Attributes apply before 0.3.0 too.
// - Several IPv4 gateways of one config share the bridge.
// - A container's masquerade chain stays until its last address goes. Upstream's first DEL flushes it.
// - A spoof check's chain name escapes odd characters, or nft could not load a saved ruleset.
// - portmap's DEL needs no mappings, and spares the container's other interfaces. Its CHECK also looks for the shared rules.
//   Of two mappings for one protocol, address and port, the first counts.
// - bandwidth caps a bucket or queue at 32 bits, where upstream wraps around, and its bucket holds at least one packet.
// - bandwidth's ADD replaces an earlier limit, and shares an ingress or clsact qdisc. Its DEL reads no option.
// - bandwidth's CHECK looks at both buckets, the ifb and the filter. The ifb has an alias, and the filter has one action.
// - bandwidth's VERSION also lists 0.1.0 and 0.2.0, where a limit is refused.
// - loopback's result has the shape of the config's version, and other addresses on lo are ignored.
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
