// `flannelette install` puts the plugins, a config and the tool in place.
import type { SubnetEnv } from "../../config/subnet-env.ts";
import { checkConfigFile } from "../../diagnose/checks/config-file.ts";
import { checkConfigOrder } from "../../diagnose/checks/config-order.ts";
import { checkNatExemptions } from "../../diagnose/checks/nat-exemptions.ts";
import { Firewall } from "../../diagnose/firewall/firewall.ts";
import { factsOf } from "../../diagnose/firewall/host-facts.ts";
import { Findings } from "../../node/findings/findings.ts";
import { Snapshot } from "../../node/snapshot/snapshot.ts";
import { type ConfigFile, readConfDir, withDelegates } from "../../node/spec/conf-dir.ts";
import { type Directories, UsageError } from "../../node/spec/directories.ts";
import { networkOf, ownConfigs } from "../../node/spec/network.ts";
import { reasonOf } from "../../node/wording.ts";
import { makeDirectories, nameExists } from "../../sys/files.ts";
import { VERSION } from "../../version.ts";
import { planConfigs, type PlannedConfigs } from "../install/config.ts";
import { exclusively, planTemporaryCleanup } from "../install/exclusive.ts";
import { installPluginsThatFit } from "../install/init-container.ts";
import { Plan } from "../install/plan.ts";
import { absentNames, installTool, planPlugins } from "../install/plugins.ts";
import { printFindings } from "../print-findings.ts";
import type { Report } from "../report.ts";

interface InstallRequest {
  readonly isDryRun: boolean;
  /** These plugins are replaced besides the ones that every install replaces. */
  readonly names: readonly string[];
  readonly writesConfig: boolean;
  /** Whether flanneld waits for this install to succeed. */
  readonly isInitContainer: boolean;
  /** The text of a static subnet.env, if --subnet asks for one. */
  readonly subnetEnv: string | undefined;
}

function planConfigDirectory(plan: Plan, directories: Directories, request: InstallRequest): PlannedConfigs {
  if (!request.writesConfig) return { files: readConfDir(directories.conf), env: undefined };
  try {
    if (directories.conf !== directories.bin) planTemporaryCleanup(plan, directories.conf);
    return planConfigs(plan, directories, request.subnetEnv);
  } catch (error) {
    const advice = request.subnetEnv === undefined ? " (--no-config installs only the binaries)" : "";
    throw new Error(`${reasonOf(error)}${advice}`);
  }
}

/** Warns of what would keep the new plugin from being used, or make it behave unlike the old one. */
function warnOfConfigs(findings: Findings, files: readonly ConfigFile[], env: SubnetEnv | undefined): void {
  const found = new Findings();
  checkConfigOrder(found, files);
  for (const file of ownConfigs(files).slice(0, 1)) {
    checkConfigFile(found, file);
    const network = networkOf(file, env);
    try {
      using host = new Snapshot();
      using firewall = new Firewall(factsOf(host));
      if (network !== undefined) checkNatExemptions(found, network, firewall);
    } catch {
      // An init container may not read the firewall. A warning at every start would only be noise.
    }
  }
  for (const { id, summary, evidence, fix } of found.list) findings.warning(id, summary, evidence, fix);
}

function planAndCheckConfigs(plan: Plan, directories: Directories, request: InstallRequest): void {
  const { files, env } = planConfigDirectory(plan, directories, request);
  // Without a flannel config it is too early to tell which config the runtime will use.
  if (withDelegates(files).some((file) => file.isFlannel())) warnOfConfigs(plan.findings, files, env);
  if (env === undefined) return;
  plan.findings.warning(
    "no-overlay",
    "a fixed subnet gives no overlay: pods here cannot reach pods on other nodes",
    `nothing routes ${env.subnets.map((subnet) => subnet.text).join(" and ")} between nodes, or reserves it for this one`,
    "the subnet must be unique: give no other node one that overlaps it, and add routes yourself if pods need them",
  );
}

export function install(report: Report, directories: Directories, request: InstallRequest): void {
  if (!request.writesConfig && request.subnetEnv !== undefined) {
    throw new UsageError("--subnet has to edit the config, so it cannot go with --no-config");
  }
  const binDir = directories.bin;
  const names = (): string[] => [...request.names, ...absentNames(directories, request.isInitContainer)];
  if (!request.isDryRun && !nameExists(binDir)) {
    // The lock needs the directory. A trial plan comes first, so that an install that is refused creates nothing.
    const trial = new Plan(report, true);
    planPlugins(trial, binDir, names());
    planAndCheckConfigs(trial, directories, request);
    makeDirectories(binDir, 0o755);
  }
  exclusively(binDir, request.isDryRun, () => {
    const plan = new Plan(report, request.isDryRun);
    planTemporaryCleanup(plan, binDir);
    if (request.isInitContainer && !request.isDryRun) installPluginsThatFit(plan, binDir, names());
    else planPlugins(plan, binDir, names());
    planAndCheckConfigs(plan, directories, request);
    plan.carryOut();
    installTool(plan, binDir);
    if (plan.isEmpty() && !plan.findings.has("plugin-not-installed"))
      report.say(`flannelette ${VERSION} is already installed in ${binDir}`);
    printFindings(report, plan.findings);
  });
}
