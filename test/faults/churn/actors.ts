// Everyone who acts on the node. FLANNELETTE_ACTORS=upstream,backup keeps only those, beside the runtime.
import { mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { rendered, UPSTREAM } from "../../differential/support/upstream.ts";
import { FLUSH_EVERYTHING, LEASES, SAVED_CONFIGS } from "../../support/index.ts";
import { STATE_DIRECTORY } from "../support/footprint.ts";
import { failingAt, failingFrom, killedBefore } from "../support/injection.ts";
import { audit } from "./checks.ts";
import type { ChainLink, Model, Operation } from "./model.ts";
import * as runtime from "./runtime.ts";

/** Each `plan` returns an operation, or undefined if the node is in no state for it. */
export interface Act {
  /** How often it is chosen, against the other acts of its kind. */
  weight: number;
  /** It has a round to itself. The others run several at once. */
  isAlone?: boolean;
  plan: (model: Model) => Operation | undefined;
}

function together(weight: number, plan: Act["plan"]): Act {
  return { weight, plan };
}

function alone(weight: number, run: (model: Model) => Promise<unknown>, isPossible = (_model: Model) => true): Act {
  return { weight, isAlone: true, plan: (model) => (isPossible(model) ? () => run(model) : undefined) };
}

function breaks(model: Model, what: Parameters<Model["damage"]["add"]>[0], event: string) {
  model.note(event);
  model.damage.add(what);
  for (const sandbox of model.sandboxes) {
    sandbox.isDisturbed = true;
    if (what === "leases" && sandbox.state !== "attached") sandbox.endedUnleased = true;
  }
}

/** About how many system calls of each name a verb makes. A fault that is aimed past the last one misses. */
const KILL_POINTS = {
  ADD: { sendto: 25, pwrite64: 19, openat: 28 },
  DEL: { sendto: 16, unlink: 5, pwrite64: 2, openat: 10 },
};
const FAILURE_POINTS = { sendto: 16, recvfrom: 16, openat: 20, pread64: 10, pwrite64: 8, socket: 3, unlink: 4 };

function pickStep({ random }: Model, points: Record<string, number>) {
  const call = random.weighted(points);
  return { call, ordinal: 1 + random.below(points[call]) };
}

function kill(model: Model, verb: keyof typeof KILL_POINTS): runtime.Fault {
  const step = pickStep(model, KILL_POINTS[verb]);
  return { name: `(kill before ${step.call} ${step.ordinal})`, options: killedBefore(step) };
}

function failure(model: Model): runtime.Fault {
  const step = pickStep(model, FAILURE_POINTS);
  const lasts = model.random.oneIn(3);
  const name = `(${step.call} ${step.ordinal}${lasts ? "+" : ""} fails)`;
  return { name, options: lasts ? failingFrom(step) : failingAt(step) };
}

function upstreamBridge(ipMasq: boolean): ChainLink {
  return { config: rendered({ ipMasq }, ["10.244.1.0/28", "fd00:10:244:1::/64"]), options: UPSTREAM };
}

/** Upstream trusts the lease files, and does not mend the node. So it runs only while neither matters. */
function isSafeForUpstream(model: Model) {
  return !model.damage.has("bridge") && !model.damage.has("leases") && model.unleased().length === 0;
}

/** It plays the part of upstream's flannel too, which saves the config that it gives to bridge. */
function upstreamAdd(model: Model): Operation | undefined {
  if (runtime.isCrowded(model) || !isSafeForUpstream(model)) return undefined;
  const chain = [upstreamBridge(model.random.oneIn(2))];
  if (model.random.oneIn(3)) chain.push({ config: runtime.portmap(model), options: UPSTREAM });
  const sandbox = model.newSandbox("upstream");
  const directory = model.host.node.path(SAVED_CONFIGS);
  mkdirSync(directory, { recursive: true });
  writeFileSync(`${directory}/${sandbox.id}`, JSON.stringify(chain[0].config));
  return runtime.attach(model, sandbox, chain);
}

/** For a pod of ours this is a rollback, which leaves our records and rules behind. */
function upstreamDel(model: Model): Operation | undefined {
  const sandbox = isSafeForUpstream(model) ? model.claim(model.inState("attached")) : undefined;
  if (!sandbox) return undefined;
  const [first, ...rest] = sandbox.chain;
  if (sandbox.addedBy === "us") model.ghosts.add(sandbox.id);
  const detach = runtime.detach(model, sandbox, [first.options ? first : upstreamBridge(false), ...rest]);
  return () => detach().then(() => rmSync(model.host.node.path(`${SAVED_CONFIGS}/${sandbox.id}`), { force: true }));
}

/** A call that cannot ask the kernel is the first to find the leases gone. */
async function wipeLeases(model: Model) {
  const config = { ...upstreamBridge(false).config, type: "host-local" };
  const isBlind = model.cast.includes("failures") && model.random.oneIn(2);
  await model.host.sh(`rm -rf ${LEASES}/cbr0`);
  breaks(model, "leases", "lease directory deleted");
  if (!isBlind) return;
  const pod = { id: "stranger" };
  await model.host.cni("DEL", pod, config, failingFrom({ call: "socket", ordinal: 1 }));
  model.note("host-local DEL with no sockets");
}

async function deleteIndex(model: Model) {
  await model.host.sh(`rm -f ${LEASES}/.flannelette/cbr0/index`);
  model.note("index deleted");
}

/** The copy is kept for a later round, with the ids of the pods that it may mention. */
const backups = new WeakMap<Model, { ids: string[]; leases: Record<string, string> }>();
const savedRulesets = new WeakMap<Model, { ids: string[]; texts: string[] }>();

async function backUp(model: Model) {
  await model.host.sh(`mkdir -p ${STATE_DIRECTORY}; tar -C ${STATE_DIRECTORY} -cf /var/lib/backup.tar .`);
  backups.set(model, { ids: [...model.ids(), ...model.ghosts], leases: model.leases });
  model.note("state backed up");
}

function hasBackup(model: Model) {
  return backups.has(model);
}

/** The directories stay, so that the index comes back beside the inode and the time that it knows. */
async function restore(model: Model) {
  await model.host.sh(`cd ${STATE_DIRECTORY}; find . -type f -delete; tar -xf /var/lib/backup.tar 2>/dev/null`);
  const backup = backups.get(model)!;
  for (const id of backup.ids) model.ghosts.add(id);
  for (const sandbox of model.sandboxes) {
    const named = Object.keys(backup.leases).filter((address) => backup.leases[address].startsWith(sandbox.id));
    sandbox.hasEarlierLease = named.some((address) => !sandbox.addresses?.includes(address));
  }
  breaks(model, "leases", "state restored");
}

/** nft cannot read back the rules that iptables-nft has made, so iptables saves and loads its own tables. */
const FOR_EACH_TABLE = `nft list tables | grep -v ' nat$\\| filter$\\| mangle$' | sed`;
const SAVE_AND_LOAD = [
  [
    `${FOR_EACH_TABLE} 's/^/list /' | while read -r command; do nft $command; done`,
    `{ ${FOR_EACH_TABLE} 's/^/delete /'; cat; } >/run/ruleset; nft -f /run/ruleset`,
  ],
  ["iptables-save", "iptables-restore"],
  ["ip6tables-save", "ip6tables-restore"],
];

async function saveRuleset(model: Model) {
  const texts = await Promise.all(SAVE_AND_LOAD.map(([save]) => model.host.sh(save)));
  savedRulesets.set(model, { ids: [...model.ids(), ...model.ghosts], texts });
  model.note("ruleset saved");
}

async function reloadRuleset(model: Model) {
  const { ids, texts } = savedRulesets.get(model)!;
  for (const [position, [, load]] of SAVE_AND_LOAD.entries()) await model.host.sh(load, texts[position]);
  for (const id of ids) model.ghosts.add(id);
  breaks(model, "rules", "ruleset reloaded");
}

/** nft takes about as long to start as an ADD does to reach its rules, so the flush falls anywhere among these. */
async function flushRuleset(model: Model) {
  const adds = Array.from({ length: model.random.below(4) }, () => runtime.add(model));
  await Promise.all([model.host.sh(FLUSH_EVERYTHING), ...adds.map((add) => add?.())]);
  breaks(model, "rules", "ruleset flushed");
}

const XTABLES_LOCK = "/run/xtables.lock";

function waitersForXtables({ host }: Model) {
  const { dev, ino } = statSync(host.node.path(XTABLES_LOCK));
  const minor = ((dev & 0xff) | ((dev >> 12) & 0xfff00)).toString(16).padStart(2, "0");
  const locks = readFileSync("/proc/locks", "latin1").split("\n");
  return locks.filter((line) => line.includes("->") && line.includes(` 00:${minor}:${ino} `)).length;
}

/** A DEL may have to wait for iptables. An ADD that comes next may too, but it must not wait for that DEL. */
async function holdXtablesLock(model: Model) {
  const operations = [runtime.del(model, undefined, model.inState("vanished")), runtime.add(model)];
  const holder = model.host.node.start(["flock", XTABLES_LOCK, "sh", "-c", "echo held; exec cat"]);
  await once(holder.stdout, "data");
  model.note("xtables lock held");
  const calls: Promise<unknown>[] = [];
  let running = 0;
  for (const operation of operations.filter((each) => each !== undefined)) {
    running++;
    const call = operation().finally(() => running--);
    calls.push(call);
    while (running > waitersForXtables(model)) await Promise.race([...calls.slice(-1), sleep(10)]).then(() => sleep(1));
  }
  holder.stdin.end();
  await Promise.all([once(holder, "exit"), ...calls]);
}

async function deleteBridge(model: Model) {
  await model.host.sh("ip link del cni0");
  breaks(model, "bridge", "bridge deleted");
}

async function reboot(model: Model) {
  for (const sandbox of model.inState("attached", "unsettled")) {
    runtime.noteEnding(model, sandbox);
    await runtime.dropNamespace(model, sandbox);
    model.busy.add(sandbox);
  }
  model.host.reboot();
  model.note("reboot");
}

/** The audit comes first, since GC would also clear away what an earlier DEL has leaked. */
async function collectGarbage(model: Model) {
  await audit(model);
  await runtime.gcWithList(model);
}

export const ACTORS: Record<string, Act[]> = {
  runtime: [
    together(340, (model) => runtime.add(model)),
    together(260, (model) => runtime.del(model)),
    together(110, runtime.vanish),
    together(30, runtime.addAgain),
    together(100, runtime.check),
    together(5, (model) => runtime.gc(model)),
    alone(4, collectGarbage),
  ],
  // It has no acts of its own: it adds our portmap and bandwidth to some pods' chains.
  chain: [],
  kills: [
    together(35, (model) => runtime.add(model, kill(model, "ADD"))),
    together(30, (model) => runtime.del(model, kill(model, "DEL"))),
  ],
  failures: [
    together(20, (model) => runtime.add(model, failure(model))),
    together(20, (model) => runtime.del(model, failure(model))),
    together(3, (model) => runtime.gc(model, undefined, failure(model))),
  ],
  upstream: [together(14, upstreamAdd), together(4, upstreamDel)],
  "null-gc": [together(5, (model) => runtime.gc(model, null))],
  wipe: [alone(2, wipeLeases), alone(2, deleteIndex)],
  backup: [alone(3, backUp), alone(2, restore, hasBackup)],
  flush: [alone(3, flushRuleset)],
  reload: [alone(2, saveRuleset), alone(2, reloadRuleset, (model) => savedRulesets.has(model))],
  xtables: [alone(3, holdXtablesLock, (model) => model.host.firewall === "iptables-legacy")],
  bridge: [alone(2, deleteBridge, (model) => model.host.linkNames().includes("cni0"))],
  reboot: [alone(1, reboot)],
};
