// The places from which an operator runs the tool. Each function returns its JSON report.
import { expect } from "vitest";
import type { Outcome } from "../../../testbed/namespace.ts";
import { CNI_PATH } from "../../support/index.ts";
import type { Cluster } from "./cluster.ts";
import type { Worker } from "./worker.ts";

function reportOf({ status, stdout, stderr }: Outcome) {
  expect(stdout, stderr).toMatch(/^\{/);
  const report = JSON.parse(stdout);
  expect(status).toBe(report.ok ? 0 : 1);
  return report;
}

export function onNode({ host }: Worker, args: string[], input?: string) {
  return reportOf(host.run([`${CNI_PATH}/flannelette`, ...args, "--json"], { input }));
}

export function doctorWithNodes({ api }: Cluster, node: Worker) {
  return onNode(node, ["doctor", "--nodes", "-"], api.kubectl("get", "nodes", "--output=json"));
}
