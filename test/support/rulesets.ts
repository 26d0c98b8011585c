// The firewall rules that other programs keep on a sound node. None of them stops a pod's traffic.
import type { Namespace } from "../../testbed/namespace.ts";

export type Variant = "nft" | "legacy";

/** Adds rules to an iptables table. Each chain that they name is made first, unless it is built in. */
export function iptablesRules(node: Namespace, program: string, table: string, text: string) {
  const lines = text.split("\n").map((line) => line.trim());
  const named = text.match(/(?<=-[AIjg] )(KUBE-|DOCKER|CNI-|ts-|ufw)[\w-]*/g) ?? [];
  const chains = [...new Set(named)].map((chain) => `:${chain} -`);
  node.must([`${program}-restore`, "--noflush"], { input: [`*${table}`, ...chains, ...lines, "COMMIT\n"].join("\n") });
}

export function nftRules(node: Namespace, text: string) {
  node.must(["nft", "-f", "-"], { input: text });
}

const FAMILIES = [
  { ip: "ip", program: "iptables", type: "ipv4_addr", pods: "10.244.0.0/16", loopback: "127.0.0.0/8" },
  { ip: "ip6", program: "ip6tables", type: "ipv6_addr", pods: "fd00:10:244::/56", loopback: "::1" },
];

const serviceAddress = (ip: string, n: number) =>
  ip === "ip" ? `10.96.${n >> 8}.${n & 255}` : `fd00:96::${n.toString(16)}`;
const endpoint = (ip: string, n: number) => (ip === "ip" ? `10.244.2.${n}` : `fd00:10:244:2::${n}`);
const numbers = (count: number) => Array.from({ length: count }, (_, i) => i + 1);

const DOCKER_REPLIES = "-o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT";
const DOCKER_ISOLATION = `-A DOCKER-ISOLATION-STAGE-1 -i docker0 ! -o docker0 -j DOCKER-ISOLATION-STAGE-2
  -A DOCKER-ISOLATION-STAGE-2 -o docker0 -j DROP`;

const dockerForward = (isolation: string) => `-I FORWARD -j DOCKER-FORWARD
  -A DOCKER-FORWARD -j DOCKER-CT
  -A DOCKER-FORWARD -j ${isolation}
  -A DOCKER-FORWARD -j DOCKER-BRIDGE
  -A DOCKER-FORWARD -i docker0 -j ACCEPT
  -A DOCKER-CT ${DOCKER_REPLIES}
  -A DOCKER-BRIDGE -o docker0 -j DOCKER
  -A DOCKER ! -i docker0 -o docker0 -j DROP`;

/** Docker's filter rules by its version. moby lists those of 28 and 29 in integration/network/bridge/iptablesdoc. */
const DOCKER_FILTERS = {
  27: `-I FORWARD -i docker0 -o docker0 -j ACCEPT
    -I FORWARD -i docker0 ! -o docker0 -j ACCEPT
    -I FORWARD -o docker0 -j DOCKER
    -I FORWARD ${DOCKER_REPLIES}
    -I FORWARD -j DOCKER-ISOLATION-STAGE-1
    ${DOCKER_ISOLATION}
    -A DOCKER-ISOLATION-STAGE-1 -j RETURN
    -A DOCKER-ISOLATION-STAGE-2 -j RETURN
    -A DOCKER-USER -j RETURN`,
  28: `${dockerForward("DOCKER-ISOLATION-STAGE-1")}\n${DOCKER_ISOLATION}`,
  29: dockerForward("DOCKER-INTERNAL"),
};

/** Docker's default bridge, with one published port. */
export function dockerRules(node: Namespace, variant: Variant, version: keyof typeof DOCKER_FILTERS) {
  const program = `iptables-${variant}`;
  if (version >= 28) iptablesRules(node, program, "raw", "-A PREROUTING -d 172.17.0.2/32 ! -i docker0 -j DROP");
  iptablesRules(
    node,
    program,
    "filter",
    `-P FORWARD DROP
     ${DOCKER_FILTERS[version]}
     -I FORWARD -j DOCKER-USER
     -I DOCKER -d 172.17.0.2/32 ! -i docker0 -o docker0 -p tcp -m tcp --dport 80 -j ACCEPT`,
  );
  iptablesRules(
    node,
    program,
    "nat",
    `-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
     -A OUTPUT ! -d 127.0.0.0/8 -m addrtype --dst-type LOCAL -j DOCKER
     -I POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
     -A DOCKER -i docker0 -j RETURN
     -A DOCKER ! -i docker0 -p tcp -m tcp --dport 8443 -j DNAT --to-destination 172.17.0.2:80`,
  );
}

/** Each Service has two endpoints, on node 2. `families` is 1 for IPv4 alone. */
export function kubeProxyIptables(node: Namespace, variant: Variant, services = 40, families = 2) {
  for (const { ip, program, pods, loopback } of FAMILIES.slice(0, families)) {
    iptablesRules(
      node,
      `${program}-${variant}`,
      "filter",
      `-I INPUT -j KUBE-FIREWALL
       -I INPUT -m conntrack --ctstate NEW -m comment --comment "kubernetes externally-visible service portals" -j KUBE-EXTERNAL-SERVICES
       -I INPUT -m comment --comment "kubernetes health check service ports" -j KUBE-NODEPORTS
       -I FORWARD -m conntrack --ctstate NEW -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
       -I FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
       -I OUTPUT -j KUBE-FIREWALL
       -I OUTPUT -m conntrack --ctstate NEW -j KUBE-SERVICES
       -A KUBE-FIREWALL ! -s ${loopback} -d ${loopback} -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP
       -A KUBE-FIREWALL -m mark --mark 0x8000/0x8000 -j DROP
       -A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
       -A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
       -A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
       -A KUBE-EXTERNAL-SERVICES -p tcp -m addrtype --dst-type LOCAL -m tcp --dport 30001 -j REJECT
       -A KUBE-SERVICES -d ${serviceAddress(ip, services + 1)} -p tcp -m comment --comment "shop/idle has no endpoints" -m tcp --dport 443 -j REJECT`,
    );
    const perService = numbers(services).flatMap((n) => {
      const comment = `-m comment --comment "shop/service-${n}:https cluster IP"`;
      const match = `-d ${serviceAddress(ip, n)} -p tcp ${comment} -m tcp --dport 443`;
      return [
        `-A KUBE-SERVICES ${match} -j KUBE-SVC-${n}`,
        `-A KUBE-SVC-${n} ! -s ${pods} ${match} -j KUBE-MARK-MASQ`,
        `-A KUBE-SVC-${n} -m statistic --mode random --probability 0.5 -j KUBE-SEP-${n}-2`,
        `-A KUBE-SVC-${n} -j KUBE-SEP-${n}-3`,
        ...[2, 3].flatMap((pod) => [
          `-A KUBE-SEP-${n}-${pod} -s ${endpoint(ip, pod)} -j KUBE-MARK-MASQ`,
          `-A KUBE-SEP-${n}-${pod} -p tcp -m tcp -j DNAT --to-destination ${ip === "ip" ? endpoint(ip, pod) : `[${endpoint(ip, pod)}]`}:8080`,
        ]),
      ];
    });
    iptablesRules(
      node,
      `${program}-${variant}`,
      "nat",
      `-I PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
       -I OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
       -I POSTROUTING -m comment --comment "kubernetes postrouting rules" -j KUBE-POSTROUTING
       -A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
       -A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
       -A KUBE-POSTROUTING -j MARK --set-xmark 0x4000/0x0
       -A KUBE-POSTROUTING -j MASQUERADE --random-fully
       -A KUBE-NODEPORTS -p tcp -m tcp --dport 30000 -j KUBE-SVC-1
       ${perService.join("\n")}
       -A KUBE-SERVICES ! -d ${loopback} -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS`,
    );
  }
}

export function kubeProxyNftables(node: Namespace, services = 40, families = 2) {
  for (const { ip, type, pods, loopback } of FAMILIES.slice(0, families)) {
    const serviceChains = numbers(services).map(
      (n) => `chain service-${n} {
        ${ip} daddr ${serviceAddress(ip, n)} tcp dport 443 ${ip} saddr != ${pods} jump mark-for-masquerade
        numgen random mod 2 vmap { 0 : goto endpoint-2, 1 : goto endpoint-3 }
      }`,
    );
    const endpointChains = [2, 3].map(
      (pod) => `chain endpoint-${pod} {
        ${ip} saddr ${endpoint(ip, pod)} jump mark-for-masquerade
        meta l4proto tcp dnat to ${ip === "ip" ? endpoint(ip, pod) : `[${endpoint(ip, pod)}]`}:8080
      }`,
    );
    const each = (element: (n: number) => string) => numbers(services).map(element).join(", ");
    const byPort = `type ${type} . inet_proto . inet_service : verdict`;
    nftRules(
      node,
      `table ${ip} kube-proxy {
      chain mark-for-masquerade { meta mark set meta mark | 0x4000; }
      chain reject-chain { reject; }
      ${[...endpointChains, ...serviceChains].join("\n")}
      set cluster-ips { type ${type}; elements = { ${each((n) => serviceAddress(ip, n))} }; }
      map service-ips { ${byPort}; elements = { ${each((n) => `${serviceAddress(ip, n)} . tcp . 443 : goto service-${n}`)} }; }
      map no-endpoint-services { ${byPort}; elements = { ${serviceAddress(ip, services + 1)} . tcp . 443 : goto reject-chain }; }
      map firewall-ips { ${byPort}; }
      map service-nodeports { type inet_proto . inet_service : verdict; elements = { tcp . 30000 : goto service-1 }; }
      chain services {
        ${ip} daddr . meta l4proto . th dport vmap @service-ips
        fib daddr type local ${ip} daddr != ${loopback} meta l4proto . th dport vmap @service-nodeports
      }
      chain masquerading { meta mark & 0x4000 == 0 return; meta mark set meta mark ^ 0x4000; masquerade fully-random; }
      chain firewall-check { ${ip} daddr . meta l4proto . th dport vmap @firewall-ips; }
      chain service-endpoints-check { ${ip} daddr . meta l4proto . th dport vmap @no-endpoint-services; }
      chain cluster-ips-check { ${ip} daddr @cluster-ips reject; ${ip} daddr { ${serviceAddress(ip, 0)}/${ip === "ip" ? 12 : 108} } drop; }
      chain filter-prerouting { type filter hook prerouting priority -110; ct state new jump firewall-check; }
      chain filter-input { type filter hook input priority -110; ct state new jump service-endpoints-check; }
      chain filter-forward { type filter hook forward priority -110; ct state new jump service-endpoints-check; ct state new jump cluster-ips-check; }
      chain filter-output { type filter hook output priority -110; ct state new jump service-endpoints-check; }
      chain nat-prerouting { type nat hook prerouting priority -100; jump services; }
      chain nat-output { type nat hook output priority -100; jump services; }
      chain nat-postrouting { type nat hook postrouting priority 100; jump masquerading; }
    }`,
    );
  }
}

/** kube-router's rules. A policy selects the first pod of node 1, and admits everyone but one network to every port. */
function k3sNetworkPolicy(node: Namespace, variant: Variant) {
  node.must(["ipset", "restore"], {
    input: `create KUBE-DST-SHOP hash:ip timeout 0\nadd KUBE-DST-SHOP 10.244.1.2
      create KUBE-SRC-SHOP hash:net timeout 0\nadd KUBE-SRC-SHOP 0.0.0.0/1\nadd KUBE-SRC-SHOP 128.0.0.0/1
      add KUBE-SRC-SHOP 198.51.100.0/24 nomatch\n`,
  });
  const perPod = [2, 3].map((n) => {
    const [pod, chain] = [`10.244.1.${n}/32`, `KUBE-POD-FW-${n}`];
    return `-A KUBE-ROUTER-FORWARD -d ${pod} -m physdev --physdev-is-bridged -j ${chain}
      -A KUBE-ROUTER-FORWARD -d ${pod} -j ${chain}
      -A KUBE-ROUTER-FORWARD -s ${pod} -j ${chain}
      -A KUBE-ROUTER-INPUT -s ${pod} -j ${chain}
      -A KUBE-ROUTER-OUTPUT -d ${pod} -j ${chain}
      -A ${chain} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
      -A ${chain} -m conntrack --ctstate INVALID -j DROP
      -A ${chain} -d ${pod} -m addrtype --src-type LOCAL -j ACCEPT
      -A ${chain} -s ${pod} -j KUBE-NWPLCY-DEFAULT
      -A ${chain} -d ${pod} -j KUBE-NWPLCY-${n === 2 ? "SHOP" : "DEFAULT"}
      -A ${chain} -m mark ! --mark 0x10000/0x10000 -m limit --limit 10/min --limit-burst 10 -j NFLOG --nflog-group 100
      -A ${chain} -m mark ! --mark 0x10000/0x10000 -j REJECT
      -A ${chain} -j MARK --set-xmark 0x0/0x10000
      -A ${chain} -j MARK --set-xmark 0x20000/0x20000`;
  });
  const admitted = "-m set --match-set KUBE-SRC-SHOP src -m set --match-set KUBE-DST-SHOP dst";
  const hooks = ["INPUT", "FORWARD", "OUTPUT"].map(
    (hook) => `-I ${hook} -m comment --comment "kube-router netpol" -j KUBE-ROUTER-${hook}
      -A KUBE-ROUTER-${hook} -m mark --mark 0x20000/0x20000 -j ACCEPT`,
  );
  iptablesRules(
    node,
    `iptables-${variant}`,
    "filter",
    `-A KUBE-ROUTER-INPUT -d 10.43.0.0/16 -j RETURN
     -A KUBE-ROUTER-INPUT -p tcp -m addrtype --dst-type LOCAL -m multiport --dports 30000:32767 -j RETURN
     -A KUBE-NWPLCY-DEFAULT -j MARK --set-xmark 0x10000/0x10000
     -A KUBE-NWPLCY-SHOP ${admitted} -j MARK --set-xmark 0x10000/0x10000
     -A KUBE-NWPLCY-SHOP ${admitted} -m mark --mark 0x10000/0x10000 -j RETURN
     ${[...perPod, ...hooks].join("\n")}`,
  );
}

/** With the pods' networks in the zone "trusted" and the tunnel's port open, as the guides for Kubernetes have it. */
function firewalld(node: Namespace) {
  const zones = (chain: string) => `ip saddr 10.244.0.0/16 goto ${chain}_trusted
    ip6 saddr fd00:10:244::/56 goto ${chain}_trusted
    iifname "eth0" goto ${chain}_public
    goto ${chain}_public`;
  const entry = `ct state { established, related } accept; ct status dnat accept; iifname "lo" accept; ct state invalid drop`;
  nftRules(
    node,
    `table inet firewalld {
    chain filter_IN_trusted { accept; }
    chain filter_FWD_trusted { accept; }
    chain filter_IN_public_allow {
      tcp dport 22 ct state { new, untracked } accept
      ip6 daddr fe80::/64 udp dport 546 ct state { new, untracked } accept
      udp dport 8472 ct state { new, untracked } accept
    }
    chain filter_IN_public { jump filter_IN_public_allow; meta l4proto { icmp, ipv6-icmp } accept; reject with icmpx admin-prohibited; }
    chain filter_FWD_public { oifname "eth0" accept; reject with icmpx admin-prohibited; }
    chain filter_INPUT_ZONES { ${zones("filter_IN")}; }
    chain filter_FORWARD_ZONES { ${zones("filter_FWD")}; }
    chain filter_PREROUTING { type filter hook prerouting priority filter + 10
      icmpv6 type { nd-router-advert, nd-neighbor-solicit } accept
      meta nfproto ipv6 fib saddr . mark . iif oif missing drop
    }
    chain filter_INPUT { type filter hook input priority filter + 10
      ${entry}; jump filter_INPUT_ZONES; reject with icmpx admin-prohibited
    }
    chain filter_FORWARD { type filter hook forward priority filter + 10
      ${entry}
      ip6 daddr { ::/96, ::ffff:0.0.0.0/96, 2002::/24, 2002:a00::/24, 2002:e000::/19 } reject with icmpv6 addr-unreachable
      jump filter_FORWARD_ZONES; reject with icmpx admin-prohibited
    }
    chain filter_OUTPUT { type filter hook output priority filter + 10; ct state { established, related } accept; oifname "lo" accept; }
    chain nat_POSTROUTING { type nat hook postrouting priority srcnat + 10; oifname "eth1" meta nfproto ipv4 masquerade; }
  }`,
  );
}

/** Enabled, with SSH limited and the tunnel's port allowed. flanneld's own chain lets the pods' traffic be forwarded. */
function ufw(node: Namespace, variant: Variant) {
  for (const { ip, program, pods } of FAMILIES) {
    const u = ip === "ip" ? "ufw" : "ufw6";
    const icmp = ip === "ip" ? "-p icmp -m icmp --icmp-type 8" : "-p ipv6-icmp -m icmp6 --icmpv6-type 128";
    const discovery = [135, 136].map(
      (type) => `-A ${u}-before-input -p ipv6-icmp -m icmp6 --icmpv6-type ${type} -m hl --hl-eq 255 -j ACCEPT`,
    );
    const ownFamily =
      ip === "ip"
        ? `-A ufw-before-input -j ufw-not-local
         -A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN
         -A ufw-not-local -m addrtype --dst-type MULTICAST -j RETURN
         -A ufw-not-local -j DROP`
        : `-I ufw6-before-forward -m rt --rt-type 0 -j DROP
         -I ufw6-before-input -m rt --rt-type 0 -j DROP
         ${discovery.join("\n")}`;
    iptablesRules(
      node,
      `${program}-${variant}`,
      "filter",
      `-P INPUT DROP
       -P FORWARD DROP
       -A INPUT -j ${u}-before-input
       -A INPUT -m limit --limit 3/min --limit-burst 10 -j LOG --log-prefix "[UFW BLOCK] "
       -A FORWARD -j ${u}-before-forward
       -A ${u}-before-input -i lo -j ACCEPT
       -A ${u}-before-input -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
       -A ${u}-before-input -m conntrack --ctstate INVALID -j DROP
       -A ${u}-before-input ${icmp} -j ACCEPT
       ${ownFamily}
       -A ${u}-before-input -j ${u}-user-input
       -A ${u}-before-forward -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
       -A ${u}-before-forward ${icmp} -j ACCEPT
       -A ${u}-before-forward -s ${pods} -j ACCEPT
       -A ${u}-before-forward -d ${pods} -j ACCEPT
       -A ${u}-user-input -p tcp -m tcp --dport 22 -m conntrack --ctstate NEW -m recent --set
       -A ${u}-user-input -p tcp -m tcp --dport 22 -m conntrack --ctstate NEW -m recent --update --seconds 30 --hitcount 6 -j REJECT
       -A ${u}-user-input -p tcp -m tcp --dport 22 -j ACCEPT
       -A ${u}-user-input -p udp -m udp --dport 8472 -j ACCEPT`,
    );
  }
}

function tailscale(node: Namespace, variant: Variant) {
  const program = `iptables-${variant}`;
  iptablesRules(
    node,
    program,
    "filter",
    `-I INPUT -j ts-input
     -I FORWARD -j ts-forward
     -A ts-input -s 100.101.102.103/32 -i lo -j ACCEPT
     -A ts-input -s 100.115.92.0/23 ! -i tailscale0 -j RETURN
     -A ts-input -s 100.64.0.0/10 ! -i tailscale0 -j DROP
     -A ts-input -p udp -m udp --dport 41641 -j ACCEPT
     -A ts-forward -i tailscale0 -j MARK --set-xmark 0x40000/0xff0000
     -A ts-forward -m mark --mark 0x40000/0xff0000 -j ACCEPT
     -A ts-forward -s 100.64.0.0/10 -o tailscale0 -j DROP
     -A ts-forward -o tailscale0 -j ACCEPT`,
  );
  iptablesRules(
    node,
    program,
    "mangle",
    `-A PREROUTING -m conntrack --ctstate RELATED,ESTABLISHED -j CONNMARK --restore-mark --nfmask 0xff0000 --ctmask 0xff0000
     -A OUTPUT -m conntrack --ctstate NEW -m mark ! --mark 0x0/0xff0000 -j CONNMARK --save-mark --nfmask 0xff0000 --ctmask 0xff0000`,
  );
  iptablesRules(
    node,
    program,
    "nat",
    "-I POSTROUTING -j ts-postrouting\n-A ts-postrouting -m mark --mark 0x40000/0xff0000 -j MASQUERADE",
  );
}

/** For the first two pods of node 1. */
function upstreamFirewall(node: Namespace, variant: Variant) {
  const perPod = [2, 3].map(
    (n) => `-A CNI-FORWARD -d 10.244.1.${n}/32 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
      -A CNI-FORWARD -s 10.244.1.${n}/32 -j ACCEPT`,
  );
  iptablesRules(
    node,
    `iptables-${variant}`,
    "filter",
    `-I FORWARD -m comment --comment "CNI firewall plugin rules" -j CNI-FORWARD
     -A CNI-FORWARD -m comment --comment "CNI firewall plugin admin overrides" -j CNI-ADMIN
     ${perPod.join("\n")}`,
  );
}

/** Beside flanneld's rules, in the same variant of iptables. */
export const SOUND_RULESETS: Record<string, (node: Namespace, variant: Variant) => void> = {
  Docker: (node, variant) => dockerRules(node, variant, 28),
  "kube-proxy with iptables": (node, variant) => kubeProxyIptables(node, variant),
  "kube-proxy with nftables": (node) => kubeProxyNftables(node),
  "k3s's network policy": k3sNetworkPolicy,
  firewalld,
  ufw,
  Tailscale: tailscale,
  "upstream's firewall plugin": upstreamFirewall,
};
