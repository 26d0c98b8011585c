// The etcd store, against real servers.
import { beforeAll, expect, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import { cutOff, IMPATIENT, reboot, savesPeers, STATE_FILE } from "./support/edge.ts";
import {
  ALLOC,
  connectPods,
  entriesOf,
  linkOf,
  VXLAN,
  Authority,
  DUAL_STACK,
  type Etcd,
  eventually,
  SERVER,
  startEtcd,
  startFlanneld,
  useLan,
} from "./support/index.ts";

const lan = useLan();
let etcd: Etcd;
beforeAll(async () => void (etcd = await startEtcd(lan)));

const valueFor = (address: string) => `{"PublicIP":"${address}","PublicIPv6":null}`;
const ONLY_SUBNET_7 = { ...ALLOC, SubnetMin: "10.244.7.0", SubnetMax: "10.244.7.0" };

async function secondsLeft(lease: string) {
  return Number(/remaining\((\d+)s\)/.exec(await etcd.ctl("lease", "timetolive", lease))![1]);
}

test("it waits for a usable config, and then takes a subnet under a lease of a day", async () => {
  const network = await etcd.network(null);
  const node = await lan.addNode();
  const daemon = startFlanneld(node, network.store);
  await daemon.logs(`it is missing; write it as in: etcdctl put ${network.prefix}/config`);
  const faults = {
    'Backend.Type is "ipsec"': { Backend: { Type: "ipsec" } },
    "SubnetLen must be an integer from 18 to 30": { SubnetLen: 31 },
    "SubnetMin is 10.1.0.0, which is outside the network": { SubnetMin: "10.1.0.0" },
    "SubnetMax is 10.244.7.9, which does not start a subnet": { SubnetMax: "10.244.7.9" },
    "Network 10.244.0.0/29 is too small": { Network: "10.244.0.0/29" },
    "a key in etcd needs an IPv4 subnet": { EnableIPv4: false, ...DUAL_STACK },
  };
  for (const [complaint, fault] of Object.entries(faults)) {
    await network.setConfig({ ...ALLOC, ...fault });
    await daemon.logs(complaint);
  }
  await daemon.unready();
  expect(await network.keys()).toEqual([]);

  await network.setConfig(ONLY_SUBNET_7);
  await daemon.ready();
  const [key] = await network.keys();
  expect(key).toMatchObject({ name: "10.244.7.0-24", value: valueFor(node.address) });
  expect(await secondsLeft(key.lease)).toBeGreaterThan(86_000);
  expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.7.1/24\n");
  expect(daemon.lines(/warning.*it is missing/)).toHaveLength(1);
});

test("nodes that start together get distinct subnets, and the one too many waits for a free one", async () => {
  const network = await etcd.network({ ...ALLOC, Network: "10.244.0.0/23" });
  const nodes = await Promise.all([1, 2, 3, 4].map(() => lan.addNode()));
  const daemons = nodes.map((node) => startFlanneld(node, network.store));
  const loser = await eventually(() => daemons.find(({ log }) => log.includes("out of subnets")) ?? expect.fail());
  const winners = daemons.filter((daemon) => daemon !== loser);
  for (const winner of winners) await winner.hasPeers(2);
  const keys = await network.keys();
  expect(keys.map(({ name }) => name)).toEqual(["10.244.0.128-25", "10.244.1.0-25", "10.244.1.128-25"]);
  expect(keys.map(({ value }) => value).sort()).toEqual(winners.map(({ node }) => valueFor(node.address)).sort());
  await loser.unready();

  await winners[0].stop();
  await network.delete(keys.find(({ value }) => value === valueFor(winners[0].node.address)).name);
  await loser.ready();
  expect(loser.subnetFile()).toBe(winners[0].subnetFile());
});

test("in dual stack, nodes that start together share no subnet in either family", async () => {
  const network = await etcd.network(null);
  const nodes = await Promise.all([1, 2, 3].map(() => lan.addNode()));
  const daemons = nodes.map((node) => startFlanneld(node, network.store));
  for (const daemon of daemons) await daemon.logs("it is missing");
  // They all find the config at the same instant, and have three subnets in each family to pick from.
  for (const daemon of daemons) daemon.process.kill("SIGSTOP");
  await network.setConfig({ ...ALLOC, Network: "10.244.0.0/22", EnableIPv6: true, IPv6Network: "fd00:10::/62" });
  for (const daemon of daemons) daemon.process.kill("SIGCONT");
  for (const daemon of daemons) await daemon.ready();
  expect(new Set((await network.keys()).flatMap(({ name }) => name.split("&"))).size).toBe(6);
});

test("a restart keeps the key as it is, and subnet.env gives the subnets back once the key has run out", async () => {
  const network = await etcd.network({ ...ALLOC, ...DUAL_STACK });
  const node = await lan.addNode();
  const run = async () => {
    const daemon = startFlanneld(node, network.store);
    await daemon.ready();
    await savesPeers(node, 0);
    await daemon.stop();
    return (await network.keys())[0];
  };
  const first = await run();
  expect(first.name).toMatch(/^10\.244\.\d+\.0-24&fd00:10:244:[0-9a-f]+::-64$/);
  node.remove(SUBNET_FILE);
  expect(await run()).toEqual(first);
  node.remove(STATE_FILE);
  await etcd.ctl("lease", "revoke", first.lease);
  expect((await run()).name).toBe(first.name);
});

test("a reservation stays one, and a key that no longer fits the config is replaced", async () => {
  const network = await etcd.network(ALLOC);
  const [reserved, misfit] = [await lan.addNode(), await lan.addNode()];
  await network.put("10.244.200.0-24", { PublicIP: reserved.address });
  await network.put("10.9.0.0-24", valueFor(misfit.address), 1000);
  await startFlanneld(reserved, network.store).ready();
  await startFlanneld(misfit, network.store).ready();
  const keys = await network.keys();
  expect(keys).toHaveLength(2);
  expect(keys).toContainEqual(
    expect.objectContaining({ name: "10.244.200.0-24", value: valueFor(reserved.address), lease: "0" }),
  );
  expect(keys.find(({ value }) => value === valueFor(misfit.address)).name).toMatch(/^10\.244\./);
});

test("a lease is renewed when its margin is reached", async () => {
  const network = await etcd.network(ONLY_SUBNET_7);
  const node = await lan.addNode();
  await network.put("10.244.7.0-24", valueFor(node.address), 3602);
  node.write(SUBNET_FILE, "FLANNEL_SUBNET=10.244.7.1/24\n");
  const [before] = await network.keys();
  const daemon = startFlanneld(node, network.store);
  await daemon.logs("with a lease of 86400 s");
  const [after] = await network.keys();
  expect(after).toMatchObject({ name: before.name, value: before.value });
  expect(await secondsLeft(after.lease)).toBeGreaterThan(86_000);
  expect(await secondsLeft(before.lease)).toBeLessThanOrEqual(3600);
});

test("a key that is deleted comes back, and one that another node has taken is left to it", async () => {
  const network = await etcd.network(ALLOC);
  const node = await lan.addNode();
  const daemon = startFlanneld(node, network.store);
  await daemon.ready();
  const [{ name }] = await network.keys();
  await network.delete(name);
  await daemon.logs("with a lease of", 2);
  expect(await network.keys()).toMatchObject([{ name, value: valueFor(node.address) }]);

  await network.put(name, valueFor("172.31.0.1"));
  await daemon.logs(`wrote ${SUBNET_FILE}`, 2);
  await daemon.logs(`"${name}" is a peer`);
  const own = (await network.keys()).find(({ value }) => value === valueFor(node.address));
  expect(own.name).not.toBe(name);
  expect(daemon.subnetFile()).toContain(`FLANNEL_SUBNET=${own.name.replace("0-24", "1/24")}\n`);
});

const portOf = (url: string) => Number(new URL(url).port);

test("a node that reboots without etcd carries packets again, and takes its expired lease back later", async () => {
  const network = await etcd.network(VXLAN);
  const [node, other] = [await lan.addNode(), await lan.addNode()];
  await startFlanneld(other, network.store).ready();
  const first = startFlanneld(node, network.store);
  await savesPeers(node, 1);
  const keys = await network.keys();

  await reboot(first);
  const reconnect = cutOff(node, portOf(etcd.url), "reject");
  const daemon = startFlanneld(node, network.store, IMPATIENT);
  await daemon.ready();
  await connectPods(other, node);

  const own = keys.find(({ value }) => value.includes(`"${node.address}"`));
  await etcd.ctl("lease", "revoke", own.lease);
  reconnect();
  await daemon.logs("with a lease of");
  expect(await network.keys()).toMatchObject(keys.map(({ name, value }) => ({ name, value })));
  await daemon.ready();
  expect(daemon.lines("is refused")).toEqual([]);
});

test("restored state gives way to a subnet that is another's by now, and to another network", async () => {
  const network = await etcd.network(VXLAN);
  const node = await lan.addNode();
  const peer = (address) => ({
    PublicIP: address,
    BackendType: "vxlan",
    BackendData: { VtepMAC: "02:00:00:00:00:09" },
  });
  let daemon = startFlanneld(node, network.store);
  const rebootDuring = async (change: () => Promise<unknown>) => {
    await reboot(daemon);
    const reconnect = cutOff(node, portOf(etcd.url), "reject");
    await change();
    daemon = startFlanneld(node, network.store, IMPATIENT);
    await daemon.ready();
    reconnect();
    await daemon.logs(`wrote ${SUBNET_FILE}`, 2);
  };
  await savesPeers(node, 0);
  const [{ name }] = await network.keys();
  await rebootDuring(() => network.put(name, peer("172.31.0.1")));
  expect(daemon.subnetFile()).not.toContain(name.replace("0-24", "1/24"));
  expect(JSON.parse((await network.keys()).find((key) => key.name === name).value)).toEqual(peer("172.31.0.1"));
  await savesPeers(node, 1);

  await rebootDuring(() => network.setConfig({ Network: "10.99.0.0/16", Backend: { Type: "host-gw" } }));
  expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.99.");
  expect((await network.keys()).find((key) => key.name.startsWith("10.99.")).value).toContain("host-gw");
});

test("a pre-shared key is not saved, wherever the config has it", async () => {
  const PSK = btoa("s".repeat(32));
  const network = await etcd.network({ ...ALLOC, psk: PSK, Backend: { Type: "alloc", PSK } });
  const node = await lan.addNode();
  startFlanneld(node, network.store);
  await savesPeers(node, 0);
  expect(node.read(STATE_FILE)).toContain("10.244.0.0/16");
  expect(node.read(STATE_FILE)).not.toContain(PSK);
});

test.for([
  ["its device, with no saved state", "vxlan", (daemon) => daemon.stop().then(() => daemon.node.remove(STATE_FILE))],
  ["the saved state, after a reboot", "host-gw", reboot],
] as const)("a node with a new address keeps its subnet, known by %s", async ([, Type, end]) => {
  const network = await etcd.network({ ...ALLOC, Backend: { Type } });
  const node = await lan.addNode();
  const first = startFlanneld(node, network.store);
  await savesPeers(node, 0);
  const [{ name, value }] = await network.keys();
  await end(first);
  const address = `172.30.0.${100 + node.number}`;
  node.ip(
    `address del ${node.address}/24 dev eth0`,
    `address add ${address}/24 dev eth0`,
    `route replace default via ${SERVER}`,
  );
  await startFlanneld(node, network.store).logs("flanneld is ready");
  expect(await network.keys()).toMatchObject([{ name, value: value.replace(node.address, address) }]);
});

test("twins that share an address are reported, and the first keeps its subnet", async () => {
  const network = await etcd.network(VXLAN);
  const twin = async () => startFlanneld(await lan.addNode(), network.store, { args: ["--public-ip=203.0.113.7"] });
  const first = await twin();
  await first.ready();
  await first.hasPeers(0);
  const subnetFile = first.subnetFile();
  const second = await twin();
  for (const daemon of [first, second]) await daemon.logs("another node announces this node's address 203.0.113.7");
  await eventually(async () => expect(await network.keys()).toHaveLength(2));
  await eventually(() => expect(second.subnetFile()).not.toBe(subnetFile));
  expect(first.subnetFile()).toBe(subnetFile);
  const macs = (await network.keys()).map(({ value }) => JSON.parse(value).BackendData.VtepMAC);
  expect(macs.sort()).toEqual([first, second].map(({ node }) => linkOf(node, "flannel.1").address).sort());
  expect(entriesOf(first.node)).toEqual([]);
});

test("twins are reported even if their announcements are alike", async () => {
  const network = await etcd.network(ALLOC);
  const twin = async () => startFlanneld(await lan.addNode(), network.store, { args: ["--public-ip=203.0.113.7"] });
  const first = await twin();
  await first.ready();
  await twin();
  await first.logs(/warning: another node announces this node's address 203.0.113.7.*--public-ip/);
});

test("many pages of peers are read, bad keys are refused, and a peer's renewal causes no sync", async () => {
  const network = await etcd.network({ ...ONLY_SUBNET_7, Network: "10.240.0.0/13" });
  for (let block = 0; block < 9; block++) {
    const puts = Array.from({ length: 128 }, (_, position) => {
      const [high, low] = [block >> 1, (block & 1) * 128 + position];
      const name = `${network.prefix}/subnets/10.${high === 4 ? 245 : 240 + high}.${low}.0-24`;
      return `put ${name} ${JSON.stringify(valueFor(`172.20.${high}.${low}`))}\n`;
    });
    lan.hub.must(["etcdctl", `--endpoints=${etcd.url}`, "txn"], { input: `\n${puts.join("")}\n\n` });
  }
  await network.put("10.246.1.0-24", "{not json");
  await network.put("no-subnet", valueFor("172.31.0.1"));
  await network.put("10.246.2.0-24", { PublicIP: "172.31.0.2", Padding: "x".repeat(100_000) });
  await network.put("10.240.0.0-16", valueFor("172.31.0.3"));
  await etcd.ctl("put", `${network.prefix}/subnets-of-others/10.246.3.0-24`, valueFor("172.31.0.4"));
  const daemon = startFlanneld(await lan.addNode(), network.store);
  await daemon.ready();
  await daemon.hasPeers(9 * 128, 4);

  const syncs = daemon.syncs;
  for (let renewal = 0; renewal < 5; renewal++) await network.put("10.240.0.0-24", valueFor("172.20.0.0"), 1000);
  await network.delete("10.241.5.0-24");
  await daemon.hasPeers(9 * 128 - 1, 4);
  await daemon.logs("sync ends", syncs + 1);
  expect(daemon.syncs).toBe(syncs + 1);
});

test("it catches up after a compaction, and starts over with a server that has lost its data", async () => {
  const own = await startEtcd(lan);
  const network = await own.network(ONLY_SUBNET_7);
  await network.put("10.244.1.0-24", valueFor("172.31.0.1"));
  const node = await lan.addNode();
  const daemon = startFlanneld(node, network.store);
  await daemon.ready();

  daemon.process.kill("SIGSTOP");
  await own.server.kill();
  await own.server.start();
  await network.delete("10.244.1.0-24");
  await network.put("10.244.2.0-24", valueFor("172.31.0.2"));
  await network.put("10.244.3.0-24", valueFor("172.31.0.3"));
  await own.ctl("compact", `${Math.max(...(await network.keys()).map(({ revision }) => revision))}`);
  daemon.process.kill("SIGCONT");
  await daemon.logs("the keys are listed again");
  await daemon.logs('"10.244.1.0-24" has left');
  await daemon.hasPeers(2);

  await own.server.kill();
  lan.hub.remove(own.dataDirectory);
  await own.server.start();
  await daemon.hasPeers(0);
  await eventually(async () => expect(await network.keys()).toMatchObject([{ name: "10.244.7.0-24" }]));
  await own.server.kill();
});

test("it passes over endpoints that are down or have no gateway, and says so if none is left", async () => {
  const bare = await startEtcd(lan, { "enable-grpc-gateway": false });
  const network = await etcd.network(ALLOC);
  const stuck = startFlanneld(await lan.addNode(), network.store, { args: [`--etcd-endpoints=${bare.url}`] });
  await stuck.logs(/status 404.*JSON gateway.*--enable-grpc-gateway=true/);
  await stuck.unready();

  const endpoints = [`${SERVER}:${lan.newPort()}`, bare.url, ` ${etcd.url}/`];
  await startFlanneld(await lan.addNode(), network.store, { args: [`--etcd-endpoints=${endpoints}`] }).ready();
  expect(await network.keys()).toHaveLength(1);
  await bare.server.kill();
});

test("TLS with a client certificate and a password, which never reaches the log", async () => {
  const authority = new Authority();
  const files = (host, { cert, key }) => {
    for (const [name, text] of Object.entries({ "ca.crt": authority.cert, "own.crt": cert, "own.key": key })) {
      host.write(`/run/pki/${name}`, text);
    }
  };
  files(lan.hub, authority.issue());
  const tls = { "trusted-ca-file": "/run/pki/ca.crt", "cert-file": "/run/pki/own.crt", "key-file": "/run/pki/own.key" };
  const secure = await startEtcd(lan, { ...tls, "client-cert-auth": true, "bcrypt-cost": 4 }, [
    ...["--cacert=/run/pki/ca.crt", "--cert=/run/pki/own.crt", "--key=/run/pki/own.key"],
  ]);
  const network = await secure.network(ALLOC);
  const password = 'hunter2 "\\ \u00e4';
  await secure.ctl("user", "add", "root:root");
  await secure.ctl("user", "add", `flannel:${password}`);
  await secure.ctl("role", "add", "flannel");
  await secure.ctl("role", "grant-permission", "flannel", "--prefix", "readwrite", `${network.prefix}/`);
  await secure.ctl("user", "grant-role", "flannel", "flannel");
  await secure.ctl("auth", "enable");
  secure.credentials.push("--user=root:root");

  const start = async (password: string, subject = "/O=flannel", certificate = true) => {
    const node = await lan.addNode();
    files(node, authority.issue({ subject }));
    const args = ["--etcd-cafile=/run/pki/ca.crt", "--etcd-username=flannel"];
    if (certificate) args.push("--etcd-certfile=/run/pki/own.crt", "--etcd-keyfile=/run/pki/own.key");
    return startFlanneld(node, network.store, { args, env: { FLANNELD_ETCD_PASSWORD: password } });
  };
  const refused = [
    [await start("hunter3"), /authentication failed.*check --etcd-username and --etcd-password/],
    [await start(password, "/CN=flannel"), "takes no user from a certificate"],
    [await start(password, "/O=flannel", false), /TLS.*--etcd-certfile/],
  ] as const;
  for (const [daemon, complaint] of refused) {
    await daemon.logs(complaint);
    await daemon.stop();
    expect(daemon.log).not.toContain("hunter");
  }

  const daemon = await start(password);
  await daemon.ready();
  // A restart makes the server forget its tokens.
  await secure.server.kill();
  await secure.server.start();
  await network.put("10.244.250.0-24", valueFor("172.31.0.1"));
  await daemon.hasPeers(1);
  expect(daemon.log).not.toContain("hunter");
  await secure.server.kill();
});
