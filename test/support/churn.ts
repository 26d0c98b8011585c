// A node under a careless runtime: pods come and go at random, calls are killed, and namespaces vanish with no DEL.
import { expect } from "vitest";
import { footprint } from "../faults/support/footprint.ts";
import { killedBefore } from "../faults/support/injection.ts";
import { WITH_RULES } from "../faults/support/setups.ts";
import { addressesOf, expectError, hostVeths, ipJson, keeping, leases, LEASES, waitUntil } from "./index.ts";
import type { CallOptions, Pod, TestNode } from "./index.ts";
import type { Random } from "./random.ts";

/** Small, so that the range is often full and dead pods' leases are in the way. */
export const SUBNET = { ...WITH_RULES.node!.subnet, FLANNEL_SUBNET: "10.244.1.1/28" };
const CAPACITY = 13;
const CONFIG = { ...WITH_RULES.config, cniVersion: "1.1.0" };

const MOST_AT_ONCE = 8;
const AUDIT_INTERVAL = 100;

/** About how many calls of each name a verb makes. A kill that is aimed past the last one misses. */
const KILL_POINTS = {
  ADD: { sendto: 25, pwrite64: 19, openat: 28 },
  DEL: { sendto: 16, unlink: 5, pwrite64: 2, openat: 10 },
};

const TOGETHER = { add: 30, killedAdd: 10, del: 16, killedDel: 6, vanish: 12, addAgain: 4, check: 8, gc: 1 };
type Kind = keyof typeof TOGETHER;
const ALONE = { gcWithList: 1, loseIndex: 1, loseLeases: 1 };

/** A pod that the runtime knows of: no DEL has succeeded for it, and no GC has left it out. */
interface Sandbox {
  pod: Pod;
  /** "unsettled" is after a call that was killed or refused. */
  state: "attached" | "unsettled" | "vanished";
  result?: unknown;
  /** What the kernel last showed in its namespace. */
  eth0?: { hostEnd: number; addresses: string[] };
}

export class Churn {
  readonly counts: Record<string, number> = {};
  operations = 0;
  readonly #node: TestNode;
  readonly #random: Random;
  readonly #sandboxes = new Set<Sandbox>();
  /** Those that the current round works on. A runtime sends one call at a time for a pod. */
  readonly #busy = new Set<Sandbox>();
  #namespacesMade = 0;
  #nextAudit = AUDIT_INTERVAL;

  constructor(node: TestNode, random: Random) {
    this.#node = node;
    this.#random = random;
  }

  #count(event: string) {
    this.counts[event] = (this.counts[event] ?? 0) + 1;
  }

  #claim(...states: Sandbox["state"][]) {
    const sandbox = this.#random.pick(
      [...this.#sandboxes].filter((each) => states.includes(each.state) && !this.#busy.has(each)),
    );
    if (sandbox) this.#busy.add(sandbox);
    return sandbox;
  }

  #newNamespace(id?: string) {
    return this.#node.pod(`ns${++this.#namespacesMade}`, id);
  }

  #kill(verb: keyof typeof KILL_POINTS) {
    const call = this.#random.weighted<string>(KILL_POINTS[verb]);
    return killedBefore({ call, ordinal: 1 + this.#random.below(KILL_POINTS[verb][call]) });
  }

  async #add(sandbox: Sandbox, options?: CallOptions) {
    const reply = await this.#node.cniAsync("ADD", sandbox.pod, CONFIG, options);
    sandbox.state = reply.status === 0 ? "attached" : "unsettled";
    sandbox.result = reply.json;
    if (!reply.error) return this.#count(reply.status === 0 ? "ADD" : "ADD killed");
    expectError(reply.error, 11, "no IP addresses available");
    const rivals = [...this.#sandboxes].filter((each) => each !== sandbox && (each.eth0 || this.#busy.has(each)));
    expect(rivals.length, "pods that may hold an address when the range is full").toBeGreaterThanOrEqual(CAPACITY);
    this.#count("ADD refused, range full");
  }

  async #del(sandbox: Sandbox, options: CallOptions) {
    const reply = await this.#node.cniAsync("DEL", sandbox.pod, CONFIG, options);
    expect(reply.error).toBeUndefined();
    this.#count(reply.status === 0 ? "DEL" : "DEL killed");
    if (sandbox.state === "attached") sandbox.state = "unsettled";
    if (reply.status === 0) return () => this.#forget(sandbox);
  }

  #forget(sandbox: Sandbox) {
    this.#sandboxes.delete(sandbox);
    if (sandbox.state === "vanished") return;
    expect(sandbox.eth0, `eth0 of ${sandbox.pod.name} after DEL`).toBeUndefined();
    this.#node.ip(`netns del ${sandbox.pod.name}`);
  }

  async #vanish(sandbox: Sandbox) {
    const hostEnd = sandbox.eth0?.hostEnd;
    expect((await this.#node.runAsync(["ip", "netns", "del", sandbox.pod.name])).stderr).toBe("");
    sandbox.state = "vanished";
    this.#count("namespace vanished");
    return () => waitUntil("its veth is gone", () => !hostVeths(this.#node).some((veth) => veth.ifindex === hostEnd));
  }

  async #succeeds(verb: string, config: Record<string, unknown>, pod?: Pod) {
    expect((await this.#node.cniAsync(verb, pod, config)).error, `${verb} ${pod?.name ?? ""}`).toBeUndefined();
    this.#count(verb);
  }

  /** Makes every random choice now, so that they do not depend on which call of a round ends first. */
  #plan(kind: Kind): (() => Promise<void | (() => void)>) | undefined {
    if (kind === "gc") return () => this.#succeeds("GC", CONFIG);
    if (kind === "add" || kind === "killedAdd") {
      const sandbox: Sandbox = { pod: this.#newNamespace(), state: "unsettled" };
      const options = kind === "killedAdd" ? this.#kill("ADD") : {};
      this.#sandboxes.add(sandbox);
      this.#busy.add(sandbox);
      return () => this.#add(sandbox, options);
    }
    if (kind === "del" || kind === "killedDel") {
      const sandbox = this.#claim("attached", "unsettled", "vanished");
      const options = { ...(kind === "killedDel" && this.#kill("DEL")), ...(this.#random.oneIn(4) && { netns: "" }) };
      return sandbox && (() => this.#del(sandbox, options));
    }
    if (kind === "vanish") {
      const sandbox = this.#claim("attached", "unsettled");
      return sandbox && (() => this.#vanish(sandbox));
    }
    if (kind === "addAgain") {
      const sandbox = this.#claim("vanished");
      if (sandbox) sandbox.pod = this.#newNamespace(sandbox.pod.id);
      return sandbox && (() => this.#add(sandbox));
    }
    const sandbox = this.#claim("attached");
    return sandbox && (() => this.#succeeds("CHECK", { ...CONFIG, prevResult: sandbox.result }, sandbox.pod));
  }

  #observe(sandbox: Sandbox) {
    const all = sandbox.state === "vanished" ? [] : ipJson(sandbox.pod, "address show");
    const eth0 = all.find((link) => link.ifname === "eth0");
    const addresses = eth0?.addr_info.filter((entry) => entry.scope === "global").map((entry) => entry.local);
    sandbox.eth0 = eth0 && { hostEnd: eth0.link_index, addresses };
    if (sandbox.state === "attached") expect(addresses, sandbox.pod.name).toEqual(addressesOf(sandbox.result));
  }

  #expectNoAddressHeldTwice() {
    const held = [...this.#sandboxes].flatMap((sandbox) => sandbox.eth0?.addresses ?? []);
    const twice = held.filter((address, position) => held.indexOf(address) !== position);
    expect(twice, "addresses with two live holders").toEqual([]);
  }

  /** Looks at every pod, not only those that calls were meant for, and at everything on the node. */
  #audit() {
    for (const sandbox of this.#sandboxes) this.#observe(sandbox);
    this.#expectNoAddressHeldTwice();
    const attached = [...this.#sandboxes].filter((sandbox) => sandbox.state === "attached");
    for (const { pod, result } of attached) this.#node.check(pod, CONFIG, result);
    const files = leases(this.#node);
    for (const { pod, result } of attached) {
      for (const address of addressesOf(result)) expect(files[address], address).toBe(`${pod.id}\r\neth0`);
    }
    const known = new Set([...this.#sandboxes].map((sandbox) => sandbox.pod.id));
    const leaked = footprint(this.#node).filter((line) => line.match(/[0-9a-f]{64}/g)?.some((id) => !known.has(id)));
    expect(leaked, "traces of deleted pods").toEqual([]);
    this.#count("audits");
  }

  async #disturb() {
    const kind = this.#random.weighted(ALONE);
    if (kind === "loseIndex") this.#node.remove(`${LEASES}/.flannelette/cbr0/index`);
    else if (kind === "loseLeases") this.#node.remove(`${LEASES}/cbr0`);
    else {
      // First, since GC would also clear away what an earlier DEL has leaked.
      this.#audit();
      for (const sandbox of this.#sandboxes) if (sandbox.state === "vanished") this.#forget(sandbox);
      const valid = [...this.#sandboxes].map((sandbox) => sandbox.pod);
      this.#node.succeeds("GC", undefined, keeping(CONFIG, valid));
    }
    this.#count({ loseIndex: "index deleted", loseLeases: "lease directory deleted", gcWithList: "GC" }[kind]);
    this.operations++;
    // CHECK reports lost leases until some call has written them again. ADD is the call that could go wrong.
    if (kind === "loseLeases") await this.#runTogether(["add", "add", "killedAdd"]);
  }

  async #runTogether(kinds: Kind[]) {
    const plans = kinds.map((kind) => this.#plan(kind)).filter((plan) => plan !== undefined);
    const sequels = await Promise.all(plans.map((plan) => plan()));
    for (const sandbox of this.#busy) this.#observe(sandbox);
    this.#busy.clear();
    this.#expectNoAddressHeldTwice();
    for (const sequel of sequels) sequel?.();

    this.operations += plans.length;
    if (plans.length > 1) this.counts["run concurrently"] = (this.counts["run concurrently"] ?? 0) + plans.length;
  }

  /** One operation, or several at once. */
  async round() {
    if (this.#random.oneIn(40)) return this.#disturb();
    const width = this.#random.oneIn(2) ? 1 : 1 + this.#random.below(MOST_AT_ONCE);
    // Without a limit, pods that were refused would pile up, and the range would never drain.
    const weights = this.#sandboxes.size > 2 * CAPACITY ? { ...TOGETHER, add: 0, killedAdd: 0 } : TOGETHER;
    await this.#runTogether(Array.from({ length: width }, () => this.#random.weighted(weights)));
    if (this.operations < this.#nextAudit) return;
    this.#nextAudit += AUDIT_INTERVAL;
    this.#audit();
  }

  /** A DEL for each pod, and no GC, has to leave the node bare. */
  finish() {
    this.#audit();
    for (const { pod } of this.#sandboxes) this.#node.del(pod, CONFIG);
    expect(footprint(this.#node)).toEqual([]);
  }
}
