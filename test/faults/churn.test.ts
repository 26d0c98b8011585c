import { expect, test } from "vitest";
import { effort, SEED } from "../support/effort.ts";
import { newNode } from "../support/index.ts";
import { Random } from "../support/random.ts";
import { ACTORS } from "./churn/actors.ts";
import { Churn } from "./churn/churn.ts";
import { Host } from "./churn/host.ts";
import { Model, SUBNET } from "./churn/model.ts";

const OPERATIONS = Number(process.env.FLANNELETTE_OPERATIONS ?? effort(600, 50_000));
/** A brief run has to meet the rare acts too. */
const ALONE_ONE_IN = effort(5, 12);
const CAST = ["runtime", ...(process.env.FLANNELETTE_ACTORS?.split(",") ?? Object.keys(ACTORS))];

test.for(["nft", "legacy"] as const)(
  `${OPERATIONS} operations keep the guarantees beside iptables-%s (seed ${SEED})`,
  async (iptables, { annotate }) => {
    expect(Object.keys(ACTORS), "FLANNELETTE_ACTORS").toEqual(expect.arrayContaining(CAST));
    const host = new Host(await newNode({ subnet: SUBNET }), iptables);
    const model = new Model(host, new Random(2 * SEED + Number(iptables === "legacy")), CAST);
    const acts = [...new Set(CAST)].flatMap((name) => ACTORS[name]);
    const churn = new Churn(model, acts, ALONE_ONE_IN);
    await churn.run(OPERATIONS);

    await annotate(`${churn.operations} operations: ${JSON.stringify(model.counts)}`);
    for (const event of ["flannel ADD", "flannel DEL", "range full", "namespace vanished"]) {
      expect(model.counts[event], event).toBeGreaterThan(0);
    }
  },
);
