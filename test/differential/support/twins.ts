// Two nodes that get the same calls: upstream serves one, we serve the other, and after each call they must agree.
import { expect } from "vitest";
import { openNode, type CallOptions, type Pod, type TestNode } from "../../support/index.ts";
import { comparableLeases, comparableResult, comparableState } from "./differences.ts";
import { leaseFiles, snapshot } from "./snapshot.ts";
import { UPSTREAM } from "./upstream.ts";

export interface Step extends Pick<CallOptions, "ifname" | "args"> {
  /** The pod's name, which is also its container id. */
  pod?: string;
  /** Upstream serves this call on our node too, as after a rollback. */
  rolledBack?: boolean;
}

class Side {
  readonly node: TestNode;
  readonly pods = new Map<string, Pod>();
  readonly #results = new Map<string, unknown>();

  constructor(node: TestNode) {
    this.node = node;
  }

  pod(name: string) {
    if (!this.pods.has(name)) this.pods.set(name, this.node.pod(name, name));
    return this.pods.get(name)!;
  }

  call(verb: string, config, { pod = "a", ifname = "eth0", args }: Step, options: CallOptions) {
    const attachment = `${pod}:${ifname}`;
    const input = verb === "CHECK" ? { ...config, prevResult: this.#results.get(attachment) } : config;
    const reply = this.node.cni(verb, this.pod(pod), input, { ...options, ifname, args });
    if (verb === "ADD" && !reply.error) this.#results.set(attachment, reply.json);
    return reply;
  }

  observe(config, result?: unknown) {
    const leases = comparableLeases(leaseFiles(this.node));
    if (config.type === "host-local") return { result: comparableResult(result), leases };
    const { state, anonymise } = snapshot(this.node, [...this.pods.values()]);
    return { result: result && comparableResult(anonymise(result)), leases, ...comparableState(state, config) };
  }
}

export class Twins {
  readonly #upstream: Side;
  readonly #ours: Side;

  constructor(upstream: TestNode, ours: TestNode) {
    this.#upstream = new Side(upstream);
    this.#ours = new Side(ours);
  }

  /** Does the same to both nodes. */
  each(action: (node: TestNode, pod: (name: string) => Pod) => void) {
    for (const side of [this.#upstream, this.#ours]) action(side.node, (name) => side.pod(name));
  }

  /**
   * Returns the result that both gave, or the two texts with which they refused. After a refusal the nodes are not
   * compared, since upstream leaves its half-done work for the runtime's DEL.
   */
  call(verb: string, config, step: Step = {}) {
    const theirs = this.#upstream.call(verb, config, step, UPSTREAM);
    const ours = this.#ours.call(verb, config, step, step.rolledBack ? UPSTREAM : { tools: true });
    const context = `${verb} ${JSON.stringify(step)} with ${JSON.stringify(config)}`;
    expect(ours.status, `${context}\nupstream: ${theirs.stdout}\nours: ${ours.stdout}`).toBe(theirs.status);
    if (theirs.error) return { refusals: [theirs.error.text, ours.error!.text] };

    expect(this.#ours.observe(config, ours.json), context).toEqual(this.#upstream.observe(config, theirs.json));
    return { result: theirs.json };
  }

  succeed(verb: string, config, step?: Step) {
    const { result, refusals } = this.call(verb, config, step);
    expect(refusals).toBeUndefined();
    return result;
  }

  /** Both must refuse, with `phrase` in what they say. */
  refuse(phrase: string, verb: string, config, step?: Step) {
    const { refusals } = this.call(verb, config, step);
    expect(refusals).toEqual([expect.stringContaining(phrase), expect.stringContaining(phrase)]);
  }

  [Symbol.dispose]() {
    this.each((node) => node.close());
  }
}

export async function openTwins() {
  const [upstream, ours] = await Promise.all([openNode(), openNode()]);
  ours.installOurs("host-local");
  ours.must(["ln", "-s", `${UPSTREAM.from}/static`, "/opt/cni/bin"]);
  return new Twins(upstream, ours);
}
