// flannelette doctor. It and its checks only read.
import { FLANNEL } from "../../cni/plugin-names.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { jsonNumber, jsonStrings } from "../../json/value.ts";
import { checkBridge } from "../checks/bridge.ts";
import { checkConfigFile } from "../checks/config-file.ts";
import { checkConfigOrder } from "../checks/config-order.ts";
import { checkForwardChains, checkNatExemptions } from "../checks/firewall.ts";
import { checkHostSettings } from "../checks/host.ts";
import { checkLeases } from "../checks/leases.ts";
import { checkOptionNames, checkOptionValues } from "../checks/options.ts";
import { checkOurBinary, checkPluginsExist } from "../checks/plugins.ts";
import { checkClusterCidr, checkRouteOverlap, checkSubnetEnv } from "../checks/subnet.ts";
import { CONFIG_ENDINGS, type ConfigFile, readConfDir } from "../node/conf-dir.ts";
import { type Directories, toolCommand } from "../node/directories.ts";
import { type Network, networkOf, ownConfigs } from "../node/network.ts";
import { Findings } from "../report/findings.ts";
import { type Report, stringOrNull } from "../report/report.ts";
import { counted } from "../report/wording.ts";

function checkPresence(findings: Findings, directories: Directories, files: readonly ConfigFile[]): void {
  const install = `\`${toolCommand(directories, "install")}\` writes one`;
  const fix = `${install}, as does the kube-flannel pod; if the runtime reads another directory, pass --conf-dir`;
  if (files.length === 0) {
    const evidence = `${directories.conf} has no file ending in ${CONFIG_ENDINGS.join(", ")}`;
    findings.problem("no-config", "there is no CNI config", evidence, fix);
  } else if (!files.some((file) => file.isFlannel())) {
    const evidence = `no config in ${directories.conf} has a plugin of type ${FLANNEL}`;
    findings.warning("no-flannel-config", "pods do not use flannel", evidence, `if they should: ${fix}`);
  }
}

function checkNode(findings: Findings, directories: Directories, network: Network): void {
  findings.attempt("the host's routes", () => {
    checkRouteOverlap(findings, network);
  });
  findings.attempt("the bridge", () => {
    if (network.usesBridge()) checkBridge(findings, directories, network);
  });
  findings.attempt("the leases", () => {
    checkLeases(findings, directories, network);
  });
  findings.attempt("the host's settings", () => {
    if (network.isRoutedByHost()) checkHostSettings(findings, network);
  });
  findings.attempt("the firewall", () => {
    if (network.isRoutedByHost()) checkForwardChains(findings, network);
  });
  findings.attempt("the firewall", () => {
    checkNatExemptions(findings, network);
  });
}

function checkOwnConfig(findings: Findings, directories: Directories, file: ConfigFile): void {
  checkConfigFile(findings, file);
  checkOptionNames(findings, file);
  checkSubnetEnv(findings, directories, file);
  const network = networkOf(file, undefined);
  checkOptionValues(findings, file, network);
  findings.attempt("the plugins", () => {
    checkPluginsExist(findings, directories, file, network);
    checkOurBinary(findings, directories, file);
  });
  if (network !== undefined) checkNode(findings, directories, network);
}

function examine(directories: Directories, files: readonly ConfigFile[], clusterCidrs: readonly Prefix[]): Findings {
  const findings = new Findings();
  const own = ownConfigs(files);
  checkPresence(findings, directories, files);
  checkConfigOrder(findings, files);
  for (const winner of files.slice(0, 1).filter((file) => !own.some((other) => other.path === file.path))) {
    checkConfigFile(findings, winner);
    findings.attempt("the plugins", () => {
      checkPluginsExist(findings, directories, winner, undefined);
    });
  }
  for (const file of own) checkOwnConfig(findings, directories, file);
  // Further networks are for second interfaces, and lie outside the cluster's on purpose.
  for (const file of own.slice(0, 1)) checkClusterCidr(findings, networkOf(file, undefined), clusterCidrs);
  return findings;
}

export function doctor(report: Report, directories: Directories, clusterCidrs: readonly Prefix[]): void {
  const files = readConfDir(directories.conf);
  const findings = examine(directories, files, clusterCidrs);
  const used = files.at(0)?.path ?? "";
  const shadowed = files.slice(1);
  const problems = findings.of("problem").length;
  const warnings = findings.of("warning").length;

  report.isFine = problems === 0;
  report.set("config", stringOrNull(used));
  report.set("shadowed", jsonStrings(shadowed.map((file) => file.path)));
  report.set("problems", jsonNumber(problems));
  report.set("warnings", jsonNumber(warnings));
  if (used !== "") report.say(`the runtime uses ${used}`);
  if (shadowed.length > 0) report.say(`which comes before ${shadowed.map((file) => file.name).join(", ")}`);
  findings.addTo(report);
  if (findings.list.length === 0) {
    report.say("no problems found", "good");
  } else {
    report.gap();
    report.say(`${counted(problems, "problem")}, ${counted(warnings, "warning")}`);
  }
}
