// The state that a daemon saves: when it is used, when it is not, and what it costs. kubernetes.test.ts and etcd.test.ts
// reboot nodes beside the real stores.
import { hash } from "node:crypto";
import { statSync } from "node:fs";
import { expect, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import { cutOff, IMPATIENT, reboot, savesPeers, STATE_DIR, STATE_FILE } from "./support/edge.ts";
import {
  ALLOC,
  Authority,
  CROWDED,
  crowdObject,
  entriesOf,
  eventually,
  type LanNode,
  linkOf,
  nodeObject,
  peerObject,
  refusalOf,
  refusing,
  SERVER,
  SERVICE_ACCOUNT,
  startFlanneld,
  startScriptedApi,
  useLan,
  VXLAN,
  vxlanEntries,
} from "./support/index.ts";

const lan = useLan();
const authority = new Authority();

/** Gives the node a firmware's id of the test's choice. */
function setFirmwareId(node: LanNode, uuid: string) {
  node.sh(`mountpoint -q /sys/class || mount -t tmpfs tmpfs /sys/class
    mkdir -p /sys/class/dmi/id; echo ${uuid} >/sys/class/dmi/id/product_uuid`);
}

/** A node that has saved its state, with one peer, and has then lost power. */
async function rebooted() {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  setFirmwareId(node, "original");
  node.write(`${SERVICE_ACCOUNT}/ca.crt`, authority.cert);
  api.nodes[0].metadata.uid = "first";
  api.nodes.push(peerObject(1));
  const start = (...launches) => startFlanneld(node, api.store, IMPATIENT, ...launches);
  const first = start();
  await savesPeers(node, 1);
  await reboot(first);
  return { node, api, start };
}

/** Exactly what version 1 wrote. Never change it. */
const FROZEN =
  "flannelette-state 1 4cb705f114d58846e4878857a1fae6ad0cbe21352db6a3d3b04560ff8ddfed74\n" +
  '{"firmware":"4ccf8c73918a2bb3d308f84ef7afefb903d520872e794156a38dc6ea58b5b4e9",' +
  '"mac":"02:00:00:00:77:01","cluster":"a4e9427e18f78c20387c031c9800471f22db5e0130ec93ed7f4b12c892ce7591",' +
  '"network":"vxlan in 10.244.0.0/16",' +
  '"node":{"name":"pi-1","uid":"6f1c","subnets":["10.244.7.0/24"],' +
  '"announcement":["vxlan","172.30.0.1","","{\\"VNI\\":1,\\"VtepMAC\\":\\"a6:c4:8e:39:83:28\\"}",""],' +
  '"publicAddresses":[],"internalAddresses":["172.30.0.1"],"isPaused":false,"config":"","needsSecret":false},' +
  '"wireguardKey":"yAnz5TF+lXXJte14tji3zlMNq+hd2rYUIgJBgB3fBmk="}\n' +
  '["pi-2",20250131120000,true,["10.244.8.0/24","172.31.0.2","02:00:00:00:00:02",0]]\n';

async function frozenNode(text: string | Uint8Array) {
  const node = await lan.addNode();
  setFirmwareId(node, "4c4c4544-0042-3510-8052-b4c04f4e3432");
  node.ip("link set eth0 address 02:00:00:00:77:01");
  node.write(STATE_FILE, text);
  const store = { args: ["--kube-subnet-mgr", `--kube-api-url=http://${SERVER}:9`], env: { NODE_NAME: "pi-1" } };
  return startFlanneld(node, store, IMPATIENT, { config: VXLAN });
}

test("the first format still gives the subnet, the MAC, the key and the peers", async () => {
  const daemon = await frozenNode(FROZEN);
  const { node } = daemon;
  await daemon.logs("flanneld is ready");
  expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.7.1/24\n");
  expect(linkOf(node, "flannel.1").address).toBe("a6:c4:8e:39:83:28");
  expect(entriesOf(node)).toEqual(vxlanEntries("10.244.8.0/24", "172.31.0.2", "02:00:00:00:00:02"));
  expect(node.read("/run/flannel/wgkey")).toBe("yAnz5TF+lXXJte14tji3zlMNq+hd2rYUIgJBgB3fBmk=");
  expect(statSync(node.path("/run/flannel/wgkey")).mode & 0o777).toBe(0o400);
  expect(node.read(STATE_FILE)).toBe(FROZEN);
});

test.for([
  ["a later format", FROZEN.replace("state 1", "state 2"), "another release has written it"],
  ["an empty file", "", "it is damaged"],
  ["a file of zeros", new Uint8Array(FROZEN.length), "it is damaged"],
  ["a file that ends in its first line", FROZEN.slice(0, 30), "it is damaged"],
  ["a file without its last line", FROZEN.slice(0, FROZEN.indexOf('["pi-2"')), "it is damaged"],
  ["a file with one digit changed", FROZEN.replace("10.244.7.0", "10.244.6.0"), "it is damaged"],
] as const)("%s is not used", async ([, text, complaint]) => {
  const daemon = await frozenNode(text);
  await daemon.logs(`${STATE_FILE} is not used: ${complaint}`);
  await daemon.logs("waiting for the Kubernetes API");
  expect(daemon.node.exists("/run/flannel")).toBe(false);
});

test.for<[string, (node: LanNode) => object | void, string]>([
  ["a clone with another MAC", (node) => void node.ip("link set eth0 address 02:00:00:00:77:02"), "on another machine"],
  ["a clone with the same MAC", (node) => setFirmwareId(node, "clone"), "on another machine"],
  ["another node", () => ({ env: { NODE_NAME: "renamed" } }), "by the node"],
  ["another cluster", (node) => node.write(`${SERVICE_ACCOUNT}/ca.crt`, new Authority().cert), "in another cluster"],
  ["another network", () => ({ config: { ...ALLOC, Network: "10.0.0.0/8" } }), "for alloc in 10.244.0.0/16"],
  [
    "a node that has had another subnet since",
    (node) => node.write(SUBNET_FILE, "FLANNEL_SUBNET=10.244.250.1/24\n"),
    "subnet.env has",
  ],
])("%s does not trust it", async ([, change, complaint]) => {
  const { node, api, start } = await rebooted();
  api.always.get = api.always.list = refusing(503);
  const daemon = start(change(node) ?? {});
  // Each fresh attempt is followed by a look at the state, so the second comes after the first look.
  await daemon.logs("waiting for the Kubernetes API");
  await daemon.logs("the store is away", 2);
  expect(daemon.lines("is not used")).toEqual([expect.stringContaining(complaint)]);
  expect(daemon.lines(/restored|wrote/)).toEqual([]);
});

test("a server that answers wins, and the saved subnet never reaches subnet.env", async () => {
  const { node, api, start } = await rebooted();
  api.nodes[0] = nodeObject(node.name, ["10.244.200.0/24"]);
  // The daemon's own request hangs, as one does that began before kube-proxy had made its rules.
  api.next("get", () => {});
  const daemon = start();
  await daemon.ready();
  expect(daemon.lines(/restored|wrote/)).toEqual([expect.stringContaining("10.244.200.0/24")]);
  await eventually(() => expect(node.read(STATE_FILE)).toContain("10.244.200.0/24"));
});

test.for([401, 429])("a server that says %i is there, and is waited for", async (code) => {
  const { node, api, start } = await rebooted();
  api.always.get = refusing(code);
  const daemon = start();
  await daemon.logs("the store is not away", 2);
  expect(node.exists(SUBNET_FILE)).toBe(false);
});

test("a Node that has been deleted takes the state along", async () => {
  const { node, api, start } = await rebooted();
  const reconnect = cutOff(node, api.port, "reject");
  const daemon = start();
  await daemon.ready();
  await daemon.hasPeers(1);
  api.nodes.shift();
  api.always.get = refusing(404);
  reconnect();
  await daemon.unready();
  await eventually(() => expect(node.list(STATE_DIR)).toEqual([]));
});

test("a Node that was registered anew meanwhile replaces what was restored", async () => {
  const { node, api, start } = await rebooted();
  const reconnect = cutOff(node, api.port, "reject");
  const daemon = start();
  await daemon.ready();
  api.nodes.splice(0, 2, nodeObject(node.name, ["10.244.200.0/24"]));
  reconnect();
  await daemon.hasPeers(0);
  await savesPeers(node, 0);
  // The file waits for the new announcement, which the peers and the saved state do not.
  await daemon.until(() => expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.200.1/24"));
  expect(node.read(STATE_FILE)).not.toContain(node.subnet);
});

test("a proxy with an empty cache denies the Node, and is not believed", async () => {
  const { api, start } = await rebooted();
  api.always.get = api.always.list = refusing(404);
  const daemon = start();
  await daemon.ready();
  await daemon.hasPeers(1);
});

test("a proxy that has the Node and no whole list gets its peers from the state, which keeps them", async () => {
  const { node, api, start } = await rebooted();
  const saved = node.read(STATE_FILE);
  api.always.list = ({ response }) => response.end(api.list([api.nodes[0]], { selfLink: "/core/v1/nodes/null/null" }));
  const daemon = start();
  await daemon.hasPeers(1);
  await daemon.ready();
  expect(node.read(STATE_FILE)).toBe(saved);
});

test("the Node's InternalIPs and its pause are taken up live", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  startFlanneld(node, api.store);
  await savesPeers(node, 0);
  const [own] = api.nodes;
  const address = (type: string, address: string) => ({ type, address });
  own.metadata.annotations["flannelette/paused"] = "true";
  own.status = {
    addresses: [
      address("ExternalIP", "203.0.113.1"),
      address("InternalIP", node.address),
      address("InternalIP", node.addressV6),
    ],
  };
  (await api.call("watch")).response.write(api.event("MODIFIED", own));
  await eventually(() =>
    expect(JSON.parse(node.read(STATE_FILE).split("\n")[1]).node).toMatchObject({
      internalAddresses: [node.address, node.addressV6],
      isPaused: true,
    }),
  );
});

test("it is private, is flushed before and after its rename, and a restart does not write it again", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  const wrapper = ["strace", "-D", "-f", "-qq", "-y", "-o/run/trace", "--trace=fsync,rename,renameat,renameat2"];
  const first = startFlanneld(node, api.store, { wrapper });
  await first.logs("saved the state");
  const steps = node.read("/run/trace").match(/(fsync|rename)\w*\(.*?\/var\/lib[^>"]*/g)!;
  expect(steps.map((step) => step.replace(/^(fsync|rename).*?\/var/, "$1 /var").replace(/-\w+\.tmp/, ""))).toEqual([
    "fsync /var/lib",
    `fsync ${STATE_DIR}/.flannelette`,
    `rename ${STATE_DIR}/.flannelette`,
    `fsync ${STATE_DIR}`,
  ]);
  expect([STATE_DIR, STATE_FILE].map((path) => statSync(node.path(path)).mode & 0o777)).toEqual([0o700, 0o400]);

  await reboot(first);
  const second = startFlanneld(node, api.store);
  await second.logs("the saved state is up to date");
  expect(second.lines("saved the state")).toEqual([]);
});

// The calls are counted in each process, and only the child that saves makes them, since subnet.env is in place.
test.for(
  ["pwrite64:when=1", "?chmod,?fchmodat:when=1", "fsync:when=1", "?rename,?renameat:when=1", "fsync:when=2"].flatMap(
    (step) => [`${step}:signal=KILL`, `${step}:error=EIO`],
  ),
)("a write that is cut off at %s leaves a whole state, and the next one tidies up", async (fault) => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  const first = startFlanneld(node, api.store);
  await savesPeers(node, 0);
  await first.stop();
  const before = node.read(STATE_FILE);

  api.nodes.push(peerObject(1));
  const wrapper = ["strace", "-D", "-f", "-qq", "-o/dev/null", `--trace=${fault.split(":")[0]}`, `--inject=${fault}`];
  const faulty = startFlanneld(node, api.store, { wrapper });
  await faulty.logs("no state is saved");
  await faulty.ready();
  await faulty.stop();
  const after = node.read(STATE_FILE);

  const last = startFlanneld(node, api.store);
  await last.logs(/saved the state|the saved state is up to date/);
  await savesPeers(node, 1);
  expect(after).toBe(fault.startsWith("fsync:when=2") ? node.read(STATE_FILE) : before);
  expect(node.list(STATE_DIR)).toEqual(["state"]);
});

test("a directory that cannot be written costs one line of the log, and a relative one is refused", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  const relative = { env: { FLANNELETTE_STATE_DIR: "state" } };
  expect(await refusalOf(node, api.store, relative)).toContain(
    'FLANNELETTE_STATE_DIR is "state": give an absolute path',
  );

  node.sh("mkdir /run/sealed; mount -t tmpfs -o ro tmpfs /run/sealed");
  const daemon = startFlanneld(node, api.store, { env: { FLANNELETTE_STATE_DIR: "/run/sealed/state" } });
  await daemon.logs("still no state is saved");
  await daemon.ready();
  expect(daemon.lines(/(info|warning):.*state/)).toEqual([expect.stringMatching(/info:.*read-only file system/)]);
  node.sh("mount -o remount,rw /run/sealed");
  await daemon.logs("saved the state in /run/sealed/state/state");
});

test("5,000 peers take little memory and disk, a stream of changes takes few writes, and all come back", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  const crowd = Array.from({ length: 5000 }, (_, number) => ({ ...crowdObject(number), status: {} }));
  api.nodes.push(...crowd);
  // With these pauses, a steady stream of changes is written once in 200 seconds.
  const launch = { config: CROWDED, env: { FLANNELETTE_RETRY_MAX_MS: "1000" } };
  const first = startFlanneld(node, api.store, launch, { args: ["-v=0"] });
  await savesPeers(node, 5000);
  expect(statSync(node.path(STATE_FILE)).size).toBeLessThan(500_000);
  if (!process.env.FLANNELETTE_DAEMON) expect(first.memory("VmHWM")).toBeLessThan(30_000);

  const versions = new Set<string>();
  const watch = await api.call("watch");
  for (let change = 1; change <= 12; change++) {
    watch.response.write(api.event("DELETED", crowd[change]));
    await first.hasPeers(5000 - change);
    versions.add(hash("sha256", node.read(STATE_FILE)));
  }
  expect(versions.size).toBeLessThanOrEqual(7);

  await reboot(first);
  const saved = node.read(STATE_FILE).trimEnd().split("\n").length - 2;
  cutOff(node, api.port, "reject");
  await startFlanneld(node, api.store, launch, IMPATIENT, { args: ["-v=0"] }).hasPeers(saved);
});
