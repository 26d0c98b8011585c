// flannelette install
import { FLANNEL, keptPath } from "../../cni/plugin-names.ts";
import type { SubnetEnv } from "../../plugins/flannel/subnet-env.ts";
import { parentOf, statusIfPresent } from "../../sys/files.ts";
import { executablePath } from "../../sys/outside-text.ts";
import { VERSION } from "../../version.ts";
import { checkConfigFile } from "../checks/config-file.ts";
import { checkConfigOrder } from "../checks/config-order.ts";
import { checkNatExemptions } from "../checks/firewall.ts";
import { isExecutable, isSymbolicLink, keepAs, nameExists, placeFile } from "../install/atomic-files.ts";
import { planConfigs, type PlannedConfigs } from "../install/config.ts";
import { Plan } from "../install/plan.ts";
import { isOurs, OTHER_NAMES, readBinary, TOOL } from "../node/binaries.ts";
import { type ConfigFile, readConfDir } from "../node/conf-dir.ts";
import type { Directories } from "../node/directories.ts";
import { networkOf, ownConfigs } from "../node/network.ts";
import { Findings } from "../report/findings.ts";
import { type Report, UsageError } from "../report/report.ts";
import { reasonOf } from "../report/wording.ts";

export interface InstallRequest {
  readonly isDryRun: boolean;
  readonly allNames: boolean;
  readonly writesConfig: boolean;
  /** The text of a static subnet.env. */
  readonly subnetEnv: string | undefined;
}

function readPluginBeside(tool: string): Buffer {
  const path = `${parentOf(tool)}/${FLANNEL}`;
  const plugin = readBinary(path);
  if (isOurs(plugin)) return plugin;
  const problem = nameExists(path) ? "is not flannelette's plugin" : "is missing";
  throw new Error(`${path} ${problem}: run install from a directory that holds both files of a release`);
}

function planCopy(plan: Plan, path: string, binary: Buffer): void {
  if (statusIfPresent(path)?.isDirectory === true) throw new Error(`${path} is a directory: remove it`);
  if (readBinary(path).equals(binary) && isExecutable(path)) return;
  plan.add("install", path, `version ${VERSION}`, () => {
    placeFile(path, binary, 0o755);
  });
}

/**
 * Only another's plugin is ever kept, and the latest replaces any kept before. An empty file is an interrupted copy.
 * Each name gets a file of its own: through a link, a `cp` of upstream's flannel would replace bridge as well.
 */
function planPlugin(plan: Plan, path: string, plugin: Buffer): void {
  const present = readBinary(path);
  // A link may lead nowhere only because we are in a container.
  if (present.length > 0 ? !isOurs(present) : isSymbolicLink(path)) {
    plan.add("keep", keptPath(path), "the plugin that was there", () => {
      keepAs(path, keptPath(path));
    });
  }
  planCopy(plan, path, plugin);
}

function planBinaries(plan: Plan, binDir: string, allNames: boolean): void {
  const tool = executablePath();
  const plugin = readPluginBeside(tool);
  planPlugin(plan, `${binDir}/${FLANNEL}`, plugin);
  for (const name of OTHER_NAMES) {
    // A name that an earlier install added must not stay behind at the old version.
    if (allNames || isOurs(readBinary(`${binDir}/${name}`))) planPlugin(plan, `${binDir}/${name}`, plugin);
  }
  planCopy(plan, `${binDir}/${TOOL}`, readBinary(tool));
}

function planConfigDirectory(
  plan: Plan,
  directories: Directories,
  request: InstallRequest,
  findings: Findings,
): PlannedConfigs {
  if (!request.writesConfig) return { files: readConfDir(directories.conf), env: undefined };
  try {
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
      if (network !== undefined) checkNatExemptions(found, network);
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

export function install(report: Report, directories: Directories, request: InstallRequest): void {
  if (!request.writesConfig && request.subnetEnv !== undefined) {
    throw new UsageError("--subnet has to edit the config, so it cannot go with --no-config");
  }
  const plan = new Plan();
  const findings = new Findings();
  planBinaries(plan, directories.bin, request.allNames);
  const { files, env } = planConfigDirectory(plan, directories, request, findings);
  // Without a flannel config, the one that is to come decides what wins.
  if (files.some((file) => file.isFlannel())) warnOfConfigs(findings, files, env);
  if (env !== undefined) warnOfNoOverlay(findings, env);

  plan.carryOut(report, request.isDryRun);
  if (plan.isEmpty()) report.say(`flannelette ${VERSION} is already installed in ${directories.bin}`);
  findings.addTo(report);
}
