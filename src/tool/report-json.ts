// The type of what --json prints after `ok` and `error`. Scripts rely on it: docs/tool.md describes it, and
// test/tool/json-schema.test.ts says which command prints which keys. A record's keys are printed in the order given here.
import type { MetricJson } from "../diagnose/metrics/exposition.ts";

/** install and uninstall give `action` and `path`. repair gives all but `path`. */
export interface ChangeJson {
  action: string;
  path?: string;
  kind?: string;
  network?: string;
  subject?: string;
  state?: string;
}

export interface PathJson {
  kind: string;
  pod: string | null;
  from: string;
  to: string;
  port: string | null;
  service: string | null;
  verdict: string;
  finding: string | null;
}

export interface ProbeResultJson {
  kind: string;
  name: string | null;
  address: string;
  node: string | null;
  result: string;
  sent: number;
  received: number;
  roundTripMs: number | null;
  largestPacket: number | null;
  note: string | null;
}

export type HostPortJson = { protocol: string; hostIP: string | null; hostPort: number; containerPort: number };
export type LeftoverJson = { path: string; description: string; command: string; safe: string };
export type RangeJson = { network: string; range: string; capacity: number; used: number; dead: number };
export interface LeaseJson {
  network: string;
  address: string;
  namespace: string | null;
  pod: string | null;
  container: string | null;
  interface: string | null;
  veth: string | null;
  state: string;
  reason?: string;
  /** gc leaves this key out. */
  hostPorts?: HostPortJson[] | null;
}

export interface ReportJson {
  distribution: { name: string; confDir: string; binDirs: readonly string[] };
  findings: { severity: string; id: string; summary: string; evidence: string; fix: string; repairable: boolean }[];
  skipped: string[];
  dryRun: boolean;
  changes: ChangeJson[];
  config: string | null;
  /** probe gives a count, and repair the messages. */
  failures: number | string[];
  // uninstall
  handedOver: number;
  cleanUp: string[];
  remains: LeftoverJson[];
  // doctor
  host: string;
  node: string | null;
  version: string;
  time: string;
  shadowed: string[];
  problems: number;
  warnings: number;
  areas: { name: string; status: string; summary: string }[];
  paths: PathJson[];
  // probe
  addresses: string[];
  mtu: number;
  timeLimitSeconds: number;
  untried: string[];
  results: ProbeResultJson[];
  // leases, gc and metrics
  ranges: RangeJson[];
  leases: LeaseJson[];
  reclaimed: LeaseJson[];
  unknown: number;
  reasons: string[];
  metrics: MetricJson[];
}
