import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CHECKOUT, findProgram } from "../../scripts/lib/paths.ts";

const WORKFLOWS = `${CHECKOUT}/.github/workflows`;

function actionlint(file: string, input?: string) {
  const { status, stdout, stderr } = spawnSync(findProgram("actionlint"), [file], { input, encoding: "utf8" });
  return { status, complaints: stdout + stderr };
}

test.each(readdirSync(WORKFLOWS))("actionlint accepts %s", (name) => {
  expect(actionlint(`${WORKFLOWS}/${name}`)).toEqual({ status: 0, complaints: "" });
});

test("actionlint refuses a workflow with a mistake", () => {
  const misspelt = readFileSync(`${WORKFLOWS}/ci.yml`, "utf8").replace("runs-on:", "run-on:");
  expect(actionlint("-", misspelt)).toEqual({ status: 1, complaints: expect.stringContaining('"run-on"') });
});
