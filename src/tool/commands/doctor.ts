// flannelette doctor. It and its checks only read.
import type { PathReport } from "../../diagnose/checks/paths.ts";
import { type ClusterView, diagnose } from "../../diagnose/diagnosis.ts";
import { type Json, jsonList, jsonNumber, jsonObject, jsonString, jsonStrings } from "../../json/value.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { counted } from "../../node/wording.ts";
import { hostName } from "../../sys/namespace.ts";
import { VERSION } from "../../version.ts";
import { printAreas, printFindings } from "../print-findings.ts";
import { type Report, stringOrNull } from "../report.ts";

function pathJson(path: PathReport): Json {
  return jsonObject()
    .add("kind", jsonString(path.kind))
    .add("pod", stringOrNull(path.pod ?? ""))
    .add("from", jsonString(path.from))
    .add("to", jsonString(path.to))
    .add("port", stringOrNull(path.port ?? ""))
    .add("verdict", jsonString(path.verdict))
    .add("finding", stringOrNull(path.finding ?? ""));
}

/** Where no finding says why a path is not open, the last line does not let that pass unsaid. */
function sayAllIsWell(report: Report, paths: readonly PathReport[]): void {
  const doubtful = paths.filter((path) => path.verdict !== "open").length;
  if (doubtful === 0) report.say("no problems found", "good");
  else
    report.say(
      `no problems found, but ${counted(doubtful, "path")} closed on purpose or not judged: --json lists them`,
    );
}

export function doctor(report: Report, directories: Directories, cluster: ClusterView): void {
  const { files, areas, paths, nodeName } = diagnose(directories, cluster);
  const findings = areas.findings();
  const problems = findings.of("problem").length;
  const warnings = findings.of("warning").length;

  report.isFine = problems === 0;
  report.set("host", jsonString(hostName()));
  if (cluster.nodes.length > 0) report.set("node", stringOrNull(nodeName ?? ""));
  report.set("version", jsonString(VERSION));
  report.set("time", jsonString(new Date().toISOString()));
  report.set("config", stringOrNull(files.at(0)?.path ?? ""));
  report.set("shadowed", jsonStrings(files.slice(1).map((file) => file.path)));
  report.set("problems", jsonNumber(problems));
  report.set("warnings", jsonNumber(warnings));
  report.gap();
  printAreas(report, areas);
  printFindings(report, findings);
  report.set("paths", jsonList(paths.map((path) => pathJson(path))));
  report.gap();
  if (findings.list.length === 0) sayAllIsWell(report, paths);
  else report.say(`${counted(problems, "problem")}, ${counted(warnings, "warning")}`);
}
