// What `flannelette doctor` costs on a node of a large cluster, with kube-proxy's rules in each of its modes.
import { join } from "node:path";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { flanneldScript, type Flanneld, V4 } from "../../testbed/flanneld.ts";
import { startIdleProgram } from "../../testbed/idle-program.ts";
import { STOCK_CONFIG } from "../../testbed/network.ts";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";
import { type Row, summariseCosts } from "../results.ts";
import type { Session } from "../session.ts";
import { addIptablesServices, addNftablesServices, host, peerSubnet, range } from "../services.ts";

/** Each Service has three rules in iptables. */
const FULL = { peers: 5000, pods: 110, services: 16_667 };
const QUICK = { peers: 20, pods: 4, services: 20 };

const FLANNELD: Flanneld = { backend: "vxlan", dualStack: false, masquerades: true, firewall: "iptables-nft" };

const NETWORK = "10.128.0.0/9";
const NODE_LIST = "/run/nodes.json";

const mac = (n: number): string =>
  `02:01:00:00:${Buffer.from([n >> 8]).toString("hex")}:${Buffer.from([n & 255]).toString("hex")}`;

/** Writes the Nodes as kubectl prints them, at about 13 kB each. */
function writeNodeList(node: ThrowawayNode, peers: number): void {
  const images = range(50).map((n) => ({
    names: [`example.invalid/shop/app-${n}@sha256:${"0".repeat(64)}`],
    sizeBytes: n,
  }));
  const item = (name: string, subnet: string, address: string, VtepMAC: string): object => {
    const announced = {
      "backend-type": "vxlan",
      "public-ip": address,
      "backend-data": JSON.stringify({ VNI: 1, VtepMAC }),
    };
    const annotations = Object.fromEntries(
      Object.entries(announced).map(([key, value]) => [`flannel.alpha.coreos.com/${key}`, value]),
    );
    const status = { addresses: [{ type: "InternalIP", address }], images };
    return { kind: "Node", metadata: { name, annotations }, spec: { podCIDRs: [`${subnet}.0/24`] }, status };
  };
  const others = range(peers).map((n) => item(`peer-${n}`, peerSubnet(n), host("172.30", n + 256), mac(n)));
  const items = [item("self", "10.244.1", "172.30.0.1", V4.mac(1)), ...others];
  node.write(NODE_LIST, JSON.stringify({ kind: "List", items }, undefined, 4));
}

/** The Services that doctor traces, as kube-proxy names them: the API's, and DNS's with an endpoint on each of two peers. */
const NEEDED = [
  { name: "default/kubernetes", address: "10.97.0.1", protocol: "tcp", port: 443, endpoints: ["172.30.1.0:6443"] },
  ...["udp", "tcp"].map((protocol) => {
    const endpoints = range(2).map((n) => `${peerSubnet(n)}.2:53`);
    return { name: "kube-system/kube-dns", address: "10.97.0.10", protocol, port: 53, endpoints };
  }),
];

function addNeededToIptables(node: ThrowawayNode): void {
  const lines = NEEDED.flatMap(({ name, address, protocol, port, endpoints }, n) => [
    `:KUBE-SVC-NEEDED-${n} -`,
    `-A KUBE-SERVICES -d ${address} -p ${protocol} -m comment --comment "${name}:${protocol} cluster IP" --dport ${port} -j KUBE-SVC-NEEDED-${n}`,
    ...endpoints.map((to, position) => {
      const chance = position + 1 < endpoints.length ? "-m statistic --mode random --probability 0.5" : "";
      return `-A KUBE-SVC-NEEDED-${n} -p ${protocol} ${chance} -j DNAT --to-destination ${to}`;
    }),
  ]);
  node.must(["iptables-nft-restore", "--noflush"], { input: ["*nat", ...lines, "COMMIT\n"].join("\n") });
}

function addNeededToNftables(node: ThrowawayNode): void {
  const lines = NEEDED.flatMap(({ name, address, protocol, port, endpoints }) => {
    const chain = `service-HASH-${name}/${protocol}/port`;
    const choices = endpoints.map((_, n) => `${n} : goto ${chain}-${n}`).join(", ");
    return [
      ...endpoints.map((to, n) => `add chain ip kube-proxy ${chain}-${n} { meta l4proto ${protocol} dnat to ${to}; }`),
      `add chain ip kube-proxy ${chain}`,
      `add rule ip kube-proxy ${chain} numgen random mod ${endpoints.length} vmap { ${choices} }`,
      `add element ip kube-proxy service-ips { ${address} . ${protocol} . ${port} : goto ${chain} }`,
    ];
  });
  node.must(["nft", "-f", "-"], { input: `${lines.join("\n")}\n` });
}

function joinPeers(node: ThrowawayNode, count: number): void {
  node.ip(
    "link add eth0 type veth peer name eth0 netns " + node.pod("world").name,
    "address add 172.30.0.1/16 dev eth0",
    "link set eth0 up",
    "route add default via 172.30.0.254",
    "netns exec world ip link set eth0 up",
  );
  node.sh(flanneldScript(FLANNELD, 1, []).replaceAll(V4.network, NETWORK));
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

export async function doctor(session: Session): Promise<Row[]> {
  const size = session.isQuick ? QUICK : FULL;
  const rig = await session.ourRig();
  const { node } = rig;
  node.sh(`sed -i 's|^FLANNEL_NETWORK=.*|FLANNEL_NETWORK=${NETWORK}|' /run/flannel/subnet.env`);
  node.write("/etc/cni/net.d/10-flannel.conf", JSON.stringify(STOCK_CONFIG));
  node.sh('for name in flannel loopback; do ln -s "$1/flannel" /opt/cni/bin/$name; done', rig.contender.directory);
  joinPeers(node, size.peers);
  startIdleProgram(node, "flanneld");
  writeNodeList(node, size.peers);
  await rig.add(node.pods(size.pods));

  const [peers, pods, services] = [size.peers, size.pods, size.services].map((count) => count.toLocaleString("en-US"));
  const measure = async (mode: string, ...args: string[]): Promise<Row> => {
    await session.settle();
    const call = { argv: [join(CHECKOUT, "dist/flannelette"), "doctor", ...args], env: rig.env };
    const samples = await rig.run(range(session.size.trials).map(() => call));
    // The driver joins the lines of the output.
    if (
      !samples.every(
        ({ output }) => output.includes(`${size.peers} peers`) && /services +ok.*no problems found$/.test(output),
      )
    ) {
      throw new Error(`doctor did not trace the whole node: ${samples[0]?.output}`);
    }
    const work = `doctor: ${peers} peers, ${pods} pods, ${services} Services in ${mode} mode`;
    if (args.length > 0)
      return { id: "doctor.nodes", work: `${work}, with the list of Nodes`, unit: "ms", ours: summariseCosts(samples) };
    return { id: `doctor.${mode}`, work, unit: "ms", ours: summariseCosts(samples) };
  };
  session.progress("Services in nftables mode");
  addNftablesServices(node, size.services);
  addNeededToNftables(node);
  const nftables = await measure("nftables");
  node.must(["nft", "delete", "table", "ip", "kube-proxy"]);
  session.progress("Services in iptables mode");
  addIptablesServices(node, size.services);
  addNeededToIptables(node);
  return [await measure("iptables"), nftables, await measure("iptables", "--nodes", NODE_LIST)];
}
