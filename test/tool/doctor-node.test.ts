import { expect, test } from "vitest";
import { bridgeConfig, CNI_PATH, DUAL_STACK, flannelConfig, hostVeth, IPV4, IPV6 } from "../support/index.ts";
import { fillBridgeButForOne, outside, SUBNET_FILE, UPLINK } from "../support/index.ts";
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

test("flannel's own routes and default routes are no overlap; a LAN's and a VPN's are", async () => {
  const node = await stockNode();
  addPods(node, 1);
  node.ip(
    ...device("lan"),
    ...device("flannel.1"),
    "address add 192.168.1.2/24 dev lan",
    "route add default via 192.168.1.1",
    "route add 0.0.0.0/1 via 192.168.1.1",
    "route add 10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink",
    "route add 10.244.3.0/24 via 192.168.1.3",
  );
  expectHealthy(node);
  node.ip("route add 10.0.0.0/8 via 192.168.1.1");
  expectWarning(node, "route-overlap", ["10.0.0.0/8 via 192.168.1.1 dev lan"]);
  node.ip("route del 10.0.0.0/8", "address add 10.244.9.2/24 dev lan");
  expectWarning(node, "route-overlap", ["10.244.9.0/24 dev lan"]);
});

test.for([
  ["IPv4", IPV4, { FLANNEL_SUBNET: "10.244.2.1/24" }, "10.244.1.1/24"],
  ["IPv6", IPV6, { FLANNEL_IPV6_SUBNET: "fd00:10:244:2::1/64" }, "fd00:10:244:1::1/64"],
] as const)("an old %s address on the bridge", async ([, subnet, change, old]) => {
  const node = await stockNode({ subnet });
  const [pod] = addPods(node, 1);
  expectHealthy(node);
  node.writeSubnetEnv({ ...subnet, ...change });
  expectProblem(node, "old-bridge-address", [old, ...Object.values(change), "1 pod is attached", "drain"]);
  node.del(pod, flannelConfig());
  node.sh(expectProblem(node, "old-bridge-address", ["0 pods"]).fix.split(" (")[0]);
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
  expectProblem(node, "detached-pods", ["2 pods", `${hostVeth(node, pod).ifname} (10.244.1.2)`]);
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
  ["its default route", `route add default via fe80::2 dev ${UPLINK.ifname} proto ra`],
  ["its address", `address add 2001:db8:1::5/64 dev ${UPLINK.ifname} nodad valid_lft 9000 preferred_lft 9000`],
])("an uplink that has %s from router advertisements", async ([, command]) => {
  const node = await stockNode({ subnet: DUAL_STACK });
  const acceptRa = `ipv6/conf/${UPLINK.ifname}/accept_ra`;
  outside(node);
  setSysctl(node, acceptRa, 1);
  expectHealthy(node);
  node.ip(command);
  expectWarning(node, "router-advertisements", [`net.ipv6.conf.${UPLINK.ifname}.accept_ra=2`]);
  node.writeSubnetEnv(IPV4);
  expectHealthy(node);
  node.writeSubnetEnv(DUAL_STACK);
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
