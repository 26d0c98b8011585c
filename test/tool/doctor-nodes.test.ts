// doctor --nodes: what shows only beside the cluster's Node objects.
import { hostname } from "node:os";
import { expect, test } from "vitest";
import { V4, V6 } from "../../testbed/flanneld.ts";
import { expectReachable, expectUnreachable, type TestNode } from "../support/index.ts";
import { clusterWithPods, runFix } from "./fixes.ts";
import { bareNode, expectHealthy, expectProblem, idsOf, stockNode, TOOL, toolJson } from "./support.ts";

const FILE = "/run/nodes.json";
const FLANNEL = "flannel.alpha.coreos.com";

/** Node `n` of test/tool/cluster.ts, as the API server has it once flanneld has run there. */
function kubeNode(n: number, { backend = "vxlan", dualStack = false, cidr = n, name = `node-${n}` } = {}) {
  const families = dualStack ? [V4, V6] : [V4];
  const podCIDRs = families.map((family) => `${family.podAddress(cidr, 0)}/${family.length}`);
  const data = (family) => JSON.stringify(backend === "vxlan" ? { VNI: 1, VtepMAC: family.mac(n) } : null);
  const annotations = {
    [`${FLANNEL}/backend-type`]: backend,
    [`${FLANNEL}/backend-data`]: data(V4),
    [`${FLANNEL}/public-ip`]: V4.nodeAddress(n),
    ...(dualStack && { [`${FLANNEL}/backend-v6-data`]: data(V6), [`${FLANNEL}/public-ipv6`]: V6.nodeAddress(n) }),
  };
  const addresses = [
    { type: "InternalIP", address: V4.nodeAddress(n) },
    { type: "Hostname", address: name },
  ];
  return {
    kind: "Node",
    metadata: { name, annotations },
    spec: { podCIDR: podCIDRs[0], podCIDRs },
    status: { addresses },
  };
}

const listOf = (items: object[]) => JSON.stringify({ apiVersion: "v1", items, kind: "List" }, null, 4);

function given(node: TestNode, ...items: object[]) {
  node.write(FILE, listOf(items));
  return ["--nodes", FILE];
}

test.for([
  { backend: "vxlan", dualStack: true },
  { backend: "host-gw", dualStack: true },
] as const)("a sound cluster draws no finding: %j", async (options) => {
  const { one, two } = await clusterWithPods(options);
  for (const node of [one, two]) expectHealthy(node, ...given(node, kubeNode(1, options), kubeNode(2, options)));
  expect(toolJson(two, "doctor", "--nodes", FILE).node).toBe("node-2");
});

test("a podCIDR that is not the subnet, that is missing, or that two nodes have", async () => {
  const { one } = await clusterWithPods();
  const changed = given(one, kubeNode(1, { cidr: 7 }), kubeNode(2));
  expectProblem(one, "pod-cidr-mismatch", ["10.244.1.0/24", "node-1 has the podCIDR 10.244.7.0/24"], changed);
  expectProblem(one, "pod-cidr-missing", ["node-1"], given(one, { ...kubeNode(1), spec: {} }, kubeNode(2)));
  const twins = given(one, kubeNode(1), kubeNode(2), kubeNode(3, { cidr: 1 }));
  expectProblem(one, "pod-cidr-shared", ["node-1 has 10.244.1.0/24 and node-3 has 10.244.1.0/24"], twins);
  const wider = { ...kubeNode(3), spec: { podCIDR: "10.244.0.0/22" } };
  const overlapping = given(one, kubeNode(1), kubeNode(2), wider);
  expectProblem(one, "pod-cidr-shared", ["node-3 has 10.244.0.0/22 and node-1", "and node-2"], overlapping);
});

test("a flanneld on etcd needs no podCIDRs", async () => {
  const { one } = await clusterWithPods();
  const bare = (n: number) => ({ metadata: { name: `node-${n}` }, status: kubeNode(n).status });
  expectHealthy(one, ...given(one, bare(1), bare(2)));
});

test.for(["vxlan", "host-gw"] as const)("a node of which nothing is left here, under %s", async (backend) => {
  const running = await clusterWithPods({ backend });
  const { one, pods } = running;
  one.ip("route del 10.244.2.0/24");
  if (backend === "vxlan")
    one.sh(`ip neighbour del 10.244.2.0 dev flannel.1; bridge fdb del ${V4.mac(2)} dev flannel.1`);
  expectUnreachable(pods[0], "10.244.2.2");
  expect(toolJson(one, "doctor").status).toBe(0);
  // Alone in the list, it is a cluster of one.
  expectHealthy(one, ...given(one, kubeNode(1, { backend })));
  const args = given(one, kubeNode(1, { backend }), kubeNode(2, { backend }));
  runFix(running, expectProblem(one, "peer-missing", ["node-2 (10.244.2.0/24)"], args).fix);
  expectReachable(pods[0], "10.244.2.2");
  expectHealthy(one, ...args);
});

test("a node that is joining is a warning, and one that a cloud's router serves is nothing", async () => {
  const { one } = await clusterWithPods();
  const joining = { ...kubeNode(3), metadata: { name: "node-3" } };
  const report = toolJson(one, "doctor", ...given(one, kubeNode(1), kubeNode(2), joining));
  expect(report.findings).toContainEqual(expect.objectContaining({ id: "peer-missing", severity: "warning" }));
  expect(report.status).toBe(0);
  expectHealthy(one, ...given(one, kubeNode(1), kubeNode(2), kubeNode(3, { backend: "alloc" })));
});

test("a peer whose MAC or address has changed, and this node's own MAC", async () => {
  const { one, two, pods } = await clusterWithPods();
  const MAC = "02:00:00:00:01:99";
  two.ip(`link set flannel.1 address ${MAC}`);
  two.restartFlanneld();
  expectUnreachable(pods[0], "10.244.2.2");
  expectHealthy(one);
  expectProblem(two, "announcement-outdated", [MAC, V4.mac(2)], given(two, kubeNode(1), kubeNode(2)));

  const announcing = (key: string, value: string) => {
    const peer = kubeNode(2);
    peer.metadata.annotations[`${FLANNEL}/${key}`] = value;
    return given(one, kubeNode(1), peer);
  };
  const newMac = announcing("backend-data", JSON.stringify({ VNI: 1, VtepMAC: MAC }));
  expectProblem(one, "peer-changed", [`node-2 has the MAC ${MAC}`, V4.mac(2)], newMac);
  expectProblem(
    one,
    "peer-changed",
    ["node-2 is at 172.30.0.22", "172.30.0.2"],
    announcing("public-ip", "172.30.0.22"),
  );
});

test.for(["vxlan", "host-gw"] as const)("what is left of a deleted Node under %s, and its removal", async (backend) => {
  const running = await clusterWithPods({ backend });
  const { one } = running;
  const args = given(one, kubeNode(1, { backend }));
  const { status, findings } = toolJson(one, "doctor", ...args);
  const stale = { id: "peer-stale", evidence: expect.stringContaining("172.30.0.2 (10.244.2.0/24)") };
  expect({ status, findings }).toMatchObject({ status: 0, findings: [stale] });
  runFix(running, findings[0].fix);
  expectHealthy(one, ...args);
  expect(one.sh("ip route; bridge fdb")).not.toMatch(/10\.244\.2\.|172\.30\.0\.2 /);
});

test("annotations under another prefix are compared too, and none at all is said", async () => {
  const { one } = await clusterWithPods();
  const text = listOf([kubeNode(1), kubeNode(2)]).replaceAll(`${FLANNEL}/`, "example.com/flannel-");
  one.write(FILE, text.replaceAll(V4.mac(2), V4.mac(9)));
  expectProblem(one, "peer-changed", [V4.mac(9), "spec.nodeName=node-1"], ["--nodes", FILE]);
  const bare = (n: number) => ({ ...kubeNode(n), metadata: { name: `node-${n}` } });
  const { areas } = toolJson(one, "doctor", ...given(one, bare(1), bare(2)));
  expect(areas).toContainEqual({
    name: "overlay",
    status: "not checked",
    summary: expect.stringContaining("annotations"),
  });
});

test("a peer behind NAT announces its private address, while one in our own network may have a public one too", async () => {
  const { one } = await clusterWithPods();
  const withAddress = (address: string) => {
    one.sh(`bridge fdb replace ${V4.mac(2)} dev flannel.1 dst ${address} self permanent`);
    const peer = kubeNode(2);
    peer.metadata.annotations[`${FLANNEL}/public-ip`] = address;
    peer.status.addresses.push({ type: "ExternalIP", address: "203.0.113.9" });
    return toolJson(one, "doctor", ...given(one, kubeNode(1), peer)).findings;
  };
  expect(withAddress("172.31.0.2")).toEqual([]);
  const fix = expect.stringMatching(/node-2 .*public-ip-overwrite=203\.0\.113\.9.*--flannel-external-ip/);
  expect(withAddress("192.168.1.5")).toMatchObject([{ id: "peer-behind-nat", fix }]);
});

test("this host's Node is told by address or host name, and by both where one is shared", async () => {
  const { one } = await clusterWithPods();
  const taken = (...items: object[]) => toolJson(one, "doctor", ...given(one, ...items)).node;
  const own = hostname().split(".")[0].toUpperCase();
  const behindNat = kubeNode(9, { name: own, cidr: 1 });
  expect(taken(kubeNode(2), behindNat)).toBe(own);
  const vagrant = { ...kubeNode(2), status: kubeNode(1).status };
  expect(taken(vagrant, kubeNode(1, { name: own, cidr: 7 }))).toBe(own);
  expect(taken(vagrant, kubeNode(1))).toBe("node-1");
  expect(taken(kubeNode(2), kubeNode(3))).toBeNull();
  expect(idsOf(toolJson(one, "doctor", "--nodes", FILE))).toContain("node-unknown");
});

test("the list may come from stdin or a pipe, be saved on Windows, and hold 5,000 whole Nodes", async () => {
  const { one } = await clusterWithPods();
  const text = listOf([kubeNode(1), kubeNode(2)]);
  const nodeIn = (script: string, input: string) => JSON.parse(one.must(["bash", "-c", script], { input })).node;
  expect(nodeIn(`${TOOL} doctor --json --nodes -`, text)).toBe("node-1");
  expect(nodeIn(`${TOOL} doctor --json --nodes <(sleep 0.2; cat)`, text)).toBe("node-1");
  expect(nodeIn(`${TOOL} doctor --json --nodes -`, `\ufeff${text.replaceAll("\n", "\r\n")}\r\n`)).toBe("node-1");

  const pages = [{ metadata: { continue: "eyJ2" }, items: [kubeNode(2)] }, { items: [kubeNode(1)] }];
  expect(nodeIn(`${TOOL} doctor --json --nodes -`, pages.map((page) => JSON.stringify(page)).join("\n"))).toBe(
    "node-1",
  );

  const images = Array.from({ length: 30 }, (_, n) => ({ names: [`example.invalid/app:${n}`], sizeBytes: n }));
  const crowd = Array.from({ length: 5000 }, (_, n) => {
    const node = kubeNode(3, { backend: "alloc", name: `far-${n}` });
    const podCIDR = `10.${100 + (n >> 8)}.${n & 255}.0/24`;
    return { ...node, spec: { podCIDR, podCIDRs: [podCIDR] }, status: { ...node.status, images } };
  });
  expectHealthy(one, ...given(one, ...crowd, kubeNode(1), kubeNode(2)));
});

test.for<[string | Buffer, string]>([
  ["", "is empty"],
  ["NAME     STATUS   ROLES\nnode-1   Ready    <none>\n", "is not JSON"],
  ["apiVersion: v1\nitems: []\n", "is not JSON"],
  [Buffer.from(`\ufeff${listOf([kubeNode(1)])}`, "utf16le"), "UTF-16"],
  [listOf([kubeNode(1)]).slice(0, -40), "the input ends"],
  [listOf([]), 'has no Node under "items"'],
  [JSON.stringify({ metadata: { continue: "eyJ2" }, items: [kubeNode(1)] }), "only a page"],
  [JSON.stringify(kubeNode(1)), "holds one Node"],
  [listOf([{ kind: "Pod", metadata: { name: "web" } }]), '"Pod" at items[0]'],
  [listOf([kubeNode(1), {}]), "items[1].metadata.name"],
  [listOf([{ ...kubeNode(1), spec: { podCIDR: "10.244.1.0" } }]), 'podCIDR "10.244.1.0" for "node-1"'],
])("input %# is refused, with the cause and the command", async ([content, phrase]) => {
  const node = await bareNode();
  node.write(FILE, content);
  const { status, error } = toolJson(node, "doctor", "--nodes", FILE);
  expect(error).toContain(phrase);
  expect(error).toContain("kubectl get nodes -o json");
  expect(status).toBe(2);
});

test("a file that is missing is named", async () => {
  const node = await stockNode();
  expect(toolJson(node, "doctor", "--nodes", FILE)).toMatchObject({ status: 2, error: expect.stringContaining(FILE) });
});
