import { expect, test } from "vitest";
import { bridgeConfig, CNI_PATH, DUAL_STACK, flannelConfig, hostVeth, IPV4, IPV6 } from "../support/index.ts";
import { cnitool, expectUnreachable, fillBridgeButForOne, rangeSets, SUBNET_FILE } from "../support/index.ts";
import { newCluster } from "./cluster.ts";
import { clusterWithPods } from "./fixes.ts";
import {
  addPods,
  CONF_DIR,
  CONFLIST,
  conflist,
  expectHealthy,
  expectProblem,
  expectWarning,
  hasBridgeNetfilter,
  idsOf,
  setSysctl,
  stockNode,
  TOOL,
  toolJson,
} from "./support.ts";

function device(name: string) {
  return [`link add ${name} type veth peer name peer-${name}`, `link set ${name} up`, `link set peer-${name} up`];
}

test("subnet.env: missing, unusable, outside its network, typed by hand, and elsewhere", async () => {
  const node = await stockNode({ subnet: null });
  expectProblem(node, "subnet-env-missing", [SUBNET_FILE, "etcd", "API server", "pod CIDR", "--subnet"]);
  node.writeSubnetEnv({ ...IPV4, FLANNEL_IPMASQ: "maybe" });
  expectProblem(node, "subnet-env-invalid", ["line 3", "FLANNEL_IPMASQ"]);
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.9.0.1/24" });
  expectWarning(node, "subnet-outside-network", ["10.9.0.0/24"]);
  const typed = "\ufeffexport FLANNEL_NETWORK = '10.1.0.0/16'\r\nFLANNEL_SUBNET=10.1.1.1/24\r\nFLANNEL_MTU=1450\r\n";
  node.write("/opt/subnet.env", `${typed}FLANNEL_IPMASQ=True`);
  node.write(CONFLIST, conflist({}, { subnetFile: "/opt/subnet.env" }));
  expectHealthy(node);
});

test("--cluster-cidr", async () => {
  const node = await stockNode({ subnet: DUAL_STACK });
  expectHealthy(node, "--cluster-cidr", "10.244.0.0/16");
  expectHealthy(node, "--cluster-cidr", "10.244.0.0/16,fd00:10:244::/56");
  expectProblem(node, "cluster-cidr-mismatch", ["10.42.0.0/16", "10.244.0.0/16"], ["--cluster-cidr", "10.42.0.0/16"]);
  expectProblem(node, "cluster-cidr-mismatch", [], ["--cluster-cidr", "10.244.0.0/17"]);
});

test("a LAN or a VPN in the pod network is an overlap, and the halves of a default route are none", async () => {
  const { one } = await clusterWithPods();
  one.ip(...device("lan"), "route add 0.0.0.0/1 via 172.30.0.254");
  expectHealthy(one);
  one.ip("route add 10.244.64.0/18 via 172.30.0.254");
  one.sh(expectWarning(one, "route-overlap", ["10.244.64.0/18 via 172.30.0.254 dev eth0"]).fix);
  one.ip("address add 10.1.0.2/8 dev lan");
  expectWarning(one, "route-overlap", ["10.0.0.0/8 dev lan"]);
});

test.for([
  ["IPv4", IPV4, { FLANNEL_SUBNET: "10.244.2.1/24" }, "10.244.1.1/24"],
  ["IPv6", IPV6, { FLANNEL_IPV6_SUBNET: "fd00:10:244:2::1/64" }, "fd00:10:244:1::1/64"],
] as const)("an old %s address on the bridge", async ([, subnet, change, old]) => {
  const node = await stockNode({ subnet });
  const [pod] = addPods(node, 1);
  expectHealthy(node);
  node.writeSubnetEnv({ ...subnet, ...change });
  expectProblem(node, "old-bridge-address", [
    old,
    ...Object.values(change),
    "1 pod is attached",
    "kubectl -n shop delete pod pod1",
  ]);
  node.del(pod, flannelConfig());
  node.sh(expectProblem(node, "old-bridge-address", ["0 pods"]).fix);
  expectHealthy(node);
});

test("the bridge's name taken by another kind of link", async () => {
  const node = await stockNode();
  node.ip(...device("cni0"));
  expectProblem(node, "bridge-unusable", ["veth"]);
});

test("pods left behind by a deleted bridge, but no other veth without a master", async () => {
  const node = await stockNode();
  const [pod] = addPods(node, 2);
  const other = node.pod();
  node.ip(`link add veth-other type veth peer name eth0 netns ${other.name}`);
  other.ip("address add 172.17.0.2/16 dev eth0");
  expectHealthy(node);
  node.ip("link del cni0");
  expectProblem(node, "detached-pods", [`shop/pod1 (10.244.1.2) on ${hostVeth(node, pod).ifname}`, "shop/pod2"]);
});

test("mixed MTUs, and an MTU above the overlay's", async () => {
  const node = await stockNode();
  addPods(node, 1);
  node.writeSubnetEnv({ ...IPV4, FLANNEL_MTU: 1400 });
  addPods(node, 1);
  expectWarning(node, "mixed-mtu", ["new pods have 1400", "(10.244.1.2) has 1450"]);

  const fresh = await stockNode();
  fresh.write(CONFLIST, conflist({ mtu: 1300 }));
  expectHealthy(fresh);
  fresh.write(CONFLIST, conflist({ mtu: 1500 }));
  expectWarning(fresh, "mixed-mtu", ["delegate.mtu is 1500"]);
});

test("an address held twice", async () => {
  const node = await stockNode();
  const pods = addPods(node, 2);
  pods[1].ip("address add 10.96.0.1/32 dev eth0");
  pods[0].ip("address add 10.96.0.1/32 dev eth0");
  expectHealthy(node);
  pods[1].ip("address add 10.244.1.2/24 dev eth0");
  expectProblem(node, "duplicate-address", ["10.244.1.2", ...pods.map((pod) => hostVeth(node, pod).ifname)]);
});

test("dead leases", async () => {
  const node = await stockNode();
  node.vanish(addPods(node, 2)[1]);
  expectWarning(node, "dead-leases", ["no pod holds 10.244.1.3", "flannelette gc"]);
  node.must([TOOL, "gc"]);
  expectHealthy(node);
});

test("a range nearly full, full, and full of leases that an ADD would take back", async () => {
  const node = await stockNode({ subnet: { ...IPV4, FLANNEL_SUBNET: "10.244.1.1/28" } });
  addPods(node, 11);
  expectHealthy(node);
  addPods(node, 1);
  expectWarning(node, "range-nearly-full", ["12 of 13"]);
  const [last] = addPods(node, 1);
  expectProblem(node, "range-full", ["13 of 13"]);
  node.vanish(last);
  expect(toolJson(node, "doctor").status).toBe(0);
});

test("forwarding off, for the families in use", async () => {
  const node = await stockNode();
  setSysctl(node, "ipv6/conf/all/forwarding", 0);
  expectHealthy(node);
  node.writeSubnetEnv(DUAL_STACK);
  expectWarning(node, "forwarding-off", ["sysctl -w net.ipv6.conf.all.forwarding=1"]);
  node.writeSubnetEnv(IPV4);
  setSysctl(node, "ipv4/ip_forward", 0);
  expectWarning(node, "forwarding-off", ["sysctl -w net.ipv4.ip_forward=1"]);
});

test("br_netfilter switched off, or not loaded", async () => {
  const node = await stockNode();
  if (hasBridgeNetfilter(node)) {
    setSysctl(node, "bridge/bridge-nf-call-iptables", 0);
    expectWarning(node, "no-br-netfilter", ["net.bridge.bridge-nf-call-iptables=1"]);
    node.sh("mount -t tmpfs tmpfs /proc/sys/net/bridge");
  }
  const finding = { severity: "warning", id: "no-br-netfilter", fix: expect.stringContaining("modprobe") };
  expect(toolJson(node, "doctor").findings).toMatchObject([finding]);
});

test.for([
  ["its default route", `route add default via fe80::2 dev eth0 proto ra`],
  ["its address", `address add 2001:db8:1::5/64 dev eth0 nodad valid_lft 9000 preferred_lft 9000`],
])("an uplink that has %s from router advertisements", async ([, command]) => {
  const { one: node } = await newCluster({ dualStack: true });
  const acceptRa = `ipv6/conf/eth0/accept_ra`;
  node.ip("route del ::/0");
  setSysctl(node, acceptRa, 1);
  expectHealthy(node);
  node.ip(command);
  expectWarning(node, "router-advertisements", [`net.ipv6.conf.eth0.accept_ra=2`]);
  node.writeSubnetEnv({ ...IPV4, FLANNEL_MTU: 1430 });
  expectHealthy(node);
  node.restartFlanneld();
  setSysctl(node, acceptRa, 2);
  expectHealthy(node);
});

test("a plain bridge is examined when there is no flannel", async () => {
  const node = await stockNode();
  node.remove(CONFLIST);
  node.write(`${CONF_DIR}/10-net.conf`, JSON.stringify(bridgeConfig()));
  node.must(["cp", `${CNI_PATH}/flannel`, `${CNI_PATH}/bridge`]);
  node.vanish(...addPods(node, 1, bridgeConfig()));
  expect(idsOf(toolJson(node, "doctor"))).toEqual(expect.arrayContaining(["no-flannel-config", "dead-leases"]));
});

test("without privileges it says what it could not check", async () => {
  const node = await stockNode();
  const { status, stdout } = node.run(["setpriv", "--bounding-set=-all", "--inh-caps=-all", TOOL, "doctor"]);
  expect(status).toBe(0);
  expect(stdout).toMatch(/firewall could not be checked \[not-checked\]\n.*not permitted/);
});

test("a bridge with as many ports as the kernel allows", async () => {
  const node = await stockNode();
  addPods(node, 1);
  fillBridgeButForOne(node, 1450);
  expectProblem(node, "bridge-unusable", ["cni0 is full", "1023 ports"]);
  node.ip("link set b0 nomaster");
  expectHealthy(node);
});

const KUBERNETES_ARGS = { CNI_ARGS: "IgnoreUnknown=1;K8S_POD_NAMESPACE=kube-system;K8S_POD_NAME=coredns" };

test("a pod from before flannel, which upstream added, is named from the runtime's cache", async () => {
  const { one, remote } = await clusterWithPods();
  one.installUpstream("bridge", "host-local");
  const old = bridgeConfig({ bridge: "crio0", isDefaultGateway: true }, { ranges: rangeSets("10.88.0.0/16") });
  const file = `${CONF_DIR}/100-crio.conf`;
  one.write(file, JSON.stringify(old));
  expectHealthy(one);
  cnitool(one, "add", "net", one.pod(), { env: KUBERNETES_ARGS });
  expectUnreachable(remote, "10.88.0.2");
  const phrases = ["kube-system/coredns (10.88.0.2) is on crio0", "kubectl -n kube-system delete pod coredns"];
  expectProblem(one, "stray-pods", phrases);
  one.remove(file);
  expectProblem(one, "stray-pods", phrases);
});

test("podman's containers beside flannel's pods are none of our business", async () => {
  const node = await stockNode();
  node.installUpstream("bridge", "host-local");
  node.write(`${CONF_DIR}/87-podman-bridge.conf`, JSON.stringify(bridgeConfig({ bridge: "cni-podman0" })));
  cnitool(node, "add", "net", node.pod(), {
    env: { CNI_ARGS: "IgnoreUnknown=1;K8S_POD_NAMESPACE=db;K8S_POD_NAME=db" },
  });
  expectHealthy(node);
});

test("upstream's pods in flannel's network are checked and named too", async () => {
  const node = await stockNode();
  node.installUpstream("bridge", "host-local");
  const upstream = bridgeConfig(
    { name: "cbr0", hairpinMode: true, isDefaultGateway: true, mtu: 1450 },
    { ranges: rangeSets("10.244.1.0/24") },
  );
  node.write("/opt/old/10-cbr0.conf", JSON.stringify(upstream));
  const pod = node.pod();
  cnitool(node, "add", "cbr0", pod, { env: { ...KUBERNETES_ARGS, NETCONFPATH: "/opt/old" } });
  expectHealthy(node);
  expect(toolJson(node, "leases").leases).toMatchObject([{ namespace: "kube-system", pod: "coredns" }]);
  pod.ip("address flush dev eth0");
  expectProblem(node, "pod-broken", ["kube-system/coredns (10.244.1.2) has lost 10.244.1.2"]);
});

test("a missing subnet.env is put down to a missing br_netfilter", async () => {
  const node = await stockNode({ subnet: null });
  if (hasBridgeNetfilter(node)) node.sh("mount -t tmpfs tmpfs /proc/sys/net/bridge");
  const finding = { id: "subnet-env-missing", fix: expect.stringMatching(/^modprobe br_netfilter/) };
  expect(toolJson(node, "doctor").findings).toMatchObject([finding]);
});
