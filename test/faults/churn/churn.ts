// Rounds of random acts on one node, with the checks between them.
import type { Act } from "./actors.ts";
import { audit, checkRound, expectBareNode } from "./checks.ts";
import { shortened, type Model } from "./model.ts";
import { del, gcWithList } from "./runtime.ts";

const MOST_AT_ONCE = 8;
const AUDIT_INTERVAL = 40;

export class Churn {
  /** An operation is one act. A pod's ADD counts once, however many plugins its chain has. */
  operations = 0;
  readonly #model: Model;
  /** Each act as many times as its weight. */
  readonly #alone: Act[];
  readonly #together: Act[];
  readonly #aloneOneIn: number;

  /** One round in `aloneOneIn` goes to an act that runs alone. */
  constructor(model: Model, acts: Act[], aloneOneIn: number) {
    const urn = acts.flatMap((act) => Array<Act>(act.weight).fill(act));
    this.#model = model;
    this.#alone = urn.filter((act) => act.isAlone);
    this.#together = urn.filter((act) => !act.isAlone);
    this.#aloneOneIn = aloneOneIn;
  }

  #pickActs() {
    const { random } = this.#model;
    if (random.oneIn(this.#aloneOneIn)) return [random.pick(this.#alone)];
    const width = random.oneIn(3) ? 1 : 1 + random.below(MOST_AT_ONCE);
    return Array.from({ length: width }, () => random.pick(this.#together));
  }

  async #round() {
    const model = this.#model;
    const operations = this.#pickActs().flatMap((act) => act.plan(model) ?? []);
    model.history.push("--");
    await Promise.all(operations.map((operation) => operation()));
    const isAuditDue = (this.operations % AUDIT_INTERVAL) + operations.length >= AUDIT_INTERVAL;
    await (isAuditDue ? audit(model) : checkRound(model));
    this.operations += operations.length;
  }

  /** A DEL for each pod has to leave the node bare. GC may help only with what other programs have left. */
  async #finish() {
    const model = this.#model;
    await audit(model);
    while (model.sandboxes.size > 0) {
      await del(model)!();
      await checkRound(model);
    }
    if (model.ghosts.size > 0) await gcWithList(model);
    await expectBareNode(model);
  }

  async run(operations: number) {
    try {
      while (this.operations < operations) await this.#round();
      await this.#finish();
    } catch (error) {
      const history = `After ${this.operations} operations. The last rounds:\n${this.#model.history.join("\n")}`;
      throw new Error(shortened(`${error.message}\n\n${history}`), { cause: error });
    }
  }
}
