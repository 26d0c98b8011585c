// The store that is a file.
import { expect, test } from "vitest";
import {
  ALLOC,
  allocAnnotations,
  DUAL_STACK,
  fileStore,
  nodeObject,
  NODES_FILE,
  peerObject,
  startFlanneld,
  useLan,
  VXLAN,
} from "./support/index.ts";

const lan = useLan();
const ownLine = (node) => `${node.name} ${node.address} ${node.subnet}\n`;

test("a file as people type it", async () => {
  const node = await lan.addNode();
  const lines = [
    "\ufeff# name, address, subnet",
    "",
    `  ${node.name.toUpperCase()}\t${node.address}\t${node.subnet},${node.subnetV6}  # this one`,
    "pi-1, 10.244.101.1/24, 172.31.0.1",
    "pi-2\u00a0172.31.0.2 10.244.102.0/24",
  ];
  const daemon = startFlanneld(node, fileStore(node, lines.join("\r\n")), { config: { ...ALLOC, ...DUAL_STACK } });
  await daemon.ready();
  await daemon.logs('"pi-1" is a peer: 10.244.101.0/24 via 172.31.0.1');
  await daemon.hasPeers(2);
  expect(daemon.subnetFile()).toContain(`FLANNEL_IPV6_SUBNET=fd00:10:244:${node.number}::1/64\n`);
});

test("it waits for the file and for its own line, and follows edits and swapped links", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, { env: { FLANNELETTE_NODES_FILE: NODES_FILE, NODE_NAME: "me" } });
  await daemon.logs(`open ${NODES_FILE}: no such file`);
  fileStore(node, "pi-1 172.31.0.1 10.244.101.0/24\n");
  await daemon.logs('waiting for the node "me" in /run/flannel-nodes: it is not listed; add its line');
  await daemon.unready();

  node.sh(`echo me ${node.address} ${node.subnet} >>${NODES_FILE}`);
  await daemon.ready();
  await daemon.hasPeers(1);
  node.write("/run/other-nodes", `me ${node.address} 10.244.99.0/24\n`);
  node.sh(`ln -s /run/other-nodes /run/link; mv /run/link ${NODES_FILE}`);
  await daemon.hasPeers(0);
  await daemon.until(() => expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.99.1/24\n"));
});

test("a line with a mistake is named, removes no peer, and keeps no other out", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node, `${ownLine(node)}pi-1 172.31.0.1 10.244.101.0/24\n`));
  await daemon.ready();
  const mistakes = {
    '"172.31.0.256" is no address': "pi-1 172.31.0.256 10.244.101.0/24",
    "it lacks a name, address or subnet": "172.31.0.1 10.244.101.0/24",
    "it has an IPv4 subnet twice": "pi-1 172.31.0.1/24 10.244.101.0/24",
    '"mac=ff:ff:ff:ff:ff:ff" has no MAC': "pi-1 172.31.0.1 10.244.101.0/24 mac=ff:ff:ff:ff:ff:ff",
    [`"${node.name}" is listed already`]: ownLine(node),
  };
  for (const [complaint, line] of Object.entries(mistakes)) {
    fileStore(node, `${ownLine(node)}${line}\npi-2 172.31.0.2 10.244.102.0/24\n`);
    await daemon.logs(`line 2: ${complaint}`);
  }
  await daemon.logs("sync starts, with 2 peers so far");
  fileStore(node, Buffer.from(ownLine(node), "utf16le"));
  await daemon.logs("save it as UTF-8");
  fileStore(node, "");
  await daemon.logs("it is not listed");
  expect(daemon.lines("has left")).toEqual([]);

  fileStore(node);
  await daemon.logs(/sync starts, with 0 peers$/, 1);
  await daemon.ready();
  expect(daemon.lines("has left")).toHaveLength(2);
});

test("under vxlan a MAC is derived from the name, unless the line gives one", async () => {
  const node = await lan.addNode();
  const peers = ["pi-1 172.31.0.1 10.244.101.0/24", "pi-2 172.31.0.2 10.244.102.0/24 MAC=02-00-00-00-00-0A"];
  const daemon = startFlanneld(node, fileStore(node, ownLine(node) + peers.join("\n")), { config: VXLAN });
  // Nodes of different releases must agree, so this value may never change.
  await daemon.logs("10.244.101.0/24 via 172.31.0.1 (66:a0:fd:59:c8:ae)");
  await daemon.logs("10.244.102.0/24 via 172.31.0.2 (02:00:00:00:00:0a)");
});

test("a node whose line lacks what it would announce waits, and says what to add", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node, `${node.name} ${node.addressV6} ${node.subnet}`));
  await daemon.logs(`waiting for this node's line in every copy of ${NODES_FILE} to have ${node.address}`);
  await daemon.unready();
  fileStore(node);
  await daemon.ready();
});

test("the output of kubectl will do, once it is whole", async () => {
  const node = await lan.addNode();
  const items = [peerObject(1), nodeObject(node.name, [node.subnet], allocAnnotations(node.address)), peerObject(2)];
  const list = (items) => JSON.stringify({ apiVersion: "v1", items, kind: "List", metadata: {} }, null, 4);
  const daemon = startFlanneld(node, fileStore(node, `\ufeff${list(items)}`));
  await daemon.ready();
  await daemon.hasPeers(2);
  fileStore(node, list(items).slice(0, -300));
  await daemon.logs("it is no whole list of Nodes");
  expect(daemon.lines("has left")).toEqual([]);
  fileStore(node, list(items.slice(1)));
  await daemon.hasPeers(1);
});
