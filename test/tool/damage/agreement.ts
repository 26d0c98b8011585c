import { expect } from "vitest";
import type { TestNode } from "../../support/index.ts";
import { toolJson } from "../support.ts";

/** The findings under which doctor may report each kind of change. A bridge that is down or gone takes other things with it. */
const FINDINGS_OF_KIND = {
  bridge: ["bridge-down", "detached-pods", "port-options"],
  port: ["detached-pods", "port-down", "port-options"],
  gateway: ["gateway-missing", "bridge-down", "detached-pods"],
  route: ["route-missing"],
  forwarding: ["forwarding-off"],
  masquerade: ["no-masquerade", "stale-masquerade"],
  "spoof-check": ["spoof-check-lost", "stale-spoof-checks"],
  "host-port": ["host-port-lost", "stale-host-ports", "localhost-guard-lost", "detached-pods"],
  bandwidth: ["bandwidth-lost"],
  lease: ["dead-leases", "lease-lost"],
  ifb: ["stray-ifbs"],
};

const repairableIds = (report) => report.findings.filter((finding) => finding.repairable).map(({ id }) => id);

/** Runs repair, and returns its report. doctor must have announced each change, and nothing repairable may remain. */
export function expectRepairToMatchDoctor(node: TestNode, doctor: object, what: string) {
  const report = toolJson(node, "repair");
  const announced = repairableIds(doctor);
  const unannounced = report.changes.filter(({ kind }) => !FINDINGS_OF_KIND[kind].some((id) => announced.includes(id)));
  expect({ unannounced, failures: report.failures, left: repairableIds(report) }, what).toEqual({
    unannounced: [],
    failures: [],
    left: [],
  });
  expect(report.changes.length > 0, what).toBe(announced.length > 0);
  return report;
}
