// Turns a diagnosis into gauges. No label names a pod, so the number of series does not grow with the pods.
import { VERSION } from "../../version.ts";
import type { Census } from "../checks/census.ts";
import type { Diagnosis } from "../diagnosis.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { Gauge } from "./exposition.ts";

function networkGauges(censuses: readonly Census[]): Gauge[] {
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

function findingGauges(found: Findings): Gauge[] {
  const findings = new Gauge("findings", "What flannelette doctor finds, by id and severity.", ["id", "severity"]);
  for (const { id, severity } of found.list) findings.add([id, severity], 1);
  const problems = new Gauge("problems", "Findings that are problems. It is 0 on a sound node.", []);
  problems.add([], found.of("problem").length);
  return [findings, problems];
}

export function gaugesOf(diagnosis: Diagnosis): Gauge[] {
  const build = new Gauge("build_info", "Always 1, with the tool's version as a label.", ["version"]);
  build.add([VERSION], 1);
  return [build, ...networkGauges(diagnosis.censuses), ...findingGauges(diagnosis.findings)];
}
