// `flannelette metrics` prints doctor's diagnosis as gauges, and succeeds whatever that finds.
import { dirname } from "node:path";
import { diagnose, NO_CLUSTER_FACTS } from "../../diagnose/diagnosis.ts";
import { UsageError } from "../../node/spec/directories.ts";
import { realPath, statusIfPresent } from "../../sys/files.ts";
import { leaveRoot } from "../../sys/root.ts";
import { isDirectory, placeFile } from "../install/atomic-files.ts";
import { checkedRoot, locateNode, type PathOptions } from "../locate.ts";
import { gaugesOf } from "../../diagnose/metrics/gauges.ts";
import { serveMetrics } from "../metrics/server.ts";
import { absolutePath, parseListenAddress } from "../options.ts";
import type { Report } from "../report.ts";

/** Returns the real path of --output. A rename replaces that file, and must not replace a device or a link. */
function outputFile(given: string): string {
  const path = absolutePath(given);
  const status = statusIfPresent(path);
  if (given === "" || given === "-" || status?.isRegular === false)
    throw new UsageError("--output needs a regular file, such as flannelette.prom; without it, metrics go to stdout");
  if (status !== undefined) return realPath(path);
  if (isDirectory(dirname(path))) return path;
  throw new UsageError(`--output needs the directory ${dirname(path)}: make it, or give the textfile collector's`);
}

export function metrics(report: Report, options: PathOptions, output: string | undefined): void {
  const path = output === undefined ? undefined : outputFile(output);
  const directories = locateNode(report, options);
  report.commentOut();
  const gauges = gaugesOf(diagnose(directories, NO_CLUSTER_FACTS));
  const lines = gauges.flatMap((gauge) => gauge.lines());
  const samples = gauges.flatMap((gauge) => gauge.json());
  report.set("metrics", samples);
  if (path === undefined) {
    for (const line of lines) report.say(line);
    return;
  }
  leaveRoot();
  // The file is readable by all, because node-exporter does not run as root.
  placeFile(path, Buffer.from(`${lines.join("\n")}\n`), 0o644);
}

export function listenForScrapes(options: PathOptions, address: string): void {
  const endpoint = parseListenAddress(address);
  const args = ["metrics", `--root=${checkedRoot(options)}`];
  for (const bin of options.binDir ?? []) args.push(`--bin-dir=${bin}`);
  if (options.confDir !== undefined) args.push(`--conf-dir=${options.confDir}`);
  serveMetrics(endpoint, args);
}
