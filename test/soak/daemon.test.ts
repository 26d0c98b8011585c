// The daemon for a long time: at full size, through every kind of trouble, and with memory that must stay flat.
// The figures are printed. Only those that do not depend on the machine's speed are asserted.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { crossCompileDaemon } from "../../scripts/release/binaries.ts";
import { CONVERT_YAML } from "../../src/cluster/kubeconfig.ts";
import { SUBNET_FILE } from "../../testbed/network.ts";
import {
  allocAnnotations,
  Authority,
  connectPods,
  CROWDED,
  crowdObject,
  entriesOf,
  fileStore,
  type Flanneld,
  kubeconfig,
  Kubernetes,
  linkOf,
  nodeObject,
  peerObject,
  SERVER,
  startEtcd,
  startFlanneld,
  startScriptedApi,
  useLan,
  VXLAN,
  vxlanAnnotations,
  vxlanEntries,
} from "../daemon/support/index.ts";
import { SEED } from "../support/effort.ts";
import { Random } from "../support/random.ts";

const lan = useLan();
const EVENTS = Number(process.env.FLANNELETTE_EVENTS ?? 200_000);
const CROWDED_VXLAN = { ...CROWDED, Backend: { Type: "vxlan" } };
/** What an operator runs with. */
const DEFAULTS = { args: ["-v=0"], env: { FLANNELETTE_RETRY_MAX_MS: undefined } };

/** The memory of the daemon and its children in kB, with each shared page counted once. */
function totalMemory(daemon: Flanneld) {
  const proportional = (pid: number) => {
    try {
      return Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))![1]);
    } catch {
      return 0; // the child has ended
    }
  };
  return [daemon.pid, ...daemon.children()].reduce((sum, pid) => sum + proportional(pid), 0);
}

/** The processor time of the daemon, and of its children that have ended. */
function processorMs(daemon: Flanneld) {
  const [childrenUser, childrenSystem] = readFileSync(`/proc/${daemon.pid}/stat`, "utf8").split(" ").slice(15, 17);
  const own = Number(readFileSync(`/proc/${daemon.pid}/schedstat`, "utf8").split(" ")[0]) / 1e6;
  return own + 10 * (Number(childrenUser) + Number(childrenSystem));
}

async function inParallel(count: number, work: (number: number) => Promise<unknown>) {
  let next = 0;
  const worker = async () => {
    while (next < count) await work(next++);
  };
  await Promise.all(Array.from({ length: 16 }, worker));
}

async function startKubernetes() {
  const kubernetes = new Kubernetes(lan);
  await kubernetes.start();
  const stop = async () => void (await kubernetes.server.kill(), await kubernetes.etcd.server.kill());
  return Object.assign(kubernetes, { [Symbol.asyncDispose]: stop });
}

describe("the daemon", () => {
  test("at rest beside one peer, and then with 5,000 Nodes of 10 kB", async () => {
    await using kubernetes = await startKubernetes();
    await kubernetes.create(crowdObject(0, "vxlan"));
    const node = await kubernetes.addNode();
    const launches = [await kubernetes.inCluster(node), DEFAULTS, { config: CROWDED_VXLAN }];
    const small = startFlanneld(node, ...launches);
    await small.ready();
    await sleep(6000);
    const before = processorMs(small);
    await sleep(60_000);
    console.log(`at rest: ${small.memory("VmRSS")} kB, ${((processorMs(small) - before) / 60).toFixed(3)} millicores`);
    expect(small.memory("VmRSS")).toBeLessThan(10_000);
    await small.stop();

    await inParallel(4998, (number) => kubernetes.create(crowdObject(number + 1, "vxlan")));
    const large = startFlanneld(node, ...launches);
    let peak = 0;
    await large.logs("starts, with");
    const sampler = setInterval(() => (peak = Math.max(peak, totalMemory(large))), 1);
    await large.ready().finally(() => clearInterval(sampler));
    await large.hasPeers(4999);
    expect(entriesOf(node)).toHaveLength(3 * 4999);
    const size = JSON.stringify(await kubernetes.node("crowd-1")).length;
    console.log(
      `5,000 Nodes of ${size} bytes: ${peak} kB at the peak, ${Math.round(processorMs(large))} ms of processor time\n${large.log}`,
    );

    // The first list comes in one piece from the server's cache. The one after a restart comes in pages.
    // Without a write that its watch has not seen, the daemon could resume that watch and would not list again.
    await kubernetes.condition(node.name);
    await kubernetes.call("POST", "/api/v1/namespaces", { metadata: { name: "unseen" } });
    await kubernetes.server.kill();
    await kubernetes.server.start();
    await kubernetes.create(crowdObject(5000, "vxlan"));
    const secondSampler = setInterval(() => (peak = Math.max(peak, totalMemory(large))), 1);
    await large.logs("set 1 route ").finally(() => clearInterval(secondSampler));
    await large.hasPeers(5000);
    console.log(`after a second list: ${peak} kB at the peak, ${large.memory("VmHWM")} kB at the watcher's`);
    const beforeChange = processorMs(large);
    await kubernetes.delete("crowd-1");
    await large.logs("removed 1 route ");
    const beforeRest = processorMs(large);
    await sleep(30_000);
    const millicores = ((processorMs(large) - beforeRest) / 30).toFixed(3);
    console.log(
      `one change among 5,000: ${Math.round(beforeRest - beforeChange)} ms; at rest: ${millicores} millicores`,
    );
    expect(kubernetes.requestsFrom(node).filter((event) => event.requestURI.includes("continue="))).not.toEqual([]);
    expect(Math.max(peak, large.memory("VmHWM"))).toBeLessThan(30_000);
  });

  test("through events, restarts of the API server, rotations of the token, and kills of a neighbour", async () => {
    await using kubernetes = await startKubernetes();
    const random = new Random(SEED);
    const PEERS = 200;
    const ROUNDS = 10;
    const small = (number: number) => ({ ...crowdObject(number, "vxlan"), status: {} });
    await inParallel(PEERS, (number) => kubernetes.create(small(number)));
    const [node, neighbour] = [await kubernetes.addNode(), await kubernetes.addNode()];
    const common = { config: CROWDED_VXLAN, env: { FLANNELETTE_RETRY_MAX_MS: "500" } };
    const daemon = startFlanneld(node, await kubernetes.inCluster(node), common);
    const neighbourStore = await kubernetes.inCluster(neighbour);
    await daemon.ready();

    let neighbourMac: string | undefined;
    const killAtRandom = async () => {
      for (let kill = 0; kill < 20; kill++) {
        if (random.oneIn(2)) neighbour.remove(SUBNET_FILE);
        if (random.oneIn(3)) neighbour.run(["ip", "link", "del", "flannel.1"]);
        if (random.oneIn(2)) await kubernetes.annotate(neighbour.name, { "public-ip": null });
        const victim = startFlanneld(neighbour, neighbourStore, common);
        await sleep(random.below(250));
        await victim.stop("SIGKILL");
        if (neighbour.exists(SUBNET_FILE)) expect(victim.subnetFile()).toMatch(/^FLANNEL_NETWORK=[^]*IPMASQ=true\n$/);
      }
      const survivor = startFlanneld(neighbour, neighbourStore, common);
      await survivor.ready();
      await survivor.stop();
      const mac = linkOf(neighbour, "flannel.1").address;
      expect(mac).toBe((neighbourMac ??= mac));
      expect(await kubernetes.annotations(neighbour.name)).toEqual(vxlanAnnotations(neighbour.address, mac));
    };
    // One event in ten changes a peer, and one in a hundred makes it unusable. The others are heartbeats.
    const change = (round: number) => (number: number) => {
      const name = `crowd-${number % PEERS}`;
      if (!random.oneIn(10))
        return kubernetes.patch(name, { metadata: { annotations: { "other.test/beat": `${round} ${number}` } } });
      return kubernetes.annotate(name, {
        "public-ip": random.oneIn(10) ? `bad ${number}` : `172.${21 + round}.${random.below(256)}.${number % PEERS}`,
      });
    };

    const samples: number[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      await kubernetes.revokeTokens();
      await kubernetes.server.kill();
      await kubernetes.server.start();
      await kubernetes.rotateToken(node);
      await kubernetes.rotateToken(neighbour);
      await daemon.logs("listed the Nodes", round + 2);
      await Promise.all([inParallel(EVENTS / ROUNDS, change(round)), killAtRandom()]);
      const address = (number: number) => `172.${40 + round}.0.${number}`;
      await inParallel(PEERS, (number) => kubernetes.annotate(`crowd-${number}`, { "public-ip": address(number) }));
      await daemon.logs(`via 172.${40 + round}.0.`, PEERS);
      await daemon.hasPeers(PEERS + 1);
      const crowd = Array.from({ length: PEERS }, (_, number) =>
        vxlanEntries(
          `10.128.${number}.0/24`,
          address(number),
          `02:00:00:00:00:${number.toString(16).padStart(2, "0")}`,
        ),
      );
      const entries = [...crowd.flat(), ...vxlanEntries(neighbour.subnet, neighbour.address, neighbourMac!)];
      await daemon.until(() => expect(entriesOf(node)).toEqual(entries.sort()));
      samples.push(daemon.memory("VmRSS"));
      console.log(`round ${round}: ${samples.at(-1)} kB, ${daemon.descriptors()} descriptors, ${daemon.syncs} syncs`);
    }
    await connectPods(node, neighbour);
    expect(daemon.lines("flanneld is not ready")).toEqual([]);
    expect(daemon.descriptors()).toBeLessThan(10);
    expect(samples.at(-1)! - samples[2]).toBeLessThan(300);
  });

  // A real server is too slow to make every event a change.
  test("through 200,000 events that each add, move or remove a peer", async () => {
    const random = new Random(SEED);
    const node = await lan.addNode();
    const api = await startScriptedApi(node);
    const daemon = startFlanneld(node, api.store, DEFAULTS, { config: CROWDED_VXLAN });
    await daemon.ready();
    const watch = (await api.call("watch")).response;
    const entries = new Map<number, string[]>();
    const event = (number: number) => {
      const subnet = `10.128.${number}.0/24`;
      const address = `172.20.${random.below(256)}.${number}`;
      const mac = `02:00:00:00:0${random.below(10)}:${number.toString(16).padStart(2, "0")}`;
      const object = nodeObject(`crowd-${number}`, [subnet], vxlanAnnotations(address, mac));
      const type = !entries.has(number) ? "ADDED" : random.oneIn(4) ? "DELETED" : "MODIFIED";
      if (type === "DELETED") entries.delete(number);
      else entries.set(number, vxlanEntries(subnet, address, mac));
      return api.event(type, object);
    };
    const samples: number[] = [];
    for (let round = 0; round < 100; round++) {
      watch.write(Array.from({ length: 2000 }, () => event(random.below(200))).join(""));
      await daemon.until(() => expect(entriesOf(node)).toEqual([...entries.values()].flat().sort()));
      samples.push(daemon.memory("VmRSS"));
    }
    console.log(`every 20,000 events: ${samples.filter((_, round) => round % 10 === 9).join(", ")} kB`);
    expect(daemon.lines(/the sync failed|is not ready/)).toEqual([]);
    expect(samples.at(-1)! - samples[29]).toBeLessThan(300);
  });

  test("under etcd, kills at any instant never give a node a second subnet", async () => {
    const etcd = await startEtcd(lan);
    const random = new Random(SEED);
    const network = await etcd.network(VXLAN);
    const node = await lan.addNode();
    for (let kill = 0; kill < 300; kill++) {
      if (random.oneIn(2)) node.remove(SUBNET_FILE);
      if (random.oneIn(3)) node.run(["ip", "link", "del", "flannel.1"]);
      if (random.oneIn(2)) await etcd.ctl("del", "--prefix", `${network.prefix}/subnets/`);
      const victim = startFlanneld(node, network.store);
      await sleep(random.below(80));
      await victim.stop("SIGKILL");
      expect((await network.keys()).length).toBeLessThanOrEqual(1);
    }
    const survivor = startFlanneld(node, network.store);
    await survivor.ready();
    const [{ name, value }] = await network.keys();
    const device = linkOf(node, "flannel.1");
    expect(value).toContain(device.address);
    expect(device.addr_info.filter(({ family }) => family === "inet")).toMatchObject([{ local: name.split("-")[0] }]);
    expect(survivor.subnetFile()).toContain(name.replace("0-24", "1/24"));
    await etcd.server.kill();
  });

  // It is here because its build takes minutes.
  test("built for arm64, it finds the API server by name and talks TLS to it", async () => {
    await crossCompileDaemon();
    await using kubernetes = await startKubernetes();
    await kubernetes.create(peerObject(1));
    const node = await kubernetes.addNode();
    node.writeEtc("hosts", `${SERVER} api.test\n`);
    const daemon = startFlanneld(node, await kubernetes.inCluster(node), {
      binary: join(CHECKOUT, "dist/arm64/flanneld"),
      wrapper: ["qemu-aarch64-static"],
      args: ["--iface-regex=^eth"],
      env: { KUBERNETES_SERVICE_HOST: "api.test" },
    });
    await daemon.ready();
    await daemon.hasPeers(1);
    expect(await kubernetes.annotations(node.name)).toEqual(allocAnnotations(node.address));
    expect(await daemon.stop()).toBe(0);
    node.write("/run/a.yaml", "a: [1]");
    expect(node.must(["qemu-aarch64-static", join(CHECKOUT, "dist/arm64/flanneld"), CONVERT_YAML, "/run/a.yaml"])).toBe(
      '{"a":[1]}',
    );
  });

  // A failure that is retried for months is where a leak would show.
  const FAILURES = {
    "a refused connection": async () => ({ args: [`--etcd-endpoints=http://${SERVER}:${lan.newPort()}`] }),
    "a name that has no address": async (node) => {
      node.writeEtc("resolv.conf", "nameserver 127.0.0.1\n");
      return { args: ["--etcd-endpoints=http://etcd.test"] };
    },
    "a certificate that is refused": async (node) => {
      const api = await startScriptedApi(node, new Authority().issue());
      const cluster = {
        server: `https://${SERVER}:${api.port}`,
        "certificate-authority-data": btoa(new Authority().cert),
      };
      return kubeconfig(node, { cluster });
    },
    "a token that is missing": async (node) =>
      kubeconfig(node, { cluster: { server: `https://${SERVER}` }, user: { tokenFile: "none" } }),
    "answers that are no JSON": async (node) => {
      const api = await startScriptedApi(node);
      for (let count = 0; count < 20_000; count++)
        api.next("list", ({ response }) => response.end('{"items":[{"name":}]}'));
      return api.store;
    },
    "no uplink": async (node) => ({ ...fileStore(node), args: ["--iface=none", "--iface-regex=^none"] }),
    "a subnet.env that cannot be written": async (node) => ({
      ...fileStore(node),
      args: ["--subnet-file=/proc/none/subnet.env"],
    }),
  };

  test.for(Object.keys(FAILURES))("through 5,000 attempts that meet %s", async (failure) => {
    const node = await lan.addNode();
    const daemon = startFlanneld(node, { env: { FLANNELETTE_RETRY_MAX_MS: "1" } }, await FAILURES[failure](node));
    const memoryAfter = async (attempts: number) => {
      for (let count = 500; count <= attempts; count += 500) await daemon.logs("still: ", count);
      return daemon.memory("VmRSS");
    };
    const [early, late] = [await memoryAfter(1000), await memoryAfter(6000)];
    console.log(`${failure}: ${early} kB, and then ${late} kB`);
    expect(late - early).toBeLessThan(200);
    expect(daemon.descriptors()).toBeLessThan(10);
  });
});
