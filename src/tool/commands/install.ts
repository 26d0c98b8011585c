// flannelette install
import type { SubnetEnv } from "../../config/subnet-env.ts";
import { checkConfigFile } from "../../diagnose/checks/config-file.ts";
import { checkConfigOrder } from "../../diagnose/checks/config-order.ts";
import { checkNatExemptions } from "../../diagnose/checks/nat-exemptions.ts";
import { Firewall } from "../../diagnose/firewall/firewall.ts";
import { factsOf } from "../../diagnose/firewall/host-facts.ts";
import { Findings } from "../../node/findings/findings.ts";
import { HostSnapshot } from "../../node/snapshot/snapshot.ts";
import { type ConfigFile, readConfDir, withDelegates } from "../../node/spec/conf-dir.ts";
import { type Directories, UsageError } from "../../node/spec/directories.ts";
import { networkOf, ownConfigs } from "../../node/spec/network.ts";
import { reasonOf } from "../../node/wording.ts";
import { makeDirectories, nameExists } from "../../sys/files.ts";
import { VERSION } from "../../version.ts";
import { planConfigs, type PlannedConfigs } from "../install/config.ts";
import { exclusively, planSweep } from "../install/exclusive.ts";
import { installPluginsThatFit } from "../install/init-container.ts";
import { Plan } from "../install/plan.ts";
import { absentNames, installTool, planPlugins } from "../install/plugins.ts";
import { printFindings } from "../print-findings.ts";
import type { Report } from "../report.ts";

export interface InstallRequest {
  readonly isDryRun: boolean;
  /** The plugins to replace, besides those that every install does. */
  readonly names: readonly string[];
  readonly writesConfig: boolean;
  /** Whether flanneld waits for this install to succeed. */
  readonly isInitContainer: boolean;
  /** The text of a static subnet.env. */
  readonly subnetEnv: string | undefined;
}

function planConfigDirectory(
  plan: Plan,
  directories: Directories,
  request: InstallRequest,
  findings: Findings,
): PlannedConfigs {
  if (!request.writesConfig) return { files: readConfDir(directories.conf), env: undefined };
  try {
    if (directories.conf !== directories.bin) planSweep(plan, directories.conf);
    return planConfigs(plan, directories, request.subnetEnv, findings);
  } catch (error) {
    const advice = request.subnetEnv === undefined ? " (--no-config installs only the binaries)" : "";
    throw new Error(`${reasonOf(error)}${advice}`);
  }
}

/** What would keep the new plugin from being used, or make it behave unlike the old. None of it fails the install. */
function warnOfConfigs(findings: Findings, files: readonly ConfigFile[], env: SubnetEnv | undefined): void {
  const found = new Findings();
  checkConfigOrder(found, files);
  for (const file of ownConfigs(files).slice(0, 1)) {
    checkConfigFile(found, file);
    const network = networkOf(file, env);
    try {
      using host = new HostSnapshot();
      using firewall = new Firewall(factsOf(host));
      if (network !== undefined) checkNatExemptions(found, network, firewall);
    } catch {
      // An init container may not read the firewall. Saying so at every start would only be noise.
    }
  }
  for (const { id, summary, evidence, fix } of found.list) findings.warning(id, summary, evidence, fix);
}

function warnOfNoOverlay(findings: Findings, env: SubnetEnv): void {
  findings.warning(
    "no-overlay",
    "a fixed subnet gives no overlay: pods here cannot reach pods on other nodes",
    `nothing routes ${env.subnets.map((subnet) => subnet.text).join(" and ")} between nodes, or reserves it for this one`,
    "the subnet must be unique: give no other node one that overlaps it, and add routes yourself if pods need them",
  );
}

function namesToInstall(directories: Directories, request: InstallRequest): string[] {
  return [...request.names, ...absentNames(directories)];
}

function planAndCheckConfigs(plan: Plan, directories: Directories, request: InstallRequest, findings: Findings): void {
  const { files, env } = planConfigDirectory(plan, directories, request, findings);
  // Without a flannel config, the one that is to come decides what wins.
  if (withDelegates(files).some((file) => file.isFlannel())) warnOfConfigs(findings, files, env);
  if (env !== undefined) warnOfNoOverlay(findings, env);
}

function planInstall(plan: Plan, directories: Directories, request: InstallRequest, findings: Findings): void {
  planPlugins(plan, directories.bin, namesToInstall(directories, request));
  planAndCheckConfigs(plan, directories, request, findings);
}

export function install(report: Report, directories: Directories, request: InstallRequest): void {
  if (!request.writesConfig && request.subnetEnv !== undefined) {
    throw new UsageError("--subnet has to edit the config, so it cannot go with --no-config");
  }
  if (!request.isDryRun && !nameExists(directories.bin)) {
    // The lock needs the directory. Planning first keeps an install that is refused from making it.
    planInstall(new Plan(), directories, request, new Findings());
    makeDirectories(directories.bin, 0o755);
  }
  exclusively(directories.bin, request.isDryRun, () => {
    const findings = new Findings();
    const plan = new Plan();
    planSweep(plan, directories.bin);
    if (request.isInitContainer && !request.isDryRun) {
      installPluginsThatFit(plan, report, findings, directories.bin, namesToInstall(directories, request));
      planAndCheckConfigs(plan, directories, request, findings);
    } else planInstall(plan, directories, request, findings);
    plan.carryOut(report, request.isDryRun);
    installTool(plan, report, findings, directories.bin, request.isDryRun);
    if (plan.isEmpty() && !findings.has("plugin-not-installed"))
      report.say(`flannelette ${VERSION} is already installed in ${directories.bin}`);
    printFindings(report, findings);
  });
}
