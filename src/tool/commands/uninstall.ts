// `flannelette uninstall` restores the plugins that install replaced, and lists what is left to remove.
import { AdmissionHost } from "../../attachments/admission/host.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { FLANNEL, backupPath, PORTMAP } from "../../cni/plugin-names.ts";
import { PLUGINS } from "../../config/plugins.ts";
import { nftFamilyName } from "../../diagnose/firewall/rule-ref.ts";
import { FAMILIES } from "../../ip/address.ts";
import { type Findings, NOT_CHECKED } from "../../node/findings/findings.ts";
import { isOursAt, TOOL } from "../../node/spec/binaries.ts";
import { readConfDir, typeOf } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { reasonOf } from "../../node/wording.ts";
import { PUBLISHED_CHAIN } from "../../rules/admission/layout.ts";
import { ownTable, TABLE_NAME } from "../../rules/own-table.ts";
import { iptablesName } from "../../rules/writer/programs.ts";
import { EACCES, EPERM, errnoOf } from "../../sys/errno.ts";
import { nameExists } from "../../sys/files.ts";
import { planStockRemoval } from "../install/config.ts";
import { exclusively, planTemporaryCleanup } from "../install/exclusive.ts";
import { moveRulesToIptables } from "../install/own-table.ts";
import { Plan } from "../install/plan.ts";
import { LeftoverFiles } from "../install/remains.ts";
import { canRun, planRestore, willHaveOtherPlugin } from "../install/restore.ts";
import { printFindings } from "../print-findings.ts";
import type { Report } from "../report.ts";

function warnOfMissing(findings: Findings, binDir: string): void {
  const needed = PLUGINS.filter((plugin) => plugin.installation !== "where-absent").map((plugin) => plugin.name);
  const missing = needed.filter((name) => !willHaveOtherPlugin(`${binDir}/${name}`));
  if (missing.length === 0) return;
  findings.warning(
    "plugin-missing",
    "pods on a flannel network can be neither started nor deleted",
    `${binDir} is left without ${missing.join(", ")}${missing.includes(FLANNEL) ? "" : ", which upstream's flannel runs"}`,
    "install upstream's plugins there, or remove the flannel config once its pods are gone",
  );
}

/** Whether a flannel plugin stays, in any of the runtime's directories. */
function keepsFlannel(directories: Directories): boolean {
  const others = directories.bins.slice(1);
  return willHaveOtherPlugin(`${directories.bin}/${FLANNEL}`) || others.some((bin) => canRun(`${bin}/${FLANNEL}`));
}

/** Returns the plugin names in the configs that can still work after the uninstall. */
function namesInUse(directories: Directories, removed: readonly string[]): string[] {
  return readConfDir(directories.conf)
    .filter((file) => !removed.includes(file.path) && (!file.isFlannel() || keepsFlannel(directories)))
    .flatMap((file) => file.entries())
    .map((entry) => typeOf(entry));
}

/** Plans to restore each plugin, and returns the names under which ours has to stay. */
function planRestores(plan: Plan, directories: Directories, removed: readonly string[]): string[] {
  const kept: string[] = [];
  // flannel comes last, since upstream's flannel runs the other plugins.
  for (const { name, installation } of PLUGINS.slice().reverse()) {
    const path = `${directories.bin}/${name}`;
    const isIrreplaceable = installation === "where-absent" && !willHaveOtherPlugin(path) && isOursAt(path);
    if (isIrreplaceable && namesInUse(directories, removed).includes(name)) {
      kept.push(name);
      plan.findings.warning(
        "plugin-kept",
        `our ${name} stays, because pods could not start without it`,
        `a config names it, and ${path} replaced nothing`,
        `put upstream's ${name} in its place, and run uninstall again`,
      );
    } else planRestore(plan, path);
  }
  return kept;
}

/** Returns the commands that empty CNI-PUBLISHED, where it has rules. Upstream's DEL does not know that chain. */
function publishedPortsCommands(sockets: Sockets): string[] {
  using host = new AdmissionHost(sockets.tables, sockets.routes());
  return FAMILIES.flatMap((family) => host.filterTables(family))
    .filter((table) => table.rules(PUBLISHED_CHAIN).length > 0)
    .map((table) => `${iptablesName(table.family)}${table.backend.slice("iptables".length)} -F ${PUBLISHED_CHAIN}`);
}

/** Returns the commands that remove the rules which upstream's plugins will not. */
function cleanUpCommands(): string[] {
  using sockets = new Sockets();
  const present = FAMILIES.filter((family) => sockets.nft.hasTable(ownTable(family)));
  const deletions = present.map((family) => `nft delete table ${nftFamilyName(family)} ${TABLE_NAME}`);
  return [...deletions, ...publishedPortsCommands(sockets)];
}

/** Whether one of our plugins may still run, or still has host ports published. */
function isStillInUse(directories: Directories, findings: Findings): boolean {
  if (findings.has("plugin-kept") || findings.has("host-ports-kept") || findings.has(NOT_CHECKED)) return true;
  return directories.bins.slice(1).some((bin) => PLUGINS.some((plugin) => isOursAt(`${bin}/${plugin.name}`)));
}

function uninstallLocked(report: Report, directories: Directories, isDryRun: boolean): void {
  const plan = new Plan(report, isDryRun);
  const findings = plan.findings;
  const binDir = directories.bin;
  const tool = `${binDir}/${TOOL}`;
  planTemporaryCleanup(plan, binDir);
  // The config is removed first, so that the runtime never sees a config without its plugin.
  const isInstalled = isOursAt(`${binDir}/${FLANNEL}`) || isOursAt(tool);
  const removed: string[] = isInstalled ? planStockRemoval(plan, directories, keepsFlannel(directories)) : [];
  const keptNames = planRestores(plan, directories, removed);
  if (removed.length === 0 && (!plan.isEmpty() || isOursAt(tool))) warnOfMissing(findings, binDir);
  const portmap = `${binDir}/${PORTMAP}`;
  const hadOurPortmap = isOursAt(portmap) || nameExists(backupPath(portmap));
  plan.carryOut();

  let cleanUp: string[] = [];
  try {
    if (!keptNames.includes(PORTMAP)) report.isFine = moveRulesToIptables(report, findings, directories, isDryRun);
    cleanUp = cleanUpCommands();
  } catch (error) {
    // A lack of permission is not a failure: a rootless installation is removed from outside its namespaces.
    report.isFine = errnoOf(error) === EPERM || errnoOf(error) === EACCES;
    const fix = "if pods have host ports, run uninstall again as root, in the runtime's own namespaces";
    if (hadOurPortmap || !report.isFine)
      findings.warning(NOT_CHECKED, "our nftables tables could not be read", reasonOf(error), fix);
  }
  // The tool stays if uninstall has to be run again.
  const isFinished = report.isFine && !findings.has("plugin-kept");
  if (isFinished && isOursAt(tool)) plan.remove(tool, "this tool");
  plan.carryOut();

  if (plan.isEmpty()) cleanUp = [];
  report.set("cleanUp", cleanUp);
  if (cleanUp.length > 0) {
    report.gap();
    report.say("Running pods keep their network, and may still need our firewall rules.");
    report.say("Once the last pod that flannelette added is gone, remove them:");
    for (const command of cleanUp) report.say(`  ${command}`);
  }
  if (plan.isEmpty() && isFinished) report.say(`flannelette is not installed in ${binDir}`);
  const leftovers = new LeftoverFiles();
  findings.attempt("what remains on disk", () => {
    leftovers.find(directories, !plan.isEmpty(), isStillInUse(directories, findings));
  });
  leftovers.addTo(report, removed);
  printFindings(report, findings);
}

export function uninstall(report: Report, directories: Directories, isDryRun: boolean): void {
  exclusively(directories.bin, isDryRun, () => uninstallLocked(report, directories, isDryRun));
}
