import { expect, test } from "vitest";
import { effort, SEED } from "../support/effort.ts";
import { FIREWALLS, newNode } from "../support/index.ts";
import { Random } from "../support/random.ts";
import { ACTORS } from "./churn/actors.ts";
import { Churn } from "./churn/churn.ts";
import { Host } from "./churn/host.ts";
import { Model, SUBNET } from "./churn/model.ts";

const OPERATIONS = Number(process.env.FLANNELETTE_OPERATIONS ?? effort(200, 35_000));
/** A brief run has to meet the rare acts too. */
const ALONE_ONE_IN = effort(5, 12);

/** Upstream's rules would make a host without iptables one with it, so there it takes part only on request. */
function castFor(firewall: string) {
  const usual = Object.keys(ACTORS).filter((name) => name !== "upstream" || firewall !== "nftables");
  return ["runtime", ...(process.env.FLANNELETTE_ACTORS?.split(",") ?? usual)];
}

test.for(FIREWALLS)(
  `${OPERATIONS} operations keep the guarantees with %s (seed ${SEED})`,
  async (firewall, { annotate }) => {
    const cast = castFor(firewall);
    expect(Object.keys(ACTORS), "FLANNELETTE_ACTORS").toEqual(expect.arrayContaining(cast));
    const host = new Host(await newNode({ subnet: SUBNET }), firewall);
    const model = new Model(host, new Random(3 * SEED + FIREWALLS.indexOf(firewall)), cast);
    const acts = [...new Set(cast)].flatMap((name) => ACTORS[name]);
    const churn = new Churn(model, acts, ALONE_ONE_IN);
    await churn.run(OPERATIONS);

    await annotate(`${churn.operations} operations: ${JSON.stringify(model.counts)}`);
    for (const event of ["flannel ADD", "flannel DEL", "range full", "namespace vanished"]) {
      expect(model.counts[event], event).toBeGreaterThan(0);
    }
  },
);
