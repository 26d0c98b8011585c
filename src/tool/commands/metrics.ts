// flannelette metrics. It reads the node as doctor does, and succeeds whatever it finds there.
import { dirname } from "node:path";
import { diagnose, NO_CLUSTER_VIEW } from "../../diagnose/diagnosis.ts";
import { jsonList } from "../../json/value.ts";
import { UsageError } from "../../node/spec/directories.ts";
import { realPath, statusIfPresent } from "../../sys/files.ts";
import { leaveRoot } from "../../sys/root.ts";
import { absolutePath, placeFile } from "../install/atomic-files.ts";
import { checkedRoot, locateNode, type Places } from "../locate.ts";
import { gaugesOf } from "../metrics/gauges.ts";
import { serveMetrics } from "../metrics/server.ts";
import { parseListenAddress } from "../options.ts";
import type { Report } from "../report.ts";

/** The file is replaced by a rename, which must hit neither a device, such as /dev/stdout, nor a link to the file. */
function outputFile(given: string): string {
  const path = absolutePath(given);
  const status = statusIfPresent(path);
  if (given === "" || given === "-" || status?.isRegular === false)
    throw new UsageError("--output needs a regular file, such as flannelette.prom; without it, metrics go to stdout");
  if (status !== undefined) return realPath(path);
  if (statusIfPresent(dirname(path))?.isDirectory === true) return path;
  throw new UsageError(`--output needs the directory ${dirname(path)}: make it, or give the textfile collector's`);
}

export function metrics(report: Report, places: Places, output: string | undefined): void {
  const path = output === undefined ? undefined : outputFile(output);
  const directories = locateNode(report, places);
  report.commentOut();
  const gauges = gaugesOf(diagnose(directories, NO_CLUSTER_VIEW));
  const lines = gauges.flatMap((gauge) => gauge.lines());
  report.set("metrics", jsonList(gauges.flatMap((gauge) => gauge.json())));
  if (path === undefined) {
    for (const line of lines) report.say(line);
    return;
  }
  leaveRoot();
  // node-exporter does not run as root.
  placeFile(path, Buffer.from(`${lines.join("\n")}\n`), 0o644);
}

export function listenForScrapes(places: Places, address: string): void {
  const endpoint = parseListenAddress(address);
  const args = ["metrics", `--root=${checkedRoot(places)}`, ...places.bins.map((bin) => `--bin-dir=${bin}`)];
  const conf = places.conf;
  if (conf !== undefined) args.push(`--conf-dir=${conf}`);
  serveMetrics(endpoint, args);
}
