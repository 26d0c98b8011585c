// `flannelette doctor` prints a diagnosis of the node, and changes nothing.
import { areaStatus } from "../../diagnose/checks/gaps.ts";
import type { PathReport } from "../../diagnose/checks/paths.ts";
import { type ClusterFacts, diagnose } from "../../diagnose/diagnosis.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { counted } from "../../node/wording.ts";
import { hostName } from "../../sys/namespace.ts";
import { VERSION } from "../../version.ts";
import { printFindings, printSkippedPods } from "../print-findings.ts";
import type { PathJson, ReportJson } from "../report-json.ts";
import type { Report } from "../report.ts";

function pathJson({ kind, pod, from, to, port, service, verdict, finding }: PathReport): PathJson {
  return {
    kind,
    pod: pod || null,
    from,
    to,
    port: port ?? null,
    service: service ?? null,
    verdict,
    finding: finding ?? null,
  };
}

/** Adds the last line of a report without findings. That line still mentions paths that are not open. */
function sayNoProblems(report: Report, paths: readonly PathReport[]): void {
  const notOpen = paths.filter((path) => path.verdict !== "open").length;
  const caveat = `${counted(notOpen, "path")} closed on purpose or not judged: --json lists them`;
  if (notOpen === 0) report.say("no problems found", "good");
  else report.say(`no problems found, but ${caveat}`);
}

export function doctor(report: Report, directories: Directories, cluster: ClusterFacts): void {
  const { files, areas, paths, nodeName, services, skippedPods } = diagnose(directories, cluster);
  const findings = areas.findings();
  const problems = findings.of("problem").length;
  const warnings = findings.of("warning").length;

  report.isFine = problems === 0;
  report.set("host", hostName());
  if (cluster.nodes.length > 0) report.set("node", nodeName || null);
  report.set("version", VERSION);
  report.set("time", new Date().toISOString());
  report.set("config", files.at(0)?.path ?? null);
  const shadowed = files.slice(1).map((file) => file.path);
  report.set("shadowed", shadowed);
  report.set("problems", problems);
  report.set("warnings", warnings);
  report.gap();
  const statuses: ReportJson["areas"] = areas.list.map((area) => ({
    name: area.name,
    status: areaStatus(area),
    summary: area.summary(),
  }));
  if (services !== undefined) statuses.push({ name: "services", status: services.status, summary: services.summary });
  const rows = statuses.map((area) => [area.name, area.status, area.summary]);
  report.sayTable(rows, []);
  report.set("areas", statuses);
  printFindings(report, findings);
  printSkippedPods(report, skippedPods);
  const traced = paths.map((path) => pathJson(path));
  report.set("paths", traced);
  report.gap();
  if (findings.list.length === 0) sayNoProblems(report, paths);
  else report.say(`${counted(problems, "problem")}, ${counted(warnings, "warning")}`);
}
