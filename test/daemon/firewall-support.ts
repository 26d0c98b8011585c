// What the tests of flanneld's firewall rules share: upstream's rules as text, and a node with a pod to send packets from.
import { once } from "node:events";
import { beforeAll } from "vitest";
import { findProgram } from "../../scripts/lib/paths.ts";
import type { Namespace } from "../../testbed/namespace.ts";
import { ALLOC, DUAL_STACK, type Lan, type LanNode, SERVER, SERVER_V6 } from "./support/index.ts";

export const VARIANTS = ["iptables-nft", "iptables-legacy"] as const;
export const MODES = [...VARIANTS, "nftables"] as const;
export type Mode = (typeof MODES)[number];

export const FAMILIES = [4, 6] as const;
type Family = (typeof FAMILIES)[number];

export const configFor = (mode: Mode) => ({ ...ALLOC, ...DUAL_STACK, EnableNFTables: mode === "nftables" });
export const programOf = (variant: string, family: Family) => (family === 4 ? variant : variant.replace("ip", "ip6"));

function prefixes(node: LanNode, family: Family) {
  if (family === 4) return { network: ALLOC.Network, subnet: node.subnet, multicast: "224.0.0.0/4" };
  return { network: DUAL_STACK.IPv6Network, subnet: node.subnetV6, multicast: "ff00::/8" };
}

/** The rules of upstream 0.28 in iptables, as iptables-save prints them. */
function iptablesRules(node: LanNode, family: Family) {
  const { network, subnet, multicast } = prefixes(node, family);
  const [masq, forward] = ["masq", "forward"].map((word) => `-m comment --comment "flanneld ${word}"`);
  return `*filter
:FLANNEL-FWD -
-A FORWARD ${forward} -j FLANNEL-FWD
-A FLANNEL-FWD -s ${network} ${forward} -j ACCEPT
-A FLANNEL-FWD -d ${network} ${forward} -j ACCEPT
COMMIT
*nat
:FLANNEL-POSTRTG -
-A POSTROUTING ${masq} -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 ${masq} -j RETURN
-A FLANNEL-POSTRTG -s ${subnet} -d ${network} ${masq} -j RETURN
-A FLANNEL-POSTRTG -s ${network} -d ${subnet} ${masq} -j RETURN
-A FLANNEL-POSTRTG ! -s ${network} -d ${subnet} ${masq} -j RETURN
-A FLANNEL-POSTRTG -s ${network} ! -d ${multicast} ${masq} -j MASQUERADE --random-fully
-A FLANNEL-POSTRTG ! -s ${network} -d ${network} ${masq} -j MASQUERADE --random-fully
COMMIT
`;
}

/** The table of upstream 0.28 in nftables mode. */
function nftablesRules(node: LanNode, family: Family) {
  const { network, subnet, multicast } = prefixes(node, family);
  const ip = family === 4 ? "ip" : "ip6";
  return `table ${ip} flannel-ipv${family} {
    comment "rules for flannel-ipv${family}"
    chain postrtg {
      comment "chain to manage traffic masquerading by flannel"
      type nat hook postrouting priority srcnat
      meta mark 0x4000 return
      ${ip} saddr ${subnet} ${ip} daddr ${network} return
      ${ip} saddr ${network} ${ip} daddr ${subnet} return
      ${ip} saddr != ${subnet} ${ip} daddr ${network} return
      ${ip} saddr ${network} ${ip} daddr != ${multicast} masquerade fully-random
      ${ip} saddr != ${network} ${ip} daddr ${network} masquerade fully-random
    }
    chain forward {
      comment "chain to accept flannel traffic"
      type filter hook forward priority filter
      ${ip} saddr ${network} accept
      ${ip} daddr ${network} accept
    }
  }`;
}

/** Writes upstream's rules for `node` with the programs that upstream uses. */
export function writeUpstreamRules(place: Namespace, node: LanNode, mode: Mode) {
  for (const family of FAMILIES) {
    if (mode === "nftables") place.must(["nft", "-f", "-"], { input: nftablesRules(node, family) });
    else place.must([`${programOf(mode, family)}-restore`, "--noflush"], { input: iptablesRules(node, family) });
  }
}

/** Lists flanneld's chains and rules in one backend, as that backend's own program prints them. It makes no table. */
export function rulesIn(place: Namespace, mode: Mode) {
  if (mode === "nftables") return place.must(["nft", "list", "ruleset"]).match(/^table \w+ flannel-[^]*?^}/gm) ?? [];
  return FAMILIES.flatMap((family) => {
    const lines = place.must([`${programOf(mode, family)}-save`]).split("\n");
    const ours = lines.filter((line) => line.includes("FLANNEL")).map((line) => line.replace(/ \[\d+:\d+\]$/, ""));
    // The order of the tables is that of their creation.
    return ["FLANNEL-FWD", "FLANNEL-POSTRTG"].flatMap((chain) => ours.filter((line) => line.includes(chain)));
  });
}

/** What `rulesIn` gives on a node that upstream has set up. */
export function upstreamRules(node: LanNode, mode: Mode) {
  const scratch = node.pod();
  writeUpstreamRules(scratch, node, mode);
  return rulesIn(scratch, mode);
}

/** Leaves the chain by which the kubelet tells its variant of iptables. */
export function addKubeletHint(node: LanNode, variant: string) {
  node.must([variant, "-t", "mangle", "-N", "KUBE-IPTABLES-HINT"]);
}

export function dropForwarded(node: LanNode, variant: string) {
  for (const family of FAMILIES) node.must([programOf(variant, family), "-P", "FORWARD", "DROP"]);
}

const PROGRAM_LOG = "/run/image/log";

/** Returns a PATH like the image's, which has only iptables-legacy's save and restore. Each notes its runs. */
export function imagePath(node: LanNode) {
  node.write(PROGRAM_LOG, "");
  for (const family of FAMILIES) {
    for (const name of ["save", "restore"].map((verb) => `${programOf("iptables-legacy", family)}-${verb}`)) {
      node.write(
        `/run/image/${name}`,
        `#!/bin/sh\necho ${name} >>${PROGRAM_LOG}\nexec ${findProgram(name)} "$@"\n`,
        0o755,
      );
    }
  }
  return "/run/image";
}

export const programsRun = (node: LanNode) => node.read(PROGRAM_LOG).split("\n").slice(0, -1);

const ECHO_PORT = 7000;
const ECHO = `net.createServer((socket) => socket.end(socket.remoteAddress.replace("::ffff:", ""))).listen(${ECHO_PORT}, () => console.log())`;

/** Addresses of the switch: one outside the pod network, and one that stands for a pod of another node. */
export const OUTSIDE = [SERVER, SERVER_V6];
export const REMOTE_POD = ["10.244.250.2", "fd00:10:244:250::2"];

/** Has the switch tell each client its address, for all tests of the file. */
export function useEcho(lan: Lan) {
  beforeAll(async () => {
    lan.hub.ip(...REMOTE_POD.map((address) => `address add ${address} dev lo`));
    await once(lan.hub.start([process.execPath, "-e", ECHO]).stdout, "data");
  });
}

/** Returns the source addresses that the switch sees in connections to `targets`. */
export function seenAs(client: Namespace, targets: string[]) {
  return targets.map((target) => client.must(["bash", "-c", `cat </dev/tcp/${target}/${ECHO_PORT}`]));
}

/** Adds a routed pod. The switch has a way back to it, so it is answered with or without masquerade. */
export function addPod(node: LanNode) {
  const pod = node.pod();
  const at = (host: number) => [`10.244.${node.number}.${host}`, `fd00:10:244:${node.number}::${host}`];
  const [gateways, addresses] = [at(1), at(2)];
  const assign = ([v4, v6]: string[], link: string) => [
    `address add ${v4}/24 dev ${link}`,
    `address add ${v6}/64 dev ${link} nodad`,
    `link set ${link} up`,
  ];
  node.sh("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
  node.ip(`link add pod type veth peer name eth0 netns ${pod.name}`, ...assign(gateways, "pod"));
  pod.sh("echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad");
  pod.ip(...assign(addresses, "eth0"), ...gateways.map((gateway) => `route add default via ${gateway}`));
  node.lan.hub.ip(`route add ${node.subnet} via ${node.address}`, `route add ${node.subnetV6} via ${node.addressV6}`);
  return { pod, addresses };
}
