// What `flannelette doctor` costs on a node of a large cluster, with kube-proxy's rules in each of its modes.
import { join } from "node:path";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { flanneldScript, type Flanneld } from "../../testbed/flanneld.ts";
import { STOCK_CONFIG } from "../../testbed/network.ts";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";
import { type Row, summariseCosts } from "../results.ts";
import type { Session } from "../session.ts";
import { addIptablesServices, addNftablesServices, host, peerSubnet, range } from "../services.ts";

const FULL = { peers: 5000, pods: 250, services: 10_000 };
const QUICK = { peers: 20, pods: 4, services: 20 };

const FLANNELD: Flanneld = { backend: "vxlan", dualStack: false, masquerades: true, firewall: "iptables-nft" };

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
