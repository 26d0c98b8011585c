// The cluster that the chaos test damages: four nodes with pods, a real API server, and a real Prometheus with our alerts.
import { join } from "node:path";
import { expect } from "vitest";
import { CHECKOUT } from "../../../scripts/lib/paths.ts";
import { answer, tcp } from "../../support/host-ports.ts";
import {
  configOf,
  eventually,
  expectReach,
  HEALTH_PORT,
  installPlugin,
  type Kubernetes,
  type Lan,
  type LanNode,
  moveBehindRouter,
  NO_RESYNC,
  runPod,
  SERVER,
  startFlanneld,
  startTraffic,
  startUpstream,
  UPSTREAM_DAEMON,
} from "../support/index.ts";
import { request } from "../support/request.ts";

/** Things of the administrator's that lie close to flannel's, and have to survive. */
const FOREIGN_STATE = `
  ip link add theirs up type vxlan id 77 dstport 4789 dev eth0
  bridge fdb add 02:00:00:00:77:01 dev theirs dst 172.30.0.250
  ip route add 10.244.250.0/24 dev theirs proto static
  ip route add blackhole 10.244.251.0/24
  nft 'add table inet theirs; add chain inet theirs in { type filter hook input priority 5; }; add rule inet theirs in tcp dport 23 drop'
  iptables-nft -A INPUT -p tcp --dport 25 -j DROP`;

/** Prints all that the node's network is made of, in a form that does not depend on the order of its making. */
const DESCRIBE = `{
  ip -o -d link | sed -E 's/^[0-9]+: //; s/ (bridge_slave|bridge forward_delay).*( hairpin [a-z]+).*/\\2/; s/ bridge forward_delay.*//; /^cni0/s/ link.ether.*//'
  ip -o -4 address | cut -d' ' -f2-; ip route; ip neighbour show nud permanent; bridge fdb | grep ' dst '
  cat /proc/sys/net/ipv4/ip_forward
  iptables-nft-save | grep -e ^-A -e '^:.* DROP' | sed 's/ \\[.*//'
  nft --stateless list table inet theirs; nft --stateless list table ip flannel-ipv4
} 2>/dev/null | sort`;

export class Member {
  readonly node: LanNode;
  readonly pod: ReturnType<typeof runPod>;
  readonly usesNftables: boolean;

  constructor(node: LanNode, usesNftables: boolean) {
    this.node = node;
    this.usesNftables = usesNftables;
    this.pod = runPod(node, [tcp(8080)]);
    node.write("/run/describe", DESCRIBE);
  }

  describe() {
    return this.node.sh(". /run/describe");
  }
}

async function startPrometheus(lan: Lan, nodes: LanNode[]) {
  const port = lan.newPort();
  // The IPv6 addresses stay when a node's IPv4 address changes.
  const targets = nodes.map((node) => `[${node.addressV6}]:${HEALTH_PORT}`);
  const config = {
    global: { scrape_interval: "1s", scrape_timeout: "1s", evaluation_interval: "1s" },
    rule_files: [join(CHECKOUT, "deploy/metrics/alerts.yaml")],
    scrape_configs: [{ job_name: "flannelette", static_configs: [{ targets }] }],
  };
  lan.hub.write("/run/prometheus.yaml", JSON.stringify(config));
  const options = ["--config.file=/run/prometheus.yaml", "--storage.tsdb.path=/run/tsdb", "--log.level=error"];
  lan.hub.start(["prometheus", ...options, `--web.listen-address=${SERVER}:${port}`]);
  const socketPath = await lan.wayTo(SERVER, port);
  const query = async (expression: string) => {
    const { body } = await request({ socketPath, path: `/api/v1/query?query=${encodeURIComponent(expression)}` });
    return JSON.parse(body).data.result;
  };
  await eventually(async () => expect(await query("flannelette_daemon_ready == 1")).toHaveLength(nodes.length));
  /** Lists the alerts whose condition holds, each with its labels. Mends are this test's doing, and so no news. */
  return async () => {
    const alerts = await query('ALERTS{alertname!="FlanneletteKeepsMending"}');
    return alerts.map(({ metric }) =>
      [metric.alertname, metric.id, metric.peer, metric.loss].filter(Boolean).join(" "),
    );
  };
}

/** Two nodes route each other directly, the second in nftables mode. The third is behind a router. The fourth is left unharmed. */
export async function startCluster(lan: Lan, kubernetes: Kubernetes) {
  const nodes = await Array.fromAsync({ length: 4 }, () => kubernetes.addNode());
  moveBehindRouter(lan, nodes[2]);
  const ours = UPSTREAM_DAEMON ? nodes.slice(0, 3) : nodes;
  const members: Member[] = [];
  const daemons = [];
  for (const node of nodes) {
    const usesNftables = node === nodes[1];
    const config = { ...configOf("vxlan", { DirectRouting: true }), EnableNFTables: usesNftables };
    const launches = [await kubernetes.inCluster(node), installPlugin(node), { config }];
    node.sh(`echo 1 >/proc/sys/net/ipv6/conf/eth0/keep_addr_on_down; ${FOREIGN_STATE}`);
    if (ours.includes(node)) daemons.push(startFlanneld(node, ...launches, NO_RESYNC));
    else await startUpstream(node, ...launches);
    await eventually(() => node.read("/run/flannel/subnet.env"));
    members.push(new Member(node, usesNftables));
  }
  for (const { pod } of members) await answer(pod, "pod");
  const alerts = await startPrometheus(lan, ours);
  for (const one of members) for (const other of members) if (one !== other) await expectReach(one.pod, other.pod);
  await eventually(async () => {
    const direct = await Promise.all(daemons.slice(0, 3).map((daemon) => daemon.metrics()));
    expect(direct.map((metrics) => metrics.direct_subnets)).toEqual([2, 2, 0]);
  });
  const traffic = members.map((member, position) => startTraffic(member.pod, members[(position + 1) % 4].pod, 0.02));
  return { lan, kubernetes, members, victims: members.slice(0, 3), daemons, alerts, traffic };
}

export type ChaosCluster = Awaited<ReturnType<typeof startCluster>>;
