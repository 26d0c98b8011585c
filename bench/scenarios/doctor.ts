// What `flannelette doctor` costs on a node of a large cluster, with kube-proxy's rules in each of its modes.
import { join } from "node:path";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { flanneldScript, type Flanneld } from "../../testbed/flanneld.ts";
import { STOCK_CONFIG } from "../../testbed/network.ts";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";
import { type Row, summariseCosts } from "../results.ts";
import type { Session } from "../session.ts";

const FULL = { peers: 5000, pods: 250, services: 10_000 };
const QUICK = { peers: 20, pods: 4, services: 20 };

const FLANNELD: Flanneld = { backend: "vxlan", dualStack: false, masquerades: true, firewall: "iptables-nft" };

const range = (count: number): number[] => Array.from({ length: count }, (_, n) => n);
/** The nth address after a.b.0.0. */
const host = (network: string, n: number): string => `${network}.${n >> 8}.${n & 255}`;
/** The nth /24 of 10.128.0.0/9, without its last byte. The node's own is 10.244.1. */
const peerSubnet = (n: number): string => `10.${128 + (n >> 8)}.${n & 255}`;

function joinPeers(node: ThrowawayNode, count: number): void {
  const mac = (n: number): string => `02:01:00:00:${(n >> 8).toString(16)}:${(n & 255).toString(16)}`;
  node.ip(
    "link add eth0 type veth peer name eth0 netns " + node.pod("world").name,
    "address add 172.30.0.1/16 dev eth0",
    "link set eth0 up",
    "route add default via 172.30.0.254",
    "netns exec world ip link set eth0 up",
  );
  node.sh(flanneldScript(FLANNELD, 1, []));
  node.ip(
    ...range(count).flatMap((n) => [
      `neighbour add ${peerSubnet(n)}.0 lladdr ${mac(n)} dev flannel.1 nud permanent`,
      `route add ${peerSubnet(n)}.0/24 via ${peerSubnet(n)}.0 dev flannel.1 onlink`,
    ]),
  );
  const entries = range(count).map(
    (n) => `fdb add ${mac(n)} dev flannel.1 dst ${host("172.30", n + 256)} self permanent\n`,
  );
  node.must(["bridge", "-batch", "-"], { input: entries.join("") });
}

/** One rule of KUBE-SERVICES, a chain and an endpoint's chain for each Service. */
function addIptablesServices(node: ThrowawayNode, count: number): void {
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
function addNftablesServices(node: ThrowawayNode, count: number): void {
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

export async function doctor(session: Session): Promise<Row[]> {
  const size = session.isQuick ? QUICK : FULL;
  const rig = await session.ourRig();
  const { node } = rig;
  node.sh("sed -i 's|^FLANNEL_NETWORK=.*|FLANNEL_NETWORK=10.128.0.0/9|' /run/flannel/subnet.env");
  node.write("/etc/cni/net.d/10-flannel.conf", JSON.stringify(STOCK_CONFIG));
  node.sh('for name in flannel loopback; do ln -s "$1/flannel" /opt/cni/bin/$name; done', rig.contender.directory);
  joinPeers(node, size.peers);
  await rig.add(node.pods(size.pods));

  const [peers, pods, services] = [size.peers, size.pods, size.services].map((count) => count.toLocaleString("en-US"));
  const measure = async (mode: string): Promise<Row> => {
    await session.settle();
    const call = { argv: [join(CHECKOUT, "dist/flannelette"), "doctor"], env: rig.env };
    const samples = await rig.run(range(session.size.trials).map(() => call));
    if (!samples.every(({ output }) => output.includes(`${size.peers} peers`) && !output.includes("not judged"))) {
      throw new Error(`doctor did not trace the whole node: ${samples[0]?.output}`);
    }
    const work = `doctor: ${peers} peers, ${pods} pods, ${services} Services in ${mode} mode`;
    return { id: `doctor.${mode}`, work, unit: "ms", ours: summariseCosts(samples) };
  };
  session.progress("Services in nftables mode");
  addNftablesServices(node, size.services);
  const nftables = await measure("nftables");
  node.must(["nft", "delete", "table", "ip", "kube-proxy"]);
  session.progress("Services in iptables mode");
  addIptablesServices(node, size.services);
  return [await measure("iptables"), nftables];
}
