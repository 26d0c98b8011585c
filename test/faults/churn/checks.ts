// What has to hold whenever no call is running.
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { addressesOf, leases } from "../../support/index.ts";
import { podFiles } from "../support/footprint.ts";
import type { Model, Sandbox } from "./model.ts";

const POLL_MS = 10;
/** It only ever ends a run that has failed. */
const MOST_POLLS = 6000;

function expectNone(what: string, found: string[]) {
  if (found.length > 0) throw new Error(`${what}:\n${found.join("\n")}`);
}

function ourPods(model: Model) {
  return model.inState("attached").filter((sandbox) => sandbox.addedBy === "us");
}

async function observe(model: Model, sandbox: Sandbox) {
  sandbox.addresses = sandbox.state === "vanished" ? undefined : await model.host.addressesIn(sandbox.netns);
  if (sandbox.state !== "attached") return;
  expect(sandbox.addresses, `the addresses of live ${sandbox.id}`).toEqual(addressesOf(sandbox.result));
}

function expectNoAddressHeldTwice(model: Model) {
  const held = [...model.sandboxes].flatMap((sandbox) => sandbox.addresses ?? []);
  const twice = held.filter((address, position) => held.indexOf(address) !== position);
  expectNone("addresses with two live holders", twice);
}

function expectLivePodsLinked(model: Model) {
  const [links, ports] = [model.host.linkNames(), model.host.bridgePorts()];
  const cutOff = model.inState("attached").filter(({ result, addedBy, isDisturbed }) => {
    const mayBeOffBridge = model.damage.has("bridge") || (addedBy === "upstream" && isDisturbed);
    return !(mayBeOffBridge ? links : ports).includes(result.interfaces[1].name);
  });
  expectNone(
    "live pods that have lost their link",
    cutOff.map((sandbox) => sandbox.id),
  );
}

/** The kernel removes a dropped namespace's veth in the background. */
async function awaitVethsOfLivePodsOnly(model: Model) {
  const wanted = [...model.sandboxes].filter((sandbox) => sandbox.addresses).length;
  const veths = () => model.host.linkNames().filter((name) => name.startsWith("veth"));
  for (let polls = 0; veths().length > wanted; polls++) {
    if (polls === MOST_POLLS) expectNone(`veths for ${wanted} pods`, veths());
    await sleep(POLL_MS);
  }
}

/** Cheap enough to follow every round: it enters only the pods that calls were meant for. */
export async function checkRound(model: Model) {
  await Promise.all([...model.busy].filter((each) => model.sandboxes.has(each)).map((each) => observe(model, each)));
  model.busy.clear();
  model.leases = leases(model.host.node);
  expectNoAddressHeldTwice(model);
  expectLivePodsLinked(model);
  await awaitVethsOfLivePodsOnly(model);
}

function addressesInRule(rule: string): string[] {
  return rule.match(/10\.244\.1\.\d+|fd00:10:244:1::[0-9a-f]+/g) ?? [];
}

/** Upstream's host-local hands out an address whatever leads to it, so only the pods that we added count. */
function expectNoRuleLeadsToNewHolder(model: Model, rules: string[]) {
  const holders = new Map(ourPods(model).flatMap(({ id, addresses }) => addresses!.map((address) => [address, id])));
  const unleased = [...model.sandboxes].filter((sandbox) => sandbox.endedUnleased).map((sandbox) => sandbox.id);
  const misleading = rules.filter((rule) => {
    const owner = model.ownerOf(rule) ?? "";
    if (model.ghosts.has(owner) || unleased.includes(owner)) return false;
    return addressesInRule(rule).some((address) => (holders.get(address) ?? owner) !== owner);
  });
  expectNone("rules that lead to an address with a new holder", misleading);
}

function expectLivePodsMasqueraded(model: Model, rules: string[]) {
  if (model.damage.has("rules")) return;
  const masqueraded = rules.filter((rule) => /^(pods-|-A POSTROUTING)/.test(rule)).flatMap(addressesInRule);
  const wanted = ourPods(model).flatMap(({ chain, addresses }) => (chain[0].config.delegate.ipMasq ? addresses! : []));
  expectNone(
    "addresses of live pods that are not masqueraded",
    wanted.filter((address) => !masqueraded.includes(address)),
  );
}

function expectLivePodsPublished(model: Model, rules: string[]) {
  if (model.damage.has("rules")) return;
  const closed = ourPods(model).flatMap(({ id, chain, addresses }) => {
    if (!chain.some(({ config, options }) => config.type === "portmap" && !options)) return [];
    const own = rules.filter((rule) => /-j DNAT|"dnat"/.test(rule) && model.ownerOf(rule) === id);
    return addresses!.filter((address) => !own.flatMap(addressesInRule).includes(address));
  });
  expectNone("addresses of live pods that their host ports do not lead to", closed);
}

/** A backup may have brought back a lease that names an earlier holder. That keeps the address from others too. */
function expectLivePodsLeased(model: Model) {
  const files = model.leases;
  const wronged = model.unleased(model.inState("attached"), files).filter(({ isDisturbed, addedBy, addresses }) => {
    if (!isDisturbed) return true;
    return addedBy === "us" && !model.damage.has("leases") && addresses!.some((address) => !(address in files));
  });
  expectNone(
    "live pods without their leases",
    wronged.map((sandbox) => sandbox.id),
  );
}

/** All that is on the node for the sake of one pod or another. */
function traces(model: Model, rules: string[]) {
  const links = model.host.linkNames().filter((name) => /^(veth|bwp)/.test(name));
  return [...podFiles(model.host.node), ...links, ...rules];
}

function expectNoTraceOfDeletedPods(model: Model, rules: string[]) {
  const known = new Set([undefined, ...model.ids(), ...model.ghosts]);
  expectNone(
    "traces of deleted pods",
    traces(model, rules).filter((trace) => !known.has(model.ownerOf(trace))),
  );
}

/** Looks at every pod, and at everything on the node. */
export async function audit(model: Model) {
  for (const sandbox of model.sandboxes) model.busy.add(sandbox);
  await checkRound(model);
  const rules = await model.host.podRules();
  expectNoRuleLeadsToNewHolder(model, rules);
  expectLivePodsMasqueraded(model, rules);
  expectLivePodsPublished(model, rules);
  expectLivePodsLeased(model);
  expectNoTraceOfDeletedPods(model, rules);
  model.note("audit");
}

/** It asks for no owner's name, so it also shows what has none, such as an empty lease. */
export async function expectBareNode(model: Model) {
  expectNone("left on a node with no pods", traces(model, await model.host.podRules()));
}
