import { expect, test } from "vitest";
import { Churn, SUBNET } from "../support/churn.ts";
import { effort, SEED } from "../support/effort.ts";
import { Random } from "../support/random.ts";
import { newNode } from "../support/index.ts";

const OPERATIONS = effort(400, 10_000);

test(`${OPERATIONS} mixed operations give no address twice and leak nothing (seed ${SEED})`, async ({ annotate }) => {
  const churn = new Churn(await newNode({ subnet: SUBNET }), new Random(SEED));
  while (churn.operations < OPERATIONS) await churn.round();
  churn.finish();

  await annotate(`${churn.operations} operations: ${JSON.stringify(churn.counts)}`);
  for (const event of ["ADD killed", "DEL killed", "ADD refused, range full", "namespace vanished"]) {
    expect(churn.counts[event], event).toBeGreaterThan(0);
  }
});
