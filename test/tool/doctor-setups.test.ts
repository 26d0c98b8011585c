// Distributions, runtimes and backends other than the stock ones: no false alarm, and fixes in their own terms.
import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { V4 } from "../../testbed/flanneld.ts";
import { startIdleProgram } from "../../testbed/idle-program.ts";
import {
  cnitool,
  DUAL_STACK,
  expectReachable,
  expectUnreachable,
  IPV4,
  STOCK_CONFIG,
  tcp,
  type TestNode,
} from "../support/index.ts";
import { INTERNET, newCluster } from "./cluster.ts";
import { clusterWithPods, runFix } from "./fixes.ts";
import { startIdleKubelet } from "./kube-proxy.ts";
import {
  addPods,
  CONFLIST,
  expectHealthy,
  expectProblem,
  expectWarning,
  idsOf,
  stockNode,
  TOOL,
  tool,
  toolJson,
} from "./support.ts";

const K3S = "/var/lib/rancher/k3s";

/** Moves the config and the plugins to where k3s has them. */
function becomeK3s(node: TestNode) {
  node.sh(
    `mkdir -p ${K3S}/agent/etc/cni/net.d ${K3S}/data; mv ${CONFLIST} ${K3S}/agent/etc/cni/net.d; ln -s /opt/cni/bin ${K3S}/data/cni`,
  );
}

describe("the command that restarts flanneld", () => {
  const BY_LABEL = "delete pod -l app=flannel --field-selector spec.nodeName=";
  test.for<[string, (node: TestNode) => unknown, string]>([
    ["a k3s agent", becomeK3s, "systemctl restart k3s-agent "],
    [
      "a k3s server under OpenRC",
      (node) => [becomeK3s(node), node.sh(`mkdir ${K3S}/server /run/openrc`)],
      "rc-service k3s restart ",
    ],
    ["RKE2", (node) => node.sh("mkdir -p /var/lib/rancher/rke2/agent"), `kubectl -n kube-system ${BY_LABEL}`],
    [
      "a Node with a name of its own",
      (node) => startIdleKubelet(node, "--hostname-override=worker-7"),
      `${BY_LABEL}worker-7 `,
    ],
    [
      "a pod in another namespace",
      (node) => startIdleProgram(node, "flanneld-amd64", [], { POD_NAMESPACE: "net", POD_NAME: "flannel-x7" }),
      "kubectl -n net delete pod flannel-x7 ",
    ],
    [
      "a service",
      (node) => node.sh("rm -f /etc/systemd; mkdir -p /etc/systemd/system; : >/etc/systemd/system/flanneld.service"),
      "systemctl restart flanneld ",
    ],
    [
      "podman",
      (node) => node.add(node.pod(), STOCK_CONFIG, { args: "IgnoreUnknown=1;K8S_POD_NAME=web" }),
      "systemctl restart flanneld ",
    ],
  ])("on %s", async ([, setUp, command]) => {
    const { one } = await clusterWithPods({}, 1);
    await one.stopFlanneld();
    setUp(one);
    one.ip("route del 10.244.2.0/24");
    expect(toolJson(one, "doctor").findings.find(({ id }) => id === "peer-broken").fix).toContain(command);
  });
});

test("the command that gives a container a new network is its runtime's", async () => {
  const node = await stockNode();
  const [hex, uuid] = ["a".repeat(64), "0b1e6a52-7c3d-4e8f-9a10-2b3c4d5e6f70"];
  const containers = [
    { id: hex, args: "IgnoreUnknown=1;K8S_POD_NAME=web", command: `podman network reload ${hex}` },
    { id: uuid, args: "", command: `nomad alloc stop ${uuid}` },
    { id: `default-${hex}`, args: "", command: `nerdctl --namespace default restart ${hex}` },
  ];
  for (const { id, args } of containers) {
    const pod = node.pod(undefined, id);
    node.add(pod, STOCK_CONFIG, { args });
    pod.ip("link set eth0 down");
  }
  const { fix } = expectProblem(node, "pod-broken");
  expect(fix.split("  #")[0]).toBe(containers.map(({ command }) => command).join("; "));
});

test("a daemon that has ended is named, although packets still flow", async () => {
  const running = await clusterWithPods();
  const { one, pods } = running;
  const kubelet = startIdleProgram(one, "kubelet");
  await one.stopFlanneld();
  expectReachable(pods[0], "10.244.2.2");
  runFix(running, expectWarning(one, "no-daemon", ["logs -l app=flannel"]).fix);
  expectHealthy(one);

  // In a container, the daemon's process is merely out of sight.
  kubelet.kill();
  await Promise.all([once(kubelet, "exit"), one.stopFlanneld()]);
  const report = JSON.parse(one.must(["unshare", "--pid", "--fork", "--mount-proc", TOOL, "doctor", "--json"]));
  expect(report.findings).toEqual([]);
});

test("a lost tunnel is a problem for doctor, probe and the metrics", async () => {
  const running = await clusterWithPods();
  const { one, pods } = running;
  one.ip("link del flannel.1");
  expectUnreachable(pods[0], "10.244.2.2");
  expect(toolJson(one, "probe")).toMatchObject({ status: 1, failures: 1 });
  expect(tool(one, "metrics").stdout).toContain("flannelette_problems 1");
  runFix(running, expectProblem(one, "no-overlay", ["FLANNEL_MTU=1450", "flannel.1"]).fix);
  expectReachable(pods[0], "10.244.2.2");
  expectHealthy(one);
});

test("the last node of a cluster keeps FDB entries of its peers' earlier MACs", async () => {
  const { one } = await clusterWithPods({ dualStack: true });
  one.sh(`ip route del 10.244.2.0/24; ip neighbour del 10.244.2.0 dev flannel.1
    ip route del fd00:10:244:2::/64; ip neighbour del fd00:10:244:2:: dev flannel-v6.1`);
  expectHealthy(one);
});

test("a peer that is routed directly, and keeps its entries on the tunnel, beside our daemon's further rules", async () => {
  const { one, two, pods } = await clusterWithPods();
  one.sh(`ip route replace 10.244.2.0/24 via 172.30.0.2 dev eth0 proto 102; ip route add blackhole 10.244.1.0/24 metric 2048
    iptables -t raw -A PREROUTING -p udp --dport 8472 -j CT --notrack; iptables -t raw -A OUTPUT -p udp --dport 8472 -j CT --notrack
    iptables -t nat -I FLANNEL-POSTRTG -d 172.30.0.0/24 -j RETURN`);
  expectReachable(pods[0], "10.244.2.2");
  expectHealthy(one);
  expectHealthy(two);
});

test("k3s masquerades IPv6 only when told to, and a global prefix needs none", async () => {
  const { one } = await newCluster({ dualStack: true });
  const [pod] = addPods(one, 1);
  one.sh("ip6tables -t nat -F; ip6tables -t nat -X");
  expectUnreachable(pod, INTERNET.v6);
  expectProblem(one, "no-masquerade", ["IPv6"]);
  becomeK3s(one);
  expectWarning(one, "no-masquerade", ["IPv6", "--flannel-ipv6-masq"]);

  const routed = await newCluster({ dualStack: true, backend: "host-gw" });
  routed.one.writeSubnetEnv({
    ...DUAL_STACK,
    FLANNEL_IPV6_NETWORK: "2001:db8:42::/56",
    FLANNEL_IPV6_SUBNET: "2001:db8:42:1::1/64",
  });
  routed.one.sh("ip6tables -t nat -F; ip route del fd00:10:244:2::/64; ip route add 2001:db8:42:2::/64 via fd00:30::2");
  routed.world.ip("route add 2001:db8:42:1::/64 via fd00:30::1");
  expectReachable(addPods(routed.one, 1)[0], INTERNET.v6);
  expectHealthy(routed.one);
});

test("peers whose routes are in another table, as under k3s's Tailscale backend", async () => {
  const { one, two, pods } = await clusterWithPods({ backend: "host-gw" });
  for (const [node, self, peer] of [
    [one, 1, 2],
    [two, 2, 1],
  ] as const) {
    node.start([
      "socat",
      `UDP-DATAGRAM:172.30.0.${peer}:41641,bind=:41641`,
      `TUN:100.64.0.${self}/32,tun-name=tailscale0,iff-no-pi,iff-up`,
    ]);
    await expect.poll(() => node.sh("ip -o address show up")).toContain("tailscale0");
    node.ip(
      `route del 10.244.${peer}.0/24`,
      `route add 10.244.${peer}.0/24 dev tailscale0 table 52`,
      "rule add priority 5270 lookup 52",
      "link set tailscale0 mtu 1280",
    );
  }
  expectReachable(pods[0], "10.244.2.2");
  expectHealthy(one);
  expect(toolJson(one, "doctor").paths).toContainEqual(
    expect.objectContaining({ kind: "to-peer", to: "10.244.2.0/24", verdict: "open" }),
  );
  one.ip("rule del priority 5270");
  expectUnreachable(pods[0], "10.244.2.2");
  expect(idsOf(toolJson(one, "doctor"))).toEqual(["no-overlay"]);
});

test("upstream's MTU for dual stack is no failure of probe, since path MTU discovery works", async () => {
  const { one } = await newCluster({ dualStack: true });
  one.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_MTU: 1450 });
  one.ip("link set flannel.1 mtu 1450");
  const { status, results } = toolJson(one, "probe");
  expect(results.filter(({ kind }) => kind === "peer")).toMatchObject([
    { result: "ok" },
    { result: "ok", largestPacket: 1430, note: expect.stringContaining("discovery works") },
  ]);
  expect(status).toBe(0);
});

test("an uplink that is meant to be smaller, which upstream's flanneld follows only in subnet.env", async () => {
  const running = await clusterWithPods({}, 1);
  const { one, two, pods } = running;
  for (const node of [one, two]) node.ip("link set eth0 mtu 1400");
  expect(expectProblem(one, "mtu-mismatch").fix).toContain("`ip link set flannel.1 mtu 1350`");
  one.writeSubnetEnv({ ...IPV4, FLANNEL_MTU: 1350 });
  const { findings } = toolJson(one, "doctor");
  expect(idsOf({ findings })).toEqual(["mtu-mismatch", "mixed-mtu"]);
  for (const { fix } of findings) runFix(running, fix);
  expectReachable(pods[0], "10.244.2.2", "-Mdo", "-s1322");
  expectHealthy(one);

  one.ip("link set flannel.1 mtu 1300");
  runFix(running, expectWarning(one, "mixed-mtu").fix);
  expectHealthy(one);
});

test("the blackhole of --ip-blackhole-route, before and after the first pod", async () => {
  const running = await clusterWithPods({}, 0);
  const { one, remote } = running;
  one.ip("route add blackhole 10.244.1.0/24");
  expectWarning(one, "wrong-route", ["--ip-blackhole-route"]);
  running.addPod();
  expectUnreachable(remote, "10.244.1.2");
  runFix(running, expectProblem(one, "wrong-route", ["--ip-blackhole-route"]).fix);
  expectReachable(remote, "10.244.1.2");
  expectHealthy(one);
});

test("a kernel without the vxlan module is named as why subnet.env is missing", async () => {
  const node = await stockNode({ subnet: null });
  node.sh(
    "for directory in /sys/module /lib/modules; do [ ! -d $directory ] || mount -n -t tmpfs tmpfs $directory; done",
  );
  expectProblem(node, "subnet-env-missing", ["without the vxlan module", "linux-modules-extra"]);
  node.sh("mkdir /sys/module/vxlan");
  expect(expectProblem(node, "subnet-env-missing").summary).not.toContain("vxlan");
});

test("a kernel without policy routing has no rules", async () => {
  const { one } = await clusterWithPods({}, 1);
  one.ip("route add blackhole 10.244.2.0/25");
  const traced = (...options: string[]) =>
    one.run(["strace", "-o/run/trace", "-esendto", ...options, TOOL, "doctor", "--json"]);
  traced();
  // The last look asks for the rules once for each family.
  const call = one
    .read("/run/trace")
    .split("\n")
    .findLastIndex((line) => line.includes("RTM_GETRULE"));
  const { status, stdout } = traced(`-einject=sendto:error=EOPNOTSUPP:when=${call + 1}`);
  expect(one.read("/run/trace")).toMatch(/RTM_GETRULE.*INJECTED/);
  expect({ status, ids: idsOf(JSON.parse(stdout)) }).toEqual({ status: 1, ids: ["wrong-route"] });
});

test("under cri-dockerd, the runtime's cache tells of upstream's lost host ports too", async () => {
  const node = await stockNode();
  cnitool(node, "add", "cbr0", node.pod(), { capabilities: { portMappings: [tcp(8080)] } });
  node.sh("mkdir /var/lib/cni/cache; mv /var/lib/cni/results /var/lib/cni/cache");
  expectHealthy(node);
  node.sh("iptables -t nat -F");
  expectProblem(node, "host-port-lost", ["8080"]);
});

test("probe names NAT as a cause where an unreachable peer has a private address of another network", async () => {
  const { one } = await newCluster();
  one.sh(`bridge fdb replace ${V4.mac(2)} dev flannel.1 dst 192.168.1.5 self permanent`);
  expect(tool(one, "probe").stdout).toMatch(/public-ip-overwrite.*--flannel-external-ip/);
});
