// The choice of the interface and of the addresses. The etcd store shows what is announced.
import { beforeAll, expect, test } from "vitest";
import { ALLOC, DUAL_STACK, type Etcd, fileStore, startEtcd, startFlanneld, useLan } from "./support/index.ts";

const lan = useLan();
let etcd: Etcd;
beforeAll(async () => void (etcd = await startEtcd(lan)));

/** A node with two more links, which lead nowhere. */
async function nodeWithLinks() {
  const node = await lan.addNode();
  node.ip(
    "link add lan1 mtu 9000 up type veth peer name lan2",
    "link set lan2 mtu 1400 up",
    "address add 169.254.1.1/16 dev lan1",
    "address add 192.168.1.3/24 dev lan1 preferred_lft 0",
    "address add 192.168.2.3/24 dev lan1 valid_lft 9999 preferred_lft 9999",
    "address add 192.168.3.3/24 dev lan1",
    "address add 192.168.3.4/24 dev lan1",
    "address add fd00:3::3/64 dev lan1 nodad",
    "address add 192.168.9.9/24 dev lan2",
    "route add default via 192.168.9.1 metric 100",
    "route add default via 192.168.9.1 table 7",
  );
  return node;
}

test("each flag picks the link and the address that upstream would", async () => {
  const node = await nodeWithLinks();
  const { store } = await etcd.network(ALLOC);
  const eth0 = `eth0 with ${node.address} and MTU 1500`;
  const cases: [string[], string][] = [
    [[], eth0],
    [["--iface=lan1"], "lan1 with 192.168.3.3 and MTU 9000"],
    [["--iface=192.168.2.3"], "lan1 with 192.168.2.3 and MTU 9000"],
    [
      ["--iface=none", "--iface=lo", "--iface=lan2", "--iface=lan1", "--iface-regex=eth"],
      "lan2 with 192.168.9.9 and MTU 1400",
    ],
    [["--iface-regex=^eth|\\.3\\.4$"], "lan1 with 192.168.3.4 and MTU 9000"],
    [["--iface-regex=^none", "--iface-regex=(?i)^ETH[[:digit:]]+\\z"], eth0],
    [["--iface=none", "--iface-can-reach=192.168.2.77"], "lan1 with 192.168.2.3 and MTU 9000"],
    [["--public-ip=192.168.3.4"], "lan1 with 192.168.3.4 and MTU 9000"],
    [["--public-ip=203.0.113.1"], `${eth0}, reached at 203.0.113.1`],
    [["--iface=lan2", "--public-ip=203.0.113.1"], "lan2 with 192.168.9.9 and MTU 1400, reached at 203.0.113.1"],
  ];
  for (const [args, uplink] of cases) {
    const daemon = startFlanneld(node, store, { args });
    expect((await daemon.logs("the uplink is ")).split("the uplink is ")[1], args.join(" ")).toBe(uplink);
    await daemon.stop();
  }
});

test("behind NAT the public address is announced, and the uplink's MTU reaches subnet.env", async () => {
  const node = await nodeWithLinks();
  const network = await etcd.network(ALLOC);
  const daemon = startFlanneld(node, network.store, { args: ["--iface=lan2", "--public-ip=203.0.113.1"] });
  await daemon.ready();
  expect((await network.keys())[0].value).toContain('"PublicIP":"203.0.113.1"');
  expect(daemon.subnetFile()).toContain("FLANNEL_MTU=1400\n");
});

test("without a default route it waits, and says so once", async () => {
  const node = await lan.addNode();
  node.ip("route delete default");
  const daemon = startFlanneld(node, (await etcd.network(ALLOC)).store);
  await daemon.logs("there is no IPv4 default route; add one, or give --iface", 3);
  await daemon.unready();
  node.ip("route add default dev eth0");
  await daemon.ready();
  expect(daemon.lines(/warning.*default route/)).toHaveLength(1);
});

test("an interface or a public address that comes late is taken up", async () => {
  const [named, addressed] = [await lan.addNode(), await lan.addNode()];
  const { store } = await etcd.network(ALLOC);
  const byName = startFlanneld(named, store, { args: ["--iface=late"] });
  const byAddress = startFlanneld(addressed, store, { args: ["--public-ip=192.168.5.5"] });
  await byName.logs(`matches --iface=late; bring it up or mend the flag: this host has eth0 (${named.address} `);
  await byAddress.logs("reached at 192.168.5.5");
  named.ip("link add late mtu 1300 type veth peer name other", "address add 192.168.5.4/24 dev late");
  addressed.ip("link add late mtu 1300 type veth peer name other", "address add 192.168.5.5/24 dev late");
  for (const daemon of [byName, byAddress]) await daemon.logs(/wrote .*subnet.env.*MTU 1300/);
});

test("dual stack needs both families on one link", async () => {
  const node = await nodeWithLinks();
  const { store } = await etcd.network({ ...ALLOC, ...DUAL_STACK });
  node.ip(`route delete ::/0`, "route add ::/0 dev lan1");
  const daemon = startFlanneld(node, store);
  await daemon.logs("the default routes of IPv4 and IPv6 use eth0 and lan1; give --iface one of them");
  await daemon.stop();
  await startFlanneld(node, store, { args: ["--iface=lan1"] }).logs("lan1 with 192.168.3.3 and fd00:3::3");
});

test("host-gw is refused behind NAT", async () => {
  const node = await lan.addNode();
  const store = fileStore(node, `${node.name} 203.0.113.1 ${node.subnet}`);
  const daemon = startFlanneld(node, store, { config: { ...ALLOC, Backend: { Type: "host-gw" } } });
  await daemon.logs("host-gw does not work behind NAT");
  await daemon.unready();
  expect(daemon.syncs).toBe(0);
});
