// The places from which an operator runs the tool, and reads its metrics.
import { expect } from "vitest";
import type { Outcome } from "../../../testbed/namespace.ts";
import { CNI_PATH } from "../../support/index.ts";
import type { Cluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";
import { daemonOn, IN_NAMESPACE } from "./flannel.ts";
import { OUR_IMAGE } from "./images.ts";
import type { Worker } from "./worker.ts";

const METRICS_PORT = 9742;

function reportOf({ status, stdout, stderr }: Omit<Outcome, "signal">) {
  expect(stdout, stderr).toMatch(/^\{/);
  const report = JSON.parse(stdout);
  expect(status).toBe(report.ok ? 0 : 1);
  return report;
}

/** Runs the copy that the init container installed, and returns its JSON report, as the next three do. */
export function onNode({ host }: Worker, args: string[], input?: string) {
  return reportOf(host.run([`${CNI_PATH}/flannelette`, ...args, "--json"], { input }));
}

export function doctorWithNodes({ api }: Cluster, node: Worker) {
  return onNode(node, ["doctor", "--nodes", "-"], api.kubectl("get", "nodes", "--output=json"));
}

export function doctorInMetricsPod(cluster: Cluster, node: Worker) {
  const { name } = daemonOn(cluster, node, "flannelette-metrics").metadata;
  return reportOf(cluster.api.tryKubectl("exec", IN_NAMESPACE, name, "--", "/flannelette", "doctor", "--json"));
}

export async function doctorInDebugPod({ api }: Cluster, node: Worker) {
  const command = ["/flannelette", "doctor", "--root", "/host", "--json"];
  const said = api.kubectl(
    "debug",
    `node/${node.name}`,
    "--profile=sysadmin",
    `--image=${OUR_IMAGE}`,
    "--",
    ...command,
  );
  const [name] = said.match(/node-debugger-\S+/)!;
  const status = await eventually(() => api.get("pod", name).status.containerStatuses[0].state.terminated.exitCode);
  return reportOf({ status, stdout: api.kubectl("logs", name), stderr: "" });
}

/** Asks the metrics DaemonSet, or the daemon, from outside the cluster. Returns each sample's value, by its name and labels. */
export function scrape({ client }: Cluster, node: Worker, port = METRICS_PORT): Record<string, number> {
  const page = client.must(["busybox", "wget", "-qO-", `http://${node.address}:${port}/metrics`]);
  const samples = page.matchAll(/^(flannelette_.*) (\S+)$/gm);
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
}
