// The acts of container runtimes. Kubernetes' network is flannel's, and the second is a plain bridge, as nerdctl makes.
import {
  addressesOf,
  bridgeConfig,
  flannelConfig,
  portmapConfig,
  rangeSets,
  SAVED_CONFIGS,
  type CallOptions,
} from "../../support/index.ts";
import { rendered, UPSTREAM } from "../support/upstream.ts";
import {
  bothProtocols,
  HOST_PORTS,
  LOCALHOST,
  NETWORKS,
  NODE_ADDRESSES,
  PRIVATE_PORT,
  SERVER_PORT,
  type Attachment,
  type Mapping,
} from "./model.ts";
import type { Act, Scene } from "./scene.ts";
import { REFUSE_FREELY, type Twin } from "./twin.ts";

const MAX_PODS = 5;
/** Upstream never takes a lease back. With more vanished pods than this, its range could run out. */
const MAX_VANISHED = 4;

const OWN_RUN = 'mkdir -p /run/own /run/flannelette; mount -n --bind /run/own /run/flannelette; exec "$0"';

/** What each twin's first plugin has returned for an attachment. */
const results = new WeakMap<Twin, Map<Attachment, any>>();
const resultsOf = (twin: Twin) => results.getOrInsertComputed(twin, () => new Map());

function firstConfig(twin: Twin, { network, masquerades: ipMasq }: Attachment) {
  const { bridge, subnet } = NETWORKS[network];
  if (network === "cbr0") return twin.plugins === "ours" ? flannelConfig({ ipMasq }) : rendered({ ipMasq }, [subnet]);
  return bridgeConfig(
    { name: network, bridge, ipMasq, hairpinMode: true },
    { ranges: rangeSets(subnet), dataDir: "/var/lib/second" },
  );
}

/** Calls one plugin. Upstream's flannel is not packaged, so its part, which is to keep a file, is played here. */
async function call(twin: Twin, verb: string, attachment: Attachment, config: any, isAlive: boolean) {
  const { pod, ifname, hasOwnRun } = attachment;
  const options: CallOptions = {
    ...(twin.plugins === "upstream" && UPSTREAM),
    ...(hasOwnRun && { wrapper: ["unshare", "-m", "sh", "-ec", OWN_RUN] }),
    ifname,
    netns: isAlive ? `/run/netns/${pod}` : "",
  };
  if (config.type === "bridge" && config.name === "cbr0") {
    if (verb === "ADD") twin.node.write(`${SAVED_CONFIGS}/${pod}`, JSON.stringify(config), 0o600);
    else twin.node.remove(`${SAVED_CONFIGS}/${pod}`);
  }
  return twin.cni(verb, pod, config, options);
}

function portmapOf(twin: Twin, attachment: Attachment) {
  return portmapConfig([...attachment.mappings], resultsOf(twin).get(attachment), { name: attachment.network });
}

/** Returns the error, if there is one. So does `del`. */
async function add(twin: Twin, attachment: Attachment) {
  const { json, error } = await call(twin, "ADD", attachment, firstConfig(twin, attachment), true);
  if (error) return error.text;
  resultsOf(twin).set(attachment, json);
  return (await call(twin, "ADD", attachment, portmapOf(twin, attachment), true)).error?.text;
}

async function del(twin: Twin, attachment: Attachment, isAlive: boolean) {
  const ports = await call(twin, "DEL", attachment, portmapOf(twin, attachment), isAlive);
  const link = await call(twin, "DEL", attachment, firstConfig(twin, attachment), isAlive);
  return (ports.error ?? link.error)?.text;
}

/** Returns whether the calls worked with upstream. Then they have to work on our twin too. */
async function onBoth(scene: Scene, calls: (twin: Twin) => Promise<string | undefined>) {
  const [theirError, ourError] = await scene.both(calls);
  if (ourError && !theirError) throw new Error(`a call fails only on our twin: ${ourError}`);
  if (theirError) scene.note(`  upstream fails: ${theirError.slice(0, 160).trim()}`);
  return !theirError;
}

function describe({ pod, ifname, network, masquerades, hasOwnRun, mappings }: Attachment) {
  const ports = mappings.map(({ protocol, hostIP = "", hostPort }) => `${protocol} ${hostIP}:${hostPort}`);
  const traits = [masquerades && "masqueraded", hasOwnRun && "own /run", ...ports].filter(Boolean);
  return `${pod} ${ifname} on ${network} (${traits.join(", ")})`;
}

/** An ADD that fails with upstream is undone on both twins, so that they keep the same pods. */
async function attach(scene: Scene, attachment: Attachment) {
  scene.note(`ADD ${describe(attachment)}`);
  if (!(await onBoth(scene, (twin) => add(twin, attachment)))) {
    await onBoth(scene, (twin) => del(twin, attachment, true));
    return false;
  }
  const [theirs, ours] = await scene.both(async (twin) => addressesOf(resultsOf(twin).get(attachment))[0]);
  if (ours !== theirs) throw new Error(`the twins cannot be compared: upstream gave ${theirs}, and we gave ${ours}`);
  attachment.address = theirs;
  scene.steps.push(`${scene.steps.pop()}: ${theirs}`);
  scene.model.live.push(attachment);
  attachment.isRecorded = scene.ours.plugins === "ours";
  if (attachment.isRecorded) for (const { successors } of scene.model.ghosts) successors.push(attachment);
  return true;
}

async function detach(scene: Scene, attachment: Attachment) {
  const { model } = scene;
  const isAlive = model.live.includes(attachment);
  scene.note(`DEL ${attachment.pod} ${attachment.ifname}${isAlive ? "" : ", which has vanished"}`);
  await onBoth(scene, (twin) => del(twin, attachment, isAlive));
  model.live = model.live.filter((other) => other !== attachment);
  model.vanished = model.vanished.filter((other) => other !== attachment);
  model.ghosts = model.ghosts.filter((ghost) => ghost.attachment !== attachment);
}

/** Destroys a pod's namespace. Those of its interfaces that have had no DEL count as vanished. */
export async function destroyPod(scene: Scene, pod: string) {
  const { model } = scene;
  const left = model.live.filter((attachment) => attachment.pod === pod);
  const vethsOn = (twin: Twin) => left.map((attachment) => resultsOf(twin).get(attachment).interfaces[1].name);
  await scene.both((twin) => twin.destroy(pod, vethsOn(twin)));
  model.live = model.live.filter((attachment) => !left.includes(attachment));
  model.addGhosts(left);
  model.vanished.push(...left);
}

/** A pod has one mapping for a port at most. With two, upstream lets the first hide the second, and we do not. */
function chooseMappings({ random }: Scene): Mapping[] {
  if (random.oneIn(4)) return [];
  return HOST_PORTS.filter(() => random.oneIn(2)).map(({ protocol, port }) => ({
    protocol,
    hostPort: port,
    containerPort: SERVER_PORT,
    hostIP: random.oneIn(3) ? random.pick([...NODE_ADDRESSES, LOCALHOST, "0.0.0.0"]) : undefined,
  }));
}

/** Gives a pod its default route, and sends its packets for the private port of 127.0.0.1 to the node. */
function routePod(twin: Twin, { pod, network }: Attachment) {
  const { gateway } = NETWORKS[network];
  const script = `${REFUSE_FREELY}; echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip -batch -`;
  return twin.sh(`nsenter --net=/run/netns/${pod} sh -ec '${script}' <<END
    link set lo up
    route replace default via ${gateway}
    route add default via ${gateway} table 7
    rule add pref 1 dport ${PRIVATE_PORT} table 7
    rule add pref 2 table local
    rule del pref 0\nEND`);
}

async function addPod(scene: Scene) {
  const { model, random } = scene;
  while (model.vanished.length > MAX_VANISHED) await detach(scene, model.vanished[0]);
  const pod = `pod${++model.podsMade}`;
  const attachment: Attachment = {
    pod,
    ifname: "eth0",
    network: random.oneIn(4) ? "second" : "cbr0",
    masquerades: !random.oneIn(3),
    mappings: chooseMappings(scene),
    hasOwnRun: random.oneIn(5),
  };
  await scene.both((twin) => twin.sh(`ip netns add ${pod}`));
  if (!(await attach(scene, attachment))) return destroyPod(scene, pod);
  await scene.both(async (twin) => {
    await routePod(twin, attachment);
    await twin.listen(pod, pod, bothProtocols("0.0.0.0", SERVER_PORT));
  });
}

const secondInterfaces = ({ model }: Scene) => model.live.filter(({ ifname }) => ifname === "eth1");

function connectable({ model }: Scene) {
  const isOnSecond = (pod: string) => model.live.some((other) => other.pod === pod && other.network === "second");
  return model.pods().filter(({ pod }) => !isOnSecond(pod));
}

export const RUNTIME: Record<string, Act> = {
  "add a pod": { weight: ({ model }) => 8 * (MAX_PODS - model.pods().length), run: addPod },
  "delete a pod": {
    weight: ({ model }) => 3 * model.pods().length,
    async run(scene) {
      const { pod } = scene.random.pick(scene.model.pods());
      for (const own of scene.model.live.filter((other) => other.pod === pod).reverse()) await detach(scene, own);
      await destroyPod(scene, pod);
    },
  },
  "a pod vanishes": {
    weight: ({ model }) => model.pods().length,
    async run(scene) {
      const { pod } = scene.random.pick(scene.model.pods());
      scene.note(`${pod} vanishes`);
      await destroyPod(scene, pod);
    },
  },
  "delete a vanished pod": {
    weight: ({ model }) => Math.min(model.vanished.length, 3),
    run: (scene) => detach(scene, scene.random.pick(scene.model.vanished)),
  },
  // podman sends a container's mappings to each of its networks.
  "connect a second network": {
    weight: (scene) => Math.min(connectable(scene).length, 3),
    async run(scene) {
      const { pod, masquerades, mappings, hasOwnRun } = scene.random.pick(connectable(scene));
      await attach(scene, { pod, ifname: "eth1", network: "second", masquerades, mappings, hasOwnRun });
    },
  },
  "disconnect it": {
    weight: (scene) => 2 * secondInterfaces(scene).length,
    run: (scene) => detach(scene, scene.random.pick(secondInterfaces(scene))),
  },
};
