// What a careless runtime does: it calls each pod's chain of plugins, and lets namespaces vanish with no DEL.
import { expect } from "vitest";
import { UPSTREAM } from "../../differential/support/upstream.ts";
import { addressesOf, expectError, flannelConfig, type CallOptions, type Reply } from "../../support/index.ts";
import { CAPACITY, type ChainLink, type Model, type Operation, type Sandbox } from "./model.ts";

export const STOCK = flannelConfig();
const WITH_RULES = flannelConfig({ ipMasq: true, macspoofchk: true });
const LIMITS = { ingressRate: 8e6, ingressBurst: 4e5, egressRate: 8e6, egressBurst: 4e5 };

/** Trouble for one call of a chain. That call may then end in any error. */
export interface Fault {
  name: string;
  options: CallOptions;
}

function chained(type: string, runtimeConfig = {}) {
  return { cniVersion: STOCK.cniVersion, name: STOCK.name, type, runtimeConfig };
}

function isInUse(model: Model, config: object) {
  return model.inState("attached", "unsettled").some(({ chain }) => chain[1]?.config === config);
}

/** One time in four it asks for the port of a pod that has vanished, as that pod's replacement would. */
export function portmap(model: Model) {
  const { random } = model;
  const left = model.inState("vanished").flatMap(({ chain }) => chain.filter((link) => link.config.type === "portmap"));
  const earlier = random.oneIn(4) ? random.pick(left)?.config : undefined;
  if (earlier && !isInUse(model, earlier)) return earlier;
  const hostPort = 1024 + (model.nextSerial() % 60_000);
  const protocol = random.oneIn(8) ? "udp" : "tcp";
  return chained("portmap", { portMappings: [{ hostPort, containerPort: 80, protocol }] });
}

function ourChain(model: Model): ChainLink[] {
  const { random, cast } = model;
  const chain: ChainLink[] = [{ config: random.oneIn(3) ? STOCK : WITH_RULES }];
  if (cast.includes("upstream") && random.oneIn(60)) chain.push({ config: portmap(model), options: UPSTREAM });
  else if (cast.includes("chain") && random.oneIn(4)) chain.push({ config: portmap(model) });
  if (cast.includes("chain") && random.oneIn(10)) chain.push({ config: chained("bandwidth", { bandwidth: LIMITS }) });
  return chain;
}

function withFault(model: Model, chain: ChainLink[], fault?: Fault) {
  const victim = fault && model.random.pick(chain.filter((link) => !link.options));
  return chain.map((link) => ({ ...link, fault: link === victim ? fault : undefined }));
}

/** Calls the plugins in turn, until one does not succeed. `isExcused` says that this one had a right not to. */
async function callChain(model: Model, verb: string, pod: Partial<Sandbox>, chain: ReturnType<typeof withFault>) {
  let reply!: Reply;
  let prevResult = pod.result;
  for (const { config, options, fault } of chain) {
    reply = await model.host.cni(verb, pod, { ...config, prevResult }, options ?? fault?.options);
    if (verb === "ADD") prevResult = reply.json;
    const outcome = reply.status === 0 ? "" : reply.error ? " failed" : " killed";
    const details = [pod.id, fault?.name, ...addressesOf(reply.json), reply.error?.text, reply.stderr.trim()];
    model.note(`${options ? "upstream's " : ""}${config.type} ${verb}${outcome}`, details.filter(Boolean).join(" "));
    if (reply.status !== 0) return { ...reply, isExcused: Boolean(options ?? fault) };
  }
  return { ...reply, isExcused: false };
}

/** It has an eth0 with no address, as upstream's bridge leaves it when it finds the range full. */
function isBare(sandbox: Sandbox) {
  return sandbox.addresses?.length === 0;
}

/** A port of upstream's that shows no leased address keeps every lease without a matching record from being reclaimed. */
function mayDoubtLeases(model: Model) {
  const foreign = [...model.sandboxes.union(model.busy)].filter((sandbox) => sandbox.addedBy === "upstream");
  return foreign.some((sandbox) => model.busy.has(sandbox) || isBare(sandbox)) || model.unleased(foreign).length > 0;
}

function expectRangeFull(model: Model, sandbox: Sandbox, error: Reply["error"]) {
  expectError(error, 11, "no IP addresses available");
  model.note("range full");
  if (mayDoubtLeases(model)) return;
  const rivals = new Set([...model.sandboxes].filter((each) => each.addresses)).union(model.busy);
  rivals.delete(sandbox);
  const taken = rivals.size + [...rivals].filter((rival) => rival.hasEarlierLease).length;
  expect(taken, "addresses that may be taken when the range is full").toBeGreaterThanOrEqual(CAPACITY);
}

/** Gives the sandbox a new namespace, and runs the chain's ADD. */
export function attach(model: Model, sandbox: Sandbox, chain: ChainLink[], fault?: Fault): Operation {
  const isRepeat = sandbox.state === "vanished";
  Object.assign(sandbox, { netns: `/run/netns/${model.nextSerial()}`, state: "unsettled", chain, result: undefined });
  const calls = withFault(model, chain, fault);
  const mends = [...model.damage].filter((what) => !fault && (what !== "rules" || chain[0].config === WITH_RULES));
  return async () => {
    await model.host.makeNamespace(sandbox.netns);
    const { status, json, error, isExcused } = await callChain(model, "ADD", sandbox, calls);
    if (status === 0) {
      Object.assign(sandbox, { state: "attached", result: json });
      if (sandbox.addedBy === "us") for (const what of mends) model.damage.delete(what);
    } else if (isRepeat && error?.code === 100) {
      expect(mayDoubtLeases(model) || sandbox.isDisturbed, `a reason for ${error.text}`).toBe(true);
    } else if (!isExcused) expectRangeFull(model, sandbox, error);
  };
}

/** Without a limit, pods that were refused would pile up, and the range would never drain. */
export function isCrowded(model: Model) {
  return model.sandboxes.size > 2 * CAPACITY;
}

export function add(model: Model, fault?: Fault) {
  return isCrowded(model) ? undefined : attach(model, model.newSandbox("us"), ourChain(model), fault);
}

/** The container id of a pod that vanished, in a new namespace. Its chain stays, so that its DEL undoes both ADDs. */
export function addAgain(model: Model) {
  const ours = model.inState("vanished").filter((each) => each.addedBy === "us");
  const sandbox = model.claim(ours.filter(({ chain }) => !chain[1] || !isInUse(model, chain[1].config)));
  if (sandbox?.endedUnleased) model.ghosts.add(sandbox.id);
  return sandbox && attach(model, sandbox, sandbox.chain);
}

export function noteEnding(model: Model, sandbox: Sandbox) {
  if (sandbox.isDisturbed && model.unleased([sandbox]).length > 0) sandbox.endedUnleased = true;
}

/** Runs the DEL of these plugins, last first. The runtime forgets the pod if they all succeed. */
export function detach(model: Model, sandbox: Sandbox, chain: ChainLink[], fault?: Fault): Operation {
  const calls = withFault(model, chain, fault).reverse();
  // Upstream's bridge leaves the link if it is not told the namespace.
  const netns = !chain[0].options && model.random.oneIn(4) ? "" : sandbox.netns;
  noteEnding(model, sandbox);
  return async () => {
    const { status, error, isExcused } = await callChain(model, "DEL", { ...sandbox, netns }, calls);
    if (!isExcused) expect(error).toBeUndefined();
    if (sandbox.state === "attached") sandbox.state = "unsettled";
    if (status !== 0) return;
    if (sandbox.state !== "vanished") {
      const remains = await model.host.addressesIn(sandbox.netns);
      // This runtime caches no results, so only the namespace proves whose a veth of upstream's is. One with no address
      // stays while a lease has no holder in sight, since it may be that of a virtual machine.
      const mayStay = isBare(sandbox) || netns === "";
      if (sandbox.addedBy === "us" || !mayStay) {
        expect(remains, `eth0 of ${sandbox.id} after DEL`).toBeUndefined();
      }
      // A veth that stays still uses its address, so the rules for that address stay too.
      if (remains !== undefined) model.ghosts.add(sandbox.id);
      await model.host.dropNamespace(sandbox.netns);
    }
    // A restore may have taken its saved config too, and then nothing says that it had rules in iptables.
    if (sandbox.addedBy === "upstream" && sandbox.endedUnleased) model.ghosts.add(sandbox.id);
    model.sandboxes.delete(sandbox);
  };
}

/** Our flannel deletes the pod, whoever added it. */
export function del(model: Model, fault?: Fault, candidates = [...model.sandboxes]) {
  const sandbox = model.claim(candidates);
  if (!sandbox) return undefined;
  const [first, ...rest] = sandbox.chain;
  return detach(model, sandbox, [sandbox.addedBy === "us" ? first : { config: STOCK }, ...rest], fault);
}

export async function dropNamespace(model: Model, sandbox: Sandbox) {
  await model.host.dropNamespace(sandbox.netns);
  sandbox.state = "vanished";
}

export function vanish(model: Model): Operation | undefined {
  const sandbox = model.claim(model.inState("attached", "unsettled"));
  if (!sandbox) return undefined;
  noteEnding(model, sandbox);
  return () => dropNamespace(model, sandbox).then(() => model.note("namespace vanished", sandbox.id));
}

export function check(model: Model): Operation | undefined {
  const sandbox = model.claim(model.inState("attached").filter((each) => each.addedBy === "us"));
  if (!sandbox) return undefined;
  const calls = withFault(model, sandbox.chain).filter((link) => !link.options);
  return async () => {
    const { error } = await callChain(model, "CHECK", sandbox, calls);
    if (!sandbox.isDisturbed) expect(error).toBeUndefined();
  };
}

/** `valid` is the list of attachments. GC gets no such key if it is undefined. */
export function gc(model: Model, valid?: object[] | null, fault?: Fault): Operation {
  const configs = model.cast.includes("chain") ? [STOCK, chained("portmap"), chained("bandwidth")] : [STOCK];
  const chain = configs.map((config) => ({
    config: { ...config, cniVersion: "1.1.0", "cni.dev/valid-attachments": valid },
  }));
  const calls = withFault(model, chain, fault);
  return async () => {
    const { error, isExcused } = await callChain(model, "GC", {}, calls);
    if (!isExcused) expect(error).toBeUndefined();
  };
}

/** A runtime sends it while no other call runs. It has to remove whatever any program has left of other pods. */
export async function gcWithList(model: Model) {
  for (const sandbox of model.inState("vanished")) model.sandboxes.delete(sandbox);
  model.note("listing for GC", model.ids().join(" "));
  const valid = model.ids().map((containerID) => ({ containerID, ifname: "eth0" }));
  await gc(model, valid)();
  // GC spares all that is in a listed pod's name, what an earlier pod with that id has left included.
  for (const id of model.ghosts.difference(new Set(model.ids()))) model.ghosts.delete(id);
}
