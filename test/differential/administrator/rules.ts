// The rules that an administrator writes, and how a rule gets the same place on both twins.
import type { Packet } from "./agent.ts";
import {
  HOST_PORTS,
  isPodsChain,
  masqueradeChainOf,
  NODE_ADDRESSES,
  OUTSIDE_ADDRESSES,
  portsChainOf,
  type Rule,
} from "./model.ts";
import type { Act, Scene } from "./scene.ts";
import type { Twin } from "./twin.ts";

/** A chain's rules without their comments. Undefined if there is no such chain, or iptables cannot read it. */
async function listChain(twin: Twin, { table, chain }: Rule) {
  const { status, stdout } = await twin.attempt(`iptables -t ${table} -S ${chain}`);
  const lines = stdout.split("\n").filter((line) => line.startsWith("-A "));
  return status === 0 ? lines.map((line) => line.replace(/ -m comment --comment ".*"/, "")) : undefined;
}

/**
 * Adds a rule to a chain that both twins have. `choose` gets the chain's length, and returns how many rules are to stay
 * ahead. Where our healing has made the chains differ, the only place that means the same in both is the first.
 */
export async function place(scene: Scene, rule: Rule, choose: (length: number) => number) {
  const [theirs, ours] = await scene.both((twin) => listChain(twin, rule));
  if (rule.chain.startsWith("CNI-") && !(theirs && ours)) return;
  const lines = theirs !== undefined && theirs.join() === ours?.join() ? theirs : [];
  const position = choose(lines.length);
  await scene.sh(`iptables -t ${rule.table} -I ${rule.chain} ${position + 1} ${rule.text}`);
  scene.model.rules.push({ ...rule, ahead: lines.slice(0, position).join("\n") });
}

/** Whether a packet for an address of the node passes this chain. */
export function passes(chain: string, { from }: Packet) {
  return chain === "OUTPUT" ? from === "host" : chain !== "PREROUTING" || from !== "host";
}

function closeInNat({ model, random }: Scene): Rule {
  const { protocol, port } = random.pick(HOST_PORTS);
  const chain = random.pick([
    "PREROUTING",
    "PREROUTING",
    "OUTPUT",
    "CNI-HOSTPORT-DNAT",
    ...model.someChain(portsChainOf, random),
  ]);
  const address = random.oneIn(3) ? random.pick(NODE_ADDRESSES) : undefined;
  return {
    table: "nat",
    chain,
    text: `${address ? `-d ${address} ` : ""}-p ${protocol} --dport ${port} -j ${random.pick(["RETURN", "ACCEPT"])}`,
    effect: "closes",
    matches: (packet) =>
      passes(chain, packet) && packet.port === port && packet.address === (address ?? packet.address),
  };
}

function closeInFilter({ random }: Scene): Rule {
  const { protocol, port } = random.pick(HOST_PORTS);
  const target = random.pick(["DROP", "REJECT"]);
  return {
    table: "filter",
    chain: "FORWARD",
    text: `-i uplink -p ${protocol} -m conntrack --ctorigdstport ${port} -j ${target}`,
    effect: "closes",
    matches: (packet) => packet.from === "outside" && packet.port === port,
  };
}

function exempt({ model, random }: Scene): Rule {
  const address = random.pick(OUTSIDE_ADDRESSES);
  return {
    table: "nat",
    chain: random.pick(["POSTROUTING", "POSTROUTING", ...model.someChain(masqueradeChainOf, random)]),
    text: `-d ${address} -j ${random.pick(["RETURN", "ACCEPT"])}`,
    effect: "exempts",
    matches: (packet) => packet.address === address,
  };
}

/** These filter packets whoever has translated them, so the model need not know what they do. */
function filterOtherwise({ random }: Scene): Rule {
  const [chain, text] = random.pick([
    ["INPUT", "-i cni0 -m conntrack --ctstate NEW -j REJECT"],
    ["INPUT", "-i uplink -p tcp --dport 8080 -j DROP"],
    ["FORWARD", "-m conntrack --ctstate INVALID -j DROP"],
    ["FORWARD", `-d ${OUTSIDE_ADDRESSES[1]} -j REJECT`],
    ["FORWARD", "-i cni1 -o cni0 -j DROP"],
    ["OUTPUT", "-m mark --mark 0x8000/0x8000 -j DROP"],
  ]);
  return { table: "filter", chain, text };
}

function writing(weight: number, make: (scene: Scene) => Rule): Act {
  return {
    weight: () => weight,
    run(scene) {
      const rule = make(scene);
      // In a pod's own chain, a rule has no effect unless it comes before the pod's.
      return place(scene, rule, (length) => (isPodsChain(rule.chain) ? 0 : scene.random.below(length + 1)));
    },
  };
}

/** iptables cannot find a rule that nft has loaded, and a rule in a pod's chain goes with the pod. */
function removable({ model }: Scene) {
  if (model.isLoadedByNft) return [];
  return model.rules.filter(({ chain, text }) => !isPodsChain(chain) && / -j (RETURN|ACCEPT|DROP|REJECT)$/.test(text));
}

export const RULES: Record<string, Act> = {
  "close a port in nat": writing(4, closeInNat),
  "close a port in filter": writing(2, closeInFilter),
  "exempt from masquerade": writing(3, exempt),
  "write another filter rule": writing(2, filterOtherwise),
  "remove a rule": {
    weight: (scene) => Math.min(removable(scene).length, 6),
    async run(scene) {
      const { table, chain, text } = scene.random.pick(removable(scene));
      const isSame = (rule: Rule) => rule.table === table && rule.chain === chain && rule.text === text;
      for (const _copy of scene.model.rules.filter(isSame)) await scene.sh(`iptables -t ${table} -D ${chain} ${text}`);
      scene.model.rules = scene.model.rules.filter((rule) => !isSame(rule));
    },
  },
};
