// What the daemon mends by itself. Its routine sync is off here, so only the kernel's events can have woken it.
import { expect, onTestFinished, test } from "vitest";
import { STOCK_CONFIG } from "../../testbed/network.ts";
import { effort, SEED } from "../support/effort.ts";
import { answer, expectAnswers, firewallLines, portmapConfig, tcp } from "../support/host-ports.ts";
import { serve, sourceSeen } from "../support/packets.ts";
import { Random } from "../support/random.ts";
import {
  addPod,
  configOf,
  connectPods,
  entriesOf,
  expectReach,
  fileStore,
  installPlugin,
  type LanNode,
  type Launch,
  lineOf,
  linkOf,
  listNodes,
  NO_RESYNC,
  refusalOf,
  RESYNC,
  runPod,
  SERVER,
  startEtcd,
  startFlanneld,
  useLan,
  vxlanEntries,
} from "./support/index.ts";

const lan = useLan();
const VXLAN = { config: configOf("vxlan"), args: ["--ip-masq"] };
const peerLine = (n: number) => `peer-${n} 172.30.0.${n} 10.244.${n}.0/24 mac=02:00:00:00:00:${n.toString(16)}\n`;
const peerEntries = (n: number) =>
  vxlanEntries(`10.244.${n}.0/24`, `172.30.0.${n}`, `02:00:00:00:00:${n.toString(16)}`);

const PEERS = peerLine(201) + peerLine(202);

/** Starts a daemon whose peers have no machines, and so are not probed. */
async function startWith(node: LanNode, peers: string, ...launches: Launch[]) {
  const unprobed = { env: { FLANNELETTE_PROBES: "false" } };
  const daemon = startFlanneld(node, fileStore(node, lineOf(node) + peers), VXLAN, NO_RESYNC, unprobed, ...launches);
  await daemon.ready();
  return daemon;
}

const start = (node: LanNode, ...launches: Launch[]) => startWith(node, PEERS, ...launches);

function overlayOf(node: LanNode) {
  const { address, mtu, master, flags, addr_info, linkinfo } = linkOf(node, "flannel.1");
  const { id, port, local, learning } = linkinfo.info_data;
  const addresses = addr_info.filter(({ scope }) => scope === "global");
  const isLocal = node.ip(`route get ${node.subnet.split("/")[0]}`).startsWith("local");
  return { address, mtu, master, flags, addresses, isLocal, id, port, local, learning, entries: entriesOf(node) };
}

test("a tunnel that is deleted or altered comes back as it was, with its peers", async () => {
  const node = await lan.addNode();
  const daemon = await start(node);
  node.ip("link add other up type bridge");
  const before = overlayOf(node);
  const pause = (script: string) =>
    node.sh(`kill -STOP ${daemon.pid}; trap "kill -CONT ${daemon.pid}" EXIT; ${script}`);
  for (const damage of [
    "ip link del flannel.1",
    "ip link set flannel.1 down",
    "ip link set flannel.1 mtu 1300",
    "ip link set flannel.1 address 02:00:00:00:09:09",
    "ip link set flannel.1 master other",
    "ip link set flannel.1 type vxlan learning",
    "ip link set flannel.1 type vxlan local 172.30.0.99",
    "ip link set flannel.1 down; ip link set flannel.1 name renamed",
    "ip link del flannel.1; ip link add flannel.1 up type vxlan id 1 dstport 4789 local $1 dev eth0 nolearning",
    "ip address flush dev flannel.1; ip address add 10.244.99.0/32 dev flannel.1",
    // Kernels before 5.14 make this route with the bridge's address.
    "ip route prepend broadcast $2 dev other table local proto kernel scope link; ip link set flannel.1 alias woken",
    "ip route flush dev flannel.1",
    "ip route replace 10.244.201.0/24 via 172.30.0.250",
    "ip route add 10.244.77.0/24 via 10.244.77.0 dev flannel.1 onlink",
    "ip neighbour flush dev flannel.1 nud permanent",
    "ip neighbour replace 10.244.201.0 lladdr 02:00:00:00:02:01 dev flannel.1 nud reachable",
    "bridge fdb del 02:00:00:00:00:ca dev flannel.1",
    "bridge fdb replace 02:00:00:00:00:ca dev flannel.1 dst 172.30.0.202 port 99",
    "bridge fdb add 02:00:00:00:02:01 dev flannel.1 dst 172.30.0.250",
  ]) {
    const mends = daemon.lines(/ info: (set|removed) /).length;
    pause(`set -- ${node.address} ${node.subnet.split("/")[0]}; ${damage}`);
    await daemon.logs(/ info: (set|removed) /, mends + 1);
    await daemon.until(() => expect(overlayOf(node), damage).toEqual(before));
  }
  expect(node.ip("link show")).not.toContain("renamed");
  expect((await daemon.metrics())['mends_total{kind="tunnel"}']).toBeGreaterThan(10);
});

test.for(["iptables-nft", "iptables-legacy", "nftables"] as const)("flushed rules come back: %s", async (backend) => {
  const node = await lan.addNode();
  const iptables = backend === "nftables" ? "false" : backend;
  if (backend === "iptables-legacy") node.sh("iptables-legacy -P FORWARD DROP");
  const daemon = await start(node, { config: { ...VXLAN.config, EnableNFTables: backend === "nftables" } });
  const before = firewallLines(node).sort();
  const damages =
    backend === "nftables"
      ? ["nft flush ruleset", "nft flush chain ip flannel-ipv4 postrtg", "nft insert rule ip flannel-ipv4 forward drop"]
      : ["-t nat -F", "-F FLANNEL-FWD", "-F FORWARD", "-t nat -I FLANNEL-POSTRTG -j RETURN"].map(
          (edit) => `${iptables} ${edit}`,
        );
  for (const damage of damages) {
    node.sh(damage);
    await daemon.until(() => expect(firewallLines(node).sort(), damage).toEqual(before));
  }
});

test("routes that an uplink takes down with it come back, however often it flaps", async () => {
  const node = await lan.addNode();
  const daemon = await start(node, { config: configOf("host-gw") });
  const before = entriesOf(node);
  expect(before).toHaveLength(2);
  for (let flap = 0; flap < 15; flap++) {
    node.ip("link set eth0 down", "link set eth0 up");
    await daemon.until(() => expect(entriesOf(node)).toEqual(before));
  }
  expect(daemon.lines("backs off")).toEqual([]);
});

test("the node's address and MTU are followed, and its subnet and MAC stay", async () => {
  const [one, other] = [await lan.addNode(), await lan.addNode()];
  const etcd = await startEtcd(lan);
  onTestFinished(() => etcd.server.kill());
  const { store } = await etcd.network(configOf("vxlan"));
  const daemon = startFlanneld(one, store, NO_RESYNC);
  await Promise.all([daemon.ready(), startFlanneld(other, store, NO_RESYNC).ready()]);
  const [pod, otherPod] = await connectPods(one, other);
  const [file, { address: mac }] = [daemon.subnetFile(), linkOf(one, "flannel.1")];

  // The default route goes with the address, and does not come back.
  one.ip(`address del ${one.address}/24 dev eth0`, "address add 172.30.0.180/24 dev eth0");
  await daemon.until(() => expect(entriesOf(other)).toContain(`fdb ${mac} 172.30.0.180 flannel.1`));
  await expectReach(pod, otherPod);
  expect(daemon.subnetFile()).toBe(file);

  one.ip("link set eth0 mtu 1400");
  await daemon.until(() => expect(daemon.subnetFile()).toBe(file.replace("1450", "1350")));
  expect(linkOf(one, "flannel.1")).toMatchObject({ mtu: 1350, address: mac });
});

test("a VPN's default route does not move the tunnel, and a bridge that takes the uplink's address does", async () => {
  const node = await lan.addNode();
  const daemon = await startWith(node, peerLine(201));
  node.ip("link add vpn up type bridge", "address add 192.168.7.2/24 dev vpn", "route prepend default via 192.168.7.1");
  node.ip("link add br0 up type bridge", "link set eth0 master br0", `address add ${node.address}/24 dev br0`);
  node.ip(`address del ${node.address}/24 dev eth0`);
  await daemon.until(() => expect(linkOf(node, "flannel.1").linkinfo.info_data.link).toBe("br0"));
  await daemon.until(() => expect(entriesOf(node)).toEqual(peerEntries(201)));
  expect(daemon.lines("the uplink is vpn")).toEqual([]);
});

test("it backs off from a program that undoes one route, says so, and goes on with the rest", async () => {
  const node = await lan.addNode();
  const daemon = await start(node);
  const before = entriesOf(node);
  const rival = node.start(["sh", "-c", "while :; do ip route del 10.244.201.0/24 2>/dev/null; sleep 0.02; done"]);
  await daemon.logs(
    "another program keeps undoing this change, so flanneld backs off: set the route for 10.244.201.0/24",
  );
  await daemon.until(async () => expect(await daemon.findings("problem")).toContain("contested"));
  node.ip("route del 10.244.202.0/24");
  listNodes(node, lineOf(node) + [201, 202, 203].map(peerLine).join(""));
  await daemon.until(() => expect(entriesOf(node)).toEqual(expect.arrayContaining([202, 203].flatMap(peerEntries))));
  await daemon.ready();
  rival.kill();
  await daemon.until(() => expect(entriesOf(node)).toEqual([...before, ...peerEntries(203)].sort()));
  await daemon.logs("no longer contested");
  expect(daemon.lines("info: set the route for 10.244.201.0/24").length).toBeLessThan(25);
  await daemon.until(async () => expect(await daemon.findings("problem")).toEqual([]));
});

test("during a pause it mends nothing, but follows the store", async () => {
  const node = await lan.addNode();
  const daemon = await start(node, RESYNC, installPlugin(node));
  runPod(node);
  const before = { ...overlayOf(node), entries: [201, 202, 203].flatMap(peerEntries).sort() };
  node.write("/run/flannel/paused", "");
  node.sh(
    "ip route del 10.244.201.0/24; ip link set flannel.1 mtu 1300; ip link set cni0 down; iptables-nft -F FLANNEL-FWD",
  );
  listNodes(node, lineOf(node) + [201, 202, 203].map(peerLine).join(""));
  await daemon.until(() => expect(entriesOf(node)).toEqual(expect.arrayContaining(peerEntries(203))));
  await daemon.until(async () => expect(await daemon.findings("problem")).toContain("bridge-down"));
  expect(await daemon.findings("warning")).toContain("healing-paused");
  expect(await daemon.findings("problem")).toEqual(
    expect.arrayContaining(["tunnel-broken", "peer-broken", "forward-drop"]),
  );
  expect(entriesOf(node)).toHaveLength(8);
  node.remove("/run/flannel/paused");
  await daemon.until(() => expect(overlayOf(node)).toEqual(before));
  await daemon.until(async () => expect(await daemon.findings("problem")).toEqual([]));
});

test("a family whose device cannot be made holds up neither the other nor the rules", async () => {
  const node = await lan.addNode();
  const peer = "peer-201 172.30.0.201 10.244.201.0/24 mac=02:00:00:00:00:c9 fd00:30::201 fd00:10:244:201::/64\n";
  const daemon = await startWith(node, peer, { config: configOf("vxlan", {}, "dual") });
  const rules = firewallLines(node).sort();
  node.sh(`kill -STOP ${daemon.pid}; trap "kill -CONT ${daemon.pid}" EXIT
    ip link del flannel-v6.1; ip link add squatter type vxlan id 1 dstport 8472 local ${node.addressV6}
    ip route del 10.244.201.0/24; iptables-nft -t nat -F`);
  await daemon.until(async () => expect(await daemon.findings("problem")).toEqual(["sync-failed"]));
  expect(entriesOf(node)).toEqual(peerEntries(201));
  expect(firewallLines(node).sort()).toEqual(rules);
  node.ip("link del squatter");
  await daemon.ready();
  expect(entriesOf(node)).toHaveLength(6);
});

test.for(["iptables-nft", "iptables-legacy"] as const)(
  "it repairs the bridge and host ports, and sweeps dead rules: %s",
  async (iptables) => {
    const node = await lan.addNode();
    node.sh(`${iptables} -P FORWARD DROP`);
    const daemon = await start(node, installPlugin(node, iptables));
    const [web, neighbour, doomed] = [runPod(node, [tcp(8080)]), runPod(node), runPod(node, [tcp(9090)])];
    await answer(web, "web");
    node.sh(`${iptables}-save >/run/saved-rules`);
    doomed.remove();
    const savedRules = () => node.sh(`${iptables}-save | grep ^-A | sort`);
    const rules = savedRules();
    const works = async () => {
      await daemon.until(() => expect(savedRules()).toEqual(rules));
      await expectReach(neighbour, web);
      await expectReach(node, web);
      expectAnswers(lan.hub, { [`tcp ${node.address} 8080`]: "web", [`tcp ${node.address} 9090`]: "refused" });
    };
    await works();
    expect(daemon.lines(/ info: (set|removed) (bridge|port|host port)/)).toEqual([]);
    for (const damage of [
      "ip link del cni0",
      `${iptables} -t nat -F; ${iptables} -t nat -X`,
      `${iptables}-restore </run/saved-rules`,
    ]) {
      node.sh(damage);
      await works();
    }
    await daemon.until(async () =>
      expect(await daemon.metrics()).toMatchObject({ problems: 0, 'host_ports{network="cbr0"}': 1 }),
    );
    node.must(["promtool", "check", "metrics"], { input: (await daemon.get("/metrics")).body });
  },
);

test.for(["iptables-nft", "iptables-legacy"] as const)(
  "its repairs never spoil calls that it cannot see: %s",
  async (iptables) => {
    const node = await lan.addNode();
    node.sh(`${iptables} -P FORWARD DROP`);
    // In a pod, the daemon sees none of the host's processes. Without --ip-masq, the plugin masquerades each pod.
    const inPod = {
      wrapper: ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"],
      args: ["--ip-masq=false"],
    };
    const daemon = await start(node, installPlugin(node, iptables), inPod);
    const resident = runPod(node, [tcp(8080)]);
    await answer(resident, "resident");
    const state = () =>
      node.sh(`${iptables}-save | grep ^-A | sort; ls /var/lib/cni/networks/cbr0; ip -br link | cut -c-16`);
    const before = state();
    const random = new Random(SEED);
    const call = async (verb: string, pod, config) => {
      // A call is held up in its middle for longer than the daemon waits between its two looks.
      const stall = [
        "strace",
        "-o/dev/null",
        "-etrace=sendto",
        `-einject=sendto:delay_enter=500000:when=${1 + random.below(20)}`,
      ];
      const reply = await node.cniAsync(verb, pod, config, { wrapper: stall });
      expect(reply.error).toBeUndefined();
      return reply.json;
    };
    const churn = async (port: number) => {
      for (let round = 0; round < effort(2, 25); round++) {
        const pod = node.pod();
        const portmap = { ...portmapConfig([tcp(port)], await call("ADD", pod, STOCK_CONFIG)), cniVersion: "0.3.1" };
        await call("ADD", pod, portmap);
        expect(state().match(new RegExp(`--dport ${port} -j DNAT`, "g"))).toHaveLength(1);
        await call("DEL", pod, portmap);
        await call("DEL", pod, STOCK_CONFIG);
      }
    };
    await Promise.all([9001, 9002, 9003].map(churn));
    await daemon.until(() => expect(state()).toBe(before));
    expectAnswers(lan.hub, { [`tcp ${node.address} 8080`]: "resident" });
    expect(daemon.lines("backs off")).toEqual([]);
  },
);

test("in a pod whose /proc/sys is read-only and has another boot id, it repairs through the host's", async () => {
  const node = await lan.addNode();
  // LXD gives a node a boot id of its own, and the node's pods then see the machine's.
  node.sh(
    "cat /proc/sys/kernel/random/uuid >/run/boot-id; mount -n --bind /run/boot-id /proc/sys/kernel/random/boot_id",
  );
  const mounts = `mkdir /run/host; mount --rbind /proc /run/host
    umount /proc/sys/kernel/random/boot_id; mount --bind -o ro /proc/sys /proc/sys; exec "$@"`;
  const inPod = { wrapper: ["unshare", "-m", "sh", "-ec", mounts, "sh"], env: { FLANNELETTE_HOST_PROC: "/run/host" } };
  const daemon = await start(node, installPlugin(node), inPod);
  await answer(runPod(node, [tcp(8080)]), "web");

  node.sh("ip link del cni0; iptables-nft -t nat -F CNI-HOSTPORT-DNAT");

  await daemon.until(() => expectAnswers(node, { "tcp 127.0.0.1 8080": "web" }));
  expect(daemon.lines("cannot repair")).toEqual([]);
});

test("without the plugin's files in sight it leaves the pods alone, and finds no fault", async () => {
  const node = await lan.addNode();
  const launch = installPlugin(node);
  const hidden = { wrapper: ["unshare", "-m", "sh", "-c", 'mount -t tmpfs tmpfs /var/lib; exec "$@"', "sh"] };
  const daemon = await start(node, launch, hidden, { env: { FLANNELETTE_PROBES: "true" } });
  runPod(node, [tcp(8080)]);
  node.ip("link set cni0 down");
  // This takes ten rounds of probes, and a repair would have come long before.
  await daemon.logs("peer-unreachable");
  expect(linkOf(node, "cni0").flags).not.toContain("UP");
  expect(await daemon.findings("problem")).not.toContain("bridge-down");
});

test.for([true, false])(
  "a new subnet is taken up, and the old pods are named (sees the plugin: %s)",
  async (seesPlugin) => {
    const node = await lan.addNode();
    const daemon = await start(
      node,
      installPlugin(node),
      seesPlugin ? {} : { env: { FLANNELETTE_CNI_CONF_DIR: "/none" } },
    );
    const pod = runPod(node);
    listNodes(node, lineOf(node).replace(node.subnet, "10.244.150.0/24") + peerLine(201));
    await daemon.logs("wrote /run/flannel/subnet.env: 10.244.150.0/24");
    expect(await daemon.logs(/warning: (stray-pods|old-bridge-address): /)).toContain(pod.id.slice(0, 13));
    expect(overlayOf(node).addresses).toMatchObject([{ local: "10.244.150.0" }]);
    pod.remove();
    expect(runPod(node).addresses[0]).toMatch(/^10\.244\.150\./);
    await daemon.until(async () => expect(await daemon.findings("problem")).not.toContain("stray-pods"));
  },
);

test.for([false, true])("listed destinations see the pods' own addresses (nftables: %s)", async (EnableNFTables) => {
  const node = await lan.addNode();
  const env = { FLANNELETTE_NO_MASQUERADE: ` 192.0.2.77/24,\r\n${SERVER} fd00:30::/64, ${SERVER}/32,` };
  const daemon = await start(node, { env, config: { ...VXLAN.config, EnableNFTables } });
  const pod = addPod(node);
  const port = lan.newPort();
  const server = await serve(lan.hub, port);
  onTestFinished(() => server.stop());
  lan.hub.ip(`route add ${node.subnet} via ${node.address}`, "address replace 198.18.0.1/32 dev switch");
  expect(sourceSeen(pod, SERVER, port)).toBe(pod.addresses[0]);
  expect(sourceSeen(pod, "198.18.0.1", port)).toBe(node.address);
  await daemon.stop();
  const everywhere = await start(node, {
    env: { FLANNELETTE_NO_MASQUERADE: "0.0.0.0/0" },
    config: { ...VXLAN.config, EnableNFTables },
  });
  expect(sourceSeen(pod, "198.18.0.1", port)).toBe(pod.addresses[0]);
  expect(everywhere.lines(/info: set .*postr/i)).toHaveLength(1);
});

test.for([
  ["FLANNELETTE_NO_MASQUERADE", "10.0.0.0/8;192.168.0.0/16", "give networks such as"],
  ["FLANNELETTE_NO_MASQUERADE", "10.0.0.0/33", "give networks such as"],
  ["FLANNELETTE_NO_MASQUERADE", "10.0.0.1,".repeat(257), "give at most 256"],
  ["FLANNELETTE_PROBES", "maybe", "give true or false"],
  ["FLANNELETTE_CNI_CONF_DIR", "net.d", "give an absolute path"],
])("a wrong %s is refused", async ([variable, value, remedy]) => {
  const node = await lan.addNode();
  expect(await refusalOf(node, fileStore(node), { env: { [variable]: value } })).toMatch(
    new RegExp(`${variable} .*${remedy}`),
  );
});
