// Turns a diagnosis into gauges. No label names a pod, so the number of series does not grow with the pods.
import { VERSION } from "../../version.ts";
import type { Census } from "../checks/census.ts";
import type { Diagnosis } from "../diagnosis.ts";
import { Gauge } from "./exposition.ts";

export function networkGauges(censuses: readonly Census[]): Gauge[] {
  const capacity = new Gauge("range_capacity", "Addresses that a range can give to pods.", ["network", "range"]);
  const leasesHelp = "Leases in a range, by whether their pod is live, dead or unknown.";
  const leases = new Gauge("leases", leasesHelp, ["network", "range", "state"]);
  const hostPorts = new Gauge("host_ports", "Host ports that the kernel forwards to pods.", ["network"]);
  const peers = new Gauge("peers", "Other nodes that the overlay leads to.", ["network", "family"]);
  for (const census of censuses) {
    const { network, hostPorts: ports } = census;
    for (const usage of census.ranges) {
      const range = usage.set.text();
      capacity.add([network, range], usage.capacity);
      leases.add([network, range, "live"], usage.used - usage.dead - usage.unknown);
      leases.add([network, range, "dead"], usage.dead);
      leases.add([network, range, "unknown"], usage.unknown);
    }
    if (ports !== undefined) hostPorts.add([network], ports);
    for (const { family, count } of census.peers) peers.add([network, `ipv${family}`], count);
  }
  return [capacity, leases, hostPorts, peers];
}

/** Takes the id of each finding. */
export function findingGauges(problemIds: readonly string[], warningIds: readonly string[]): Gauge[] {
  const findings = new Gauge("findings", "What flannelette doctor finds, by id and severity.", ["id", "severity"]);
  for (const id of problemIds) findings.add([id, "problem"], 1);
  for (const id of warningIds) findings.add([id, "warning"], 1);
  const problems = new Gauge("problems", "Findings that are problems. It is 0 on a sound node.", []);
  problems.add([], problemIds.length);
  return [findings, problems];
}

export function buildGauge(): Gauge {
  const build = new Gauge("build_info", "Always 1, with the program's version as a label.", ["version"]);
  build.add([VERSION], 1);
  return build;
}

export function gaugesOf({ censuses, findings }: Diagnosis): Gauge[] {
  const problemIds = findings.of("problem").map((finding): string => finding.id);
  const warningIds = findings.of("warning").map((finding): string => finding.id);
  return [buildGauge(), ...networkGauges(censuses), ...findingGauges(problemIds, warningIds)];
}
