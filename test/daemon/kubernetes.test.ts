// The Kubernetes store, against a real API server with flannel's stock role.
import { expect, test } from "vitest";
import { cutOff, IMPATIENT, reboot, savesPeers } from "./support/edge.ts";
import {
  addPod,
  ALLOC,
  allocAnnotations,
  CERTIFICATE_USER,
  connectPods,
  DUAL_STACK,
  entriesOf,
  expectReach,
  linkOf,
  moveBehindNat,
  eventually,
  kubeconfig,
  nodeObject,
  peerObject,
  SERVER_V6,
  SERVICE_ACCOUNT,
  startFlanneld,
  useKubernetes,
  useLan,
  VXLAN,
  vxlanAnnotations,
} from "./support/index.ts";

const lan = useLan();
const kubernetes = useKubernetes(lan);

const isOfHealth = ({ requestObject }) => "flannelette/health" in (requestObject.metadata?.annotations ?? {});

async function readyDaemon(...launches) {
  const node = await kubernetes.addNode();
  const store = await kubernetes.inCluster(node);
  const daemon = startFlanneld(node, store, ...launches);
  await daemon.ready();
  return { node, store, daemon };
}

test("in a pod, it announces its Node, writes subnet.env and sets the condition", async () => {
  const { node, daemon } = await readyDaemon();
  expect(await kubernetes.annotations(node.name)).toEqual(allocAnnotations(node.address));
  expect(daemon.subnetFile()).toBe(
    `FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.${node.number}.1/24\nFLANNEL_MTU=1500\nFLANNEL_IPMASQ=true\n`,
  );
  expect(await kubernetes.condition(node.name)).toEqual({
    type: "NetworkUnavailable",
    status: "False",
    reason: "FlannelIsUp",
    message: "Flannel is running on this node",
    lastHeartbeatTime: expect.any(String),
    lastTransitionTime: expect.any(String),
  });
  expect(daemon.log).toMatch(/sync ends[^]*wrote \/run\/flannel\/subnet.env[^]*sync starts[^]*is ready/);
  expect(kubernetes.requestsFrom(node).filter((event) => event.responseStatus.code >= 300)).toEqual([]);
  expect(daemon.log).not.toContain(node.read(`${SERVICE_ACCOUNT}/token`));
});

test("a restart writes no annotation, and can leave the condition alone", async () => {
  const { node, store, daemon } = await readyDaemon();
  await kubernetes.condition(node.name);
  expect(await daemon.stop()).toBe(0);
  const patches = () => kubernetes.requestsFrom(node).filter((event) => event.verb === "patch" && !isOfHealth(event));
  await eventually(() => expect(patches()).toHaveLength(2));

  const second = startFlanneld(node, store, { args: ["--set-node-network-unavailable=false"] });
  await second.ready();
  await kubernetes.create(peerObject(1));
  await second.hasPeers(1);
  expect(patches()).toHaveLength(2);
});

test("peers come, change and go, and heartbeats cause no sync", async () => {
  await kubernetes.create(peerObject(1));
  await kubernetes.create(nodeObject("without-flannel", ["10.244.99.0/24"]));
  const { node, daemon } = await readyDaemon();
  await daemon.hasPeers(1);
  await kubernetes.condition(node.name);
  const syncs = daemon.syncs;

  // Together they outlast the rest between two syncs, so that a needless sync could not hide in the next one.
  for (let beat = 0; beat < 10; beat++) {
    for (const name of ["peer-1", "without-flannel", node.name]) {
      const conditions = [{ type: "Ready", status: beat % 2 ? "True" : "Unknown", message: `beat ${beat}` }];
      await kubernetes.patch(name, {
        metadata: { annotations: { "other.test/beat": `${beat}` } },
        status: { conditions },
      });
    }
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
  await kubernetes.annotate("peer-1", { "public-ip": "172.31.0.99" });
  await daemon.logs('"peer-1" is a peer: 10.244.101.0/24 via 172.31.0.99');
  await daemon.logs("sync ends", syncs + 1);
  expect(daemon.syncs).toBe(syncs + 1);

  await kubernetes.delete("peer-1");
  await daemon.logs(/sync starts, with 0 peers$/);
});

test("without a Node, and then without a podCIDR, it waits and says why, once", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, await kubernetes.inCluster(node));
  await daemon.logs(`waiting for the Node "${node.name}": it does not exist`);
  await kubernetes.create(nodeObject(node.name, []));
  await daemon.logs(/no IPv4 subnet.*--allocate-node-cidrs/);
  await kubernetes.patch(node.name, { metadata: { labels: { some: "change" } } });
  await daemon.unready();
  expect(node.exists("/run/flannel")).toBe(false);
  expect(await kubernetes.annotations(node.name)).toEqual({});

  await kubernetes.patch(node.name, { spec: { podCIDR: node.subnet } });
  await daemon.ready();
  expect(daemon.lines(/warning.*--allocate-node-cidrs/)).toHaveLength(1);
});

test("a podCIDR outside the network names both", async () => {
  const node = await kubernetes.addNode(() => ["192.168.3.0/24"]);
  const daemon = startFlanneld(node, await kubernetes.inCluster(node));
  await daemon.logs("192.168.3.0/24 is outside Network 10.244.0.0/16; set Network in net-conf.json");
  await daemon.unready();
});

test("a Node that is registered anew is announced anew, with its new subnet", async () => {
  const { node, daemon } = await readyDaemon();
  await kubernetes.delete(node.name);
  await daemon.unready();
  await kubernetes.create(nodeObject(node.name, ["10.244.200.0/25"]));
  await daemon.ready();
  expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.200.1/25\n");
  expect(await kubernetes.annotations(node.name)).toEqual(allocAnnotations(node.address));
  expect((await kubernetes.condition(node.name)).reason).toBe("FlannelIsUp");
});

test("it follows the operator's addresses, and puts its own annotations back", async () => {
  const { node, daemon } = await readyDaemon({ args: ["--public-ip=203.0.113.1"] });
  const announces = (address) =>
    eventually(async () => expect(await kubernetes.annotations(node.name)).toMatchObject(allocAnnotations(address)));
  await announces("203.0.113.1");
  await kubernetes.annotate(node.name, { "node-public-ip": "203.0.113.2" });
  await announces("203.0.113.2");
  await kubernetes.annotate(node.name, { "public-ip-overwrite": "203.0.113.3" });
  await announces("203.0.113.3");
  await kubernetes.annotate(node.name, { "public-ip": null, "backend-type": "udp" });
  await announces("203.0.113.3");

  await kubernetes.annotate(node.name, { "public-ip-overwrite": "203.0.113.4/32" });
  await daemon.logs('public-ip-overwrite is "203.0.113.4/32"; give it one IPv4 address');
  await announces("203.0.113.3");
});

test("packets follow public-ip-overwrite through a port forwarder, with no restart", async () => {
  const [hidden, other] = [await kubernetes.addNode(), await kubernetes.addNode()];
  const publicAddress = moveBehindNat(lan, hidden, 8472);
  const daemons = [];
  for (const node of [hidden, other])
    daemons.push(startFlanneld(node, await kubernetes.inCluster(node), { config: VXLAN }));
  for (const daemon of daemons) await daemon.ready();
  const { ifindex, address } = linkOf(hidden, "flannel.1");
  const leadsTo = (host) => eventually(() => expect(entriesOf(other)).toContain(`fdb ${address} ${host} flannel.1`));
  await leadsTo(hidden.address);

  await kubernetes.annotate(hidden.name, { "public-ip-overwrite": publicAddress });
  await leadsTo(publicAddress);
  await connectPods(other, hidden);
  expect(linkOf(hidden, "flannel.1")).toMatchObject({ ifindex, linkinfo: { info_data: { local: hidden.address } } });
  await kubernetes.annotate(hidden.name, { "public-ip-overwrite": null });
  await leadsTo(hidden.address);
});

test("a node that reboots without the API carries packets again, and catches up later", async () => {
  const families = ({ subnet, subnetV6 }) => [subnet, subnetV6];
  const [node, other] = [await kubernetes.addNode(families), await kubernetes.addNode(families)];
  const launch = { config: { ...VXLAN, ...DUAL_STACK } };
  const store = await kubernetes.inCluster(node);
  const annotations = vxlanAnnotations("172.31.0.9", "02:00:00:00:00:09");
  const v6 = { "public-ipv6": "fd00:31::9", "backend-v6-data": annotations["backend-data"] };
  await kubernetes.create(nodeObject("leaver", ["10.244.99.0/24", "fd00:10:244:99::/64"], { ...annotations, ...v6 }));
  await startFlanneld(other, await kubernetes.inCluster(other), launch).ready();
  const first = startFlanneld(node, store, launch);
  await first.ready();
  await savesPeers(node, 2);
  const [entries, subnetFile] = [entriesOf(node), first.subnetFile()];

  await reboot(first);
  const reconnect = cutOff(node, kubernetes.port, "drop");
  await kubernetes.delete("leaver");
  const daemon = startFlanneld(node, store, launch, IMPATIENT);
  await daemon.ready();
  expect([entriesOf(node), daemon.subnetFile()]).toEqual([entries, subnetFile]);
  const [pod, otherPod] = [addPod(node), addPod(other)];
  await expectReach(otherPod, pod);

  reconnect();
  await eventually(() => expect(entriesOf(node)).toEqual(entries.filter((entry) => !/:09|\.99\.|:99:/.test(entry))));
  await savesPeers(node, 1);
  await expectReach(pod, otherPod);
  expect(daemon.lines("flanneld is not ready")).toEqual([]);
});

test("dual stack, over IPv6, under another prefix of annotations", async () => {
  const node = await kubernetes.addNode(({ subnet, subnetV6 }) => [subnetV6, subnet]);
  const daemon = startFlanneld(node, await kubernetes.inCluster(node), {
    config: { ...ALLOC, ...DUAL_STACK },
    args: ["--kube-annotation-prefix=example.test/net"],
    env: { KUBERNETES_SERVICE_HOST: SERVER_V6 },
  });
  await daemon.ready();
  expect(daemon.subnetFile()).toBe(
    `FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.${node.number}.1/24\n` +
      `FLANNEL_IPV6_NETWORK=fd00:10:244::/48\nFLANNEL_IPV6_SUBNET=fd00:10:244:${node.number}::1/64\n` +
      "FLANNEL_MTU=1500\nFLANNEL_IPMASQ=true\n",
  );
  expect((await kubernetes.node(node.name)).metadata.annotations["example.test/net-public-ip"]).toBe(node.address);
});

test("kubeadm's kind of kubeconfig, with a client certificate", async () => {
  const node = await kubernetes.addNode();
  const { cert, key } = kubernetes.authority.issue({ subject: `/CN=${CERTIFICATE_USER}`, names: "", keyType: "rsa" });
  const yaml = `# Written by hand, on Windows.
apiVersion: v1
clusters:
- cluster: {server: "https://other.test"}
  name: other
- cluster:
    certificate-authority-data: ${btoa(kubernetes.authority.cert)}
    server: ${kubernetes.url}/
  name: kubernetes
contexts:
- context:
    cluster: kubernetes
    user: flannel
  name: flannel@kubernetes
current-context: flannel@kubernetes
kind: Config
preferences: {}
users:
- name: flannel
  user:
    client-certificate-data: ${btoa(cert)}
    client-key-data: >-
      ${btoa(key)}
`;
  const daemon = startFlanneld(node, kubeconfig(node, `\ufeff${yaml.replaceAll("\n", "\r\n")}`));
  await daemon.ready();
  expect(await kubernetes.annotations(node.name)).toEqual(allocAnnotations(node.address));
});

test("a kubeconfig with relative files, whose server the flag overrides", async () => {
  const node = await kubernetes.addNode();
  node.write("/run/kubernetes/pki/ca.crt", kubernetes.authority.cert);
  node.write("/run/kubernetes/token", `${await kubernetes.newToken()}\n`);
  const cluster = { server: "https://other.test", "certificate-authority": "pki/ca.crt" };
  const store = kubeconfig(node, { cluster, user: { tokenFile: "token" } });
  await startFlanneld(node, store, { args: [`--kube-api-url=${kubernetes.url}`] }).ready();
  expect(await kubernetes.annotations(node.name)).toEqual(allocAnnotations(node.address));
});

test("a user without flannel's role is told which rights it lacks", async () => {
  const node = await kubernetes.addNode();
  const { cert, key } = kubernetes.authority.issue({ subject: "/CN=nobody" });
  const cluster = { server: kubernetes.url, "certificate-authority-data": btoa(kubernetes.authority.cert) };
  const user = { "client-certificate-data": btoa(cert), "client-key-data": btoa(key) };
  const daemon = startFlanneld(node, kubeconfig(node, { cluster, user }));
  await daemon.logs(/status 403.*"nobody" cannot get.*nodes\/status patch/);
  await daemon.unready();
});

test("no Node can take what is another's, or keep a sound one out", async () => {
  const node = await kubernetes.addNode();
  const mac = (number) => `02:00:00:00:00:${number.toString(16).padStart(2, "0")}`;
  const peer = (name, number, changes = {}, subnet = `10.244.${100 + number}.0/24`) =>
    kubernetes.create(
      nodeObject(name, [subnet], { ...vxlanAnnotations(`172.31.0.${number}`, mac(number)), ...changes }),
    );
  await peer("a-older", 1);
  await peer("b-sound", 2);
  const daemon = startFlanneld(node, await kubernetes.inCluster(node), { config: VXLAN });
  await daemon.hasPeers(2);

  const refusals = {
    "outside Network": [{}, "0.0.0.0/0"],
    "of this node": [{}, `10.244.${node.number}.128/25`],
    'overlaps 10.244.102.0/24 of node "b-sound"': [{}, "10.244.102.0/23"],
    'address 172.31.0.2 belongs to node "b-sound"': [{ "public-ip": "172.31.0.2" }],
    "belongs to this node": [{ "public-ip": node.address }],
    "inside the pod network": [{ "public-ip": "10.244.102.5" }],
    "not the IPv4 address of a host": [{ "public-ip": "224.0.0.1\nforged line" }],
    "no usable VtepMAC": [{ "backend-data": "[".repeat(200_000) }],
    'its backend is "udp"': [{ "backend-type": "udp" }],
  };
  for (const [number, [changes, subnet]] of Object.values<any>(refusals).entries()) {
    await peer(`bad-${number}`, 10 + number, changes, subnet);
  }
  // Being older does not help a thief against a peer that is in use.
  await kubernetes.annotate("a-older", vxlanAnnotations("172.31.0.1", mac(2)));
  await peer("c-sound", 3);
  await daemon.hasPeers(2, Object.keys(refusals).length + 1);

  Object.keys(refusals).forEach((reason, number) => {
    expect(daemon.lines(`"bad-${number}" is refused`)).toEqual([expect.stringContaining(reason)]);
  });
  expect(daemon.lines('"a-older" is refused')).toEqual([
    expect.stringContaining(`MAC ${mac(2)} belongs to node "b-sound"`),
  ]);
  expect(daemon.lines(/^forged/)).toEqual([]);
});

test("through a restart of the API server and a rotation of the token, it stays ready and catches up", async () => {
  await kubernetes.create(peerObject(1));
  const { node, daemon } = await readyDaemon();
  const lateNode = await kubernetes.addNode();
  const lateStore = await kubernetes.inCluster(lateNode);
  await daemon.hasPeers(1);

  await kubernetes.revokeTokens();
  await kubernetes.server.kill();
  const late = startFlanneld(lateNode, lateStore);
  await late.logs(/waiting for the Kubernetes API.*connection refused.*check that the server runs/);
  await late.unready();
  await kubernetes.server.start();
  await daemon.logs(/warning.*status 401.*check the token/);
  await kubernetes.delete("peer-1");
  await kubernetes.create(peerObject(2));
  await daemon.ready();

  await kubernetes.rotateToken(node);
  await kubernetes.rotateToken(lateNode);
  await late.ready();
  await daemon.logs('"peer-1" has left');
  await daemon.logs(`"${lateNode.name}" is a peer`);
  await daemon.hasPeers(2);
  expect(daemon.lines("flanneld is not ready")).toEqual([]);
  expect(daemon.lines(/warning.*connection refused/)).toHaveLength(1);
});
