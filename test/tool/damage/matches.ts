// Conditions of firewall rules, in the words of both programs, that tell the rig's packets apart.
import { V4 } from "../../../testbed/flanneld.ts";
import { INTERNET } from "../cluster.ts";
import { API_PORT, HOST_PORT, HTTPS_PORT, POD_PORT } from "./rig.ts";

export type Family = typeof V4;

export interface Match {
  /** Undefined where only the other program has such a match. */
  iptables: string | undefined;
  nft: string | undefined;
  /** The interface that it needs the hook to know. */
  needs?: "in" | "out";
}

export function matchesFor(family: Family): Match[] {
  const { podAddress, nodeAddress, network, length, tunnel } = family;
  const isV4 = family === V4;
  const ip = isV4 ? "ip" : "ip6";
  const [pod, other, remote] = [podAddress(1, 2), podAddress(1, 3), podAddress(2, 2)];
  const peerSubnet = `${podAddress(2, 0)}/${length}`;
  const internet = isV4 ? INTERNET.v4 : INTERNET.v6;
  const services = isV4 ? "10.96.0.0/16" : "fd00:96::/112";
  const both = (iptables?: string, nft?: string, needs?: Match["needs"]) => ({ iptables, nft, needs });
  return [
    both(`-s ${pod}`, `${ip} saddr ${pod}`),
    both(`-d ${other}`, `${ip} daddr ${other}`),
    both(`-s ${peerSubnet}`, `${ip} saddr ${peerSubnet}`),
    both(`-s ${network}`, `${ip} saddr ${network}`),
    both(`! -d ${network}`, `${ip} daddr != ${network}`),
    both(`-d ${nodeAddress(2)}`, `${ip} daddr ${nodeAddress(2)}`),
    both(`-m iprange --dst-range ${other}-${remote}`, `${ip} daddr ${other}-${remote}`),
    both(undefined, `${ip} daddr { ${pod}, ${peerSubnet} }`),
    both(undefined, `${ip} saddr != { ${other}, ${remote} }`),
    both(undefined, `${ip} daddr . tcp dport { ${pod} . ${POD_PORT}, ${internet} . 80 }`),
    both(undefined, `${ip} daddr . tcp dport { ${peerSubnet} . 8000-8999 }`),
    both("-i cni0", 'iifname "cni0"', "in"),
    both("! -i eth0", 'iifname != "eth0"', "in"),
    both("-o flannel+", 'oifname "flannel*"', "out"),
    both("-o eth0", 'oif "eth0"', "out"),
    both(undefined, `iifname { "eth0", "${tunnel}" }`, "in"),
    both("-p udp", "meta l4proto udp"),
    both("! -p tcp", "meta l4proto != tcp"),
    both("-p udp --dport 8472", "udp dport 8472"),
    both(`-p tcp --dport ${POD_PORT}`, `tcp dport ${POD_PORT}`),
    both(`-p tcp --dport ${API_PORT}`, `tcp dport ${API_PORT}`),
    both(`-m conntrack --ctorigdst ${services}`, `ct original ${ip} daddr ${services}`),
    both(`-p tcp --sport ${HTTPS_PORT}`, `tcp sport ${HTTPS_PORT}`),
    both("-p tcp ! --dport 1:1023", "tcp dport > 1023"),
    both(`-p tcp -m multiport --dports 22,400:500,${HOST_PORT}`, `tcp dport { 22, 400-500, ${HOST_PORT} }`),
    both("-p tcp --syn", "tcp flags & (syn | ack) == syn"),
    both(
      isV4 ? "-p icmp --icmp-type 8" : "-p icmpv6 --icmpv6-type 128",
      `${isV4 ? "icmp" : "icmpv6"} type echo-request`,
    ),
    both("-m conntrack --ctstate NEW", "ct state new"),
    both("-m state --state RELATED,ESTABLISHED", "ct state established,related"),
    both("-m conntrack --ctstate INVALID", "ct state invalid"),
    both("-m conntrack --ctstate DNAT", "ct status dnat"),
    both(`-m conntrack --ctorigdstport ${HOST_PORT}`, `meta l4proto tcp ct original proto-dst ${HOST_PORT}`),
    both(`-m conntrack --ctorigsrc ${other} --ctdir REPLY`, `ct original ${ip} saddr ${other} ct direction reply`),
    both("-m mark --mark 0x10/0x30", "meta mark & 0x30 == 0x10"),
    both("-m connmark ! --mark 0x10", "ct mark != 0x10"),
    both("-m addrtype --dst-type LOCAL", "fib daddr type local"),
    both("-m addrtype ! --src-type LOCAL", "fib saddr type != local"),
    both("-m physdev --physdev-is-bridged", undefined, "out"),
    both("-m physdev --physdev-in veth+", undefined, "in"),
    both(`-s ${other} -m comment --comment 'not "-j ACCEPT"'`, `${ip} saddr ${other} counter`),
  ];
}
