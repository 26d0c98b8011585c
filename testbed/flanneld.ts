// What flanneld sets up on node N of a cluster, as shell commands. Running them again is a restart of flanneld.

export type Backend = "vxlan" | "host-gw";

export interface Flanneld {
  readonly backend: Backend;
  readonly dualStack: boolean;
  /** Its --ip-masq. Without it, the plugin masquerades. */
  readonly masquerades: boolean;
  /** What it writes its rules with. */
  readonly firewall: "iptables-nft" | "iptables-legacy" | "nftables";
}

export const V4 = {
  version: 4,
  tunnel: "flannel.1",
  network: "10.244.0.0/16",
  multicast: "224.0.0.0/4",
  length: 24,
  flags: "",
  nodeAddress: (n: number) => `172.30.0.${n}`,
  /** Host 0 is the tunnel's address, and host 1 the gateway. */
  podAddress: (n: number, host: number) => `10.244.${n}.${host}`,
  mac: (n: number) => `02:00:00:00:01:0${n}`,
};

export const V6: typeof V4 = {
  version: 6,
  tunnel: "flannel-v6.1",
  network: "fd00:10:244::/56",
  multicast: "ff00::/8",
  length: 64,
  flags: "nodad",
  nodeAddress: (n) => `fd00:30::${n}`,
  podAddress: (n, host) => `fd00:10:244:${n}::${host || ""}`,
  mac: (n) => `02:00:00:00:06:0${n}`,
};

type Family = typeof V4;

export function familiesOf({ dualStack }: Flanneld): Family[] {
  return dualStack ? [V4, V6] : [V4];
}

/** VXLAN takes 50 bytes of the uplink's 1500 over IPv4, and 70 over IPv6. */
function podMtu({ backend, dualStack }: Flanneld): number {
  if (backend === "host-gw") return 1500;
  return dualStack ? 1430 : 1450;
}

export function subnetEnvOf(flanneld: Flanneld, self: number): Record<string, string | number | boolean> {
  const v6 = { FLANNEL_IPV6_NETWORK: V6.network, FLANNEL_IPV6_SUBNET: `${V6.podAddress(self, 1)}/64` };
  return {
    FLANNEL_NETWORK: V4.network,
    FLANNEL_SUBNET: `${V4.podAddress(self, 1)}/24`,
    ...(flanneld.dualStack ? v6 : {}),
    FLANNEL_MTU: podMtu(flanneld),
    FLANNEL_IPMASQ: flanneld.masquerades,
  };
}

/** What flanneld tells the other nodes, through the annotations of its own Node. */
export function nodeAnnotations(flanneld: Flanneld, self: number): Record<string, string> {
  const backendData = ({ mac }: Family): string =>
    JSON.stringify(flanneld.backend === "vxlan" ? { VNI: 1, VtepMAC: mac(self) } : null);
  const values = {
    "kube-subnet-manager": "true",
    "backend-type": flanneld.backend,
    "public-ip": V4.nodeAddress(self),
    "backend-data": backendData(V4),
    ...(flanneld.dualStack ? { "public-ipv6": V6.nodeAddress(self), "backend-v6-data": backendData(V6) } : {}),
  };
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [`flannel.alpha.coreos.com/${key}`, value]));
}

function vxlan(family: Family, mtu: number, self: number, peers: readonly number[]): string[] {
  const { tunnel, nodeAddress, podAddress, mac, length, flags } = family;
  const settings = `id 1 local ${nodeAddress(self)} dev eth0 dstport 8472 nolearning`;
  return [
    `[ -e /sys/class/net/${tunnel} ] || ip link add ${tunnel} address ${mac(self)} mtu ${mtu} type vxlan ${settings}`,
    // A link that comes up long after it got its address looks as if it had been set down, and a busy machine is slow.
    `ip link set ${tunnel} up`,
    `ip address replace ${podAddress(self, 0)} dev ${tunnel} ${flags}`,
    ...peers.flatMap((peer) => [
      `ip neighbour replace ${podAddress(peer, 0)} lladdr ${mac(peer)} dev ${tunnel} nud permanent`,
      `bridge fdb replace ${mac(peer)} dev ${tunnel} dst ${nodeAddress(peer)} self permanent`,
      `ip route replace ${podAddress(peer, 0)}/${length} via ${podAddress(peer, 0)} dev ${tunnel} onlink`,
    ]),
  ];
}

function hostGateway({ nodeAddress, podAddress, length }: Family, peers: readonly number[]): string[] {
  return peers.map((peer) => `ip route replace ${podAddress(peer, 0)}/${length} via ${nodeAddress(peer)} dev eth0`);
}

function iptablesRules(flanneld: Flanneld, family: Family, subnet: string): string[] {
  const { network, multicast } = family;
  const program = family.version === 4 ? flanneld.firewall : flanneld.firewall.replace("ip", "ip6");
  const chain = (table: string, hook: string, name: string, rules: string[]): string[] => [
    `${program}-restore --noflush <<END`,
    ...[`*${table}`, `:${name} -`, ...rules.map((rule) => `-A ${name} ${rule}`), "COMMIT", "END"],
    `${program} -t ${table} -C ${hook} -j ${name} 2>/dev/null || ${program} -t ${table} -A ${hook} -j ${name}`,
  ];
  const forward = chain("filter", "FORWARD", "FLANNEL-FWD", [`-s ${network} -j ACCEPT`, `-d ${network} -j ACCEPT`]);
  const masquerade = chain("nat", "POSTROUTING", "FLANNEL-POSTRTG", [
    "-m mark --mark 0x4000/0x4000 -j RETURN",
    `-s ${subnet} -d ${network} -j RETURN`,
    `-s ${network} -d ${subnet} -j RETURN`,
    `! -s ${network} -d ${subnet} -j RETURN`,
    `-s ${network} ! -d ${multicast} -j MASQUERADE --random-fully`,
    `! -s ${network} -d ${network} -j MASQUERADE --random-fully`,
  ]);
  return flanneld.masquerades ? [...forward, ...masquerade] : forward;
}

function nftablesRules(flanneld: Flanneld, { version, network, multicast }: Family, subnet: string): string[] {
  const ip = version === 4 ? "ip" : "ip6";
  const table = `table ${ip} flannel-ipv${version}`;
  const masquerade = `chain postrtg { type nat hook postrouting priority srcnat
    meta mark 0x4000 return
    ${ip} saddr ${subnet} ${ip} daddr ${network} return
    ${ip} saddr ${network} ${ip} daddr ${subnet} return
    ${ip} saddr != ${subnet} ${ip} daddr ${network} return
    ${ip} saddr ${network} ${ip} daddr != ${multicast} masquerade fully-random
    ${ip} saddr != ${network} ${ip} daddr ${network} masquerade fully-random
  }`;
  const forward = `chain forward { type filter hook forward priority filter
    ${ip} saddr ${network} accept
    ${ip} daddr ${network} accept
  }`;
  const chains = flanneld.masquerades ? [forward, masquerade] : [forward];
  return ["nft -f - <<END", `add ${table}`, `flush ${table}`, `${table} {`, ...chains, "}", "END"];
}

export function flanneldScript(flanneld: Flanneld, self: number, peers: readonly number[]): string {
  const rules = flanneld.firewall === "nftables" ? nftablesRules : iptablesRules;
  const lines = familiesOf(flanneld).flatMap((family) => [
    ...(flanneld.backend === "vxlan" ? vxlan(family, podMtu(flanneld), self, peers) : hostGateway(family, peers)),
    ...rules(flanneld, family, `${family.podAddress(self, 0)}/${family.length}`),
  ]);
  return lines.join("\n");
}
