// The rules that kube-proxy makes for a large cluster, in each of its modes.
import type { ThrowawayNode } from "../testbed/throwaway-node.ts";

export const range = (count: number): number[] => Array.from({ length: count }, (_, n) => n);
/** The nth address after a.b.0.0. */
export const host = (network: string, n: number): string => `${network}.${n >> 8}.${n & 255}`;
/** The nth /24 of 10.128.0.0/9, without its last byte. The node's own is 10.244.1. */
export const peerSubnet = (n: number): string => `10.${128 + (n >> 8)}.${n & 255}`;

/** One rule of KUBE-SERVICES, a chain and an endpoint's chain for each Service. */
export function addIptablesServices(node: ThrowawayNode, count: number): void {
  const service = (n: number): string[] => [
    `:KUBE-SVC-${n} -`,
    `:KUBE-SEP-${n} -`,
    `-A KUBE-SERVICES -d ${host("10.96", n)}/32 -p tcp -m comment --comment "shop/svc-${n} cluster IP" --dport 80 -j KUBE-SVC-${n}`,
    `-A KUBE-SVC-${n} -j KUBE-SEP-${n}`,
    `-A KUBE-SEP-${n} -p tcp -j DNAT --to-destination ${peerSubnet(n >> 1)}.2:8080`,
  ];
  const restore = (lines: readonly string[]): string =>
    node.must(["iptables-nft-restore", "--noflush"], { input: ["*nat", ...lines, "COMMIT\n"].join("\n") });
  restore([":KUBE-SERVICES -", "-I PREROUTING -j KUBE-SERVICES", "-I OUTPUT -j KUBE-SERVICES"]);
  inBatches(count, (numbers) => restore(numbers.flatMap(service)));
}

/** A verdict map, a set and a chain for each Service. */
export function addNftablesServices(node: ThrowawayNode, count: number): void {
  const nft = (body: string): string => node.must(["nft", "-f", "-"], { input: `table ip kube-proxy {\n${body}\n}\n` });
  const declared = "map service-ips { type ipv4_addr . inet_proto . inet_service : verdict;";
  nft(`${declared} }
    set cluster-ips { type ipv4_addr; }
    chain services { ip daddr . meta l4proto . th dport vmap @service-ips; }
    chain nat-prerouting { type nat hook prerouting priority dstnat; jump services; }
    chain nat-output { type nat hook output priority -100; jump services; }
    chain filter-forward { type filter hook forward priority -110; ct state new ip daddr @cluster-ips reject; }`);
  inBatches(count, (numbers) => {
    const chains = numbers.map((n) => `chain service-${n} { meta l4proto tcp dnat to ${peerSubnet(n >> 1)}.2:8080; }`);
    const verdicts = numbers.map((n) => `${host("10.96", n)} . tcp . 80 : goto service-${n}`);
    const addresses = numbers.map((n) => host("10.96", n));
    return nft(`${chains.join("\n")}
      ${declared} elements = { ${verdicts.join(", ")} }; }
      set cluster-ips { type ipv4_addr; elements = { ${addresses.join(", ")} }; }`);
  });
}

/** Outside the initial user namespace, a transaction has to fit the socket's default buffer. */
function inBatches(count: number, load: (numbers: number[]) => string): void {
  const BATCH = 100;
  for (let start = 0; start < count; start += BATCH) load(range(Math.min(BATCH, count - start)).map((n) => start + n));
}
