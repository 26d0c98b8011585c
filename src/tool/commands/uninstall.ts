// flannelette uninstall
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { FLANNEL, keptPath, PORTMAP } from "../../cni/plugin-names.ts";
import { PLUGINS } from "../../config/plugins.ts";
import { nftFamilyName } from "../../diagnose/firewall/rule-ref.ts";
import { FAMILIES } from "../../ip/address.ts";
import { jsonStrings } from "../../json/value.ts";
import { Findings, NOT_CHECKED } from "../../node/findings/findings.ts";
import { isOursAt, TOOL } from "../../node/spec/binaries.ts";
import { readConfDir, typeOf } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { reasonOf } from "../../node/wording.ts";
import { ownTable, TABLE_NAME } from "../../rules/own-table.ts";
import { EACCES, EPERM, errnoOf } from "../../sys/errno.ts";
import { nameExists } from "../../sys/files.ts";
import { planStockRemoval } from "../install/config.ts";
import { exclusively, planSweep } from "../install/exclusive.ts";
import { vacateOwnTable } from "../install/own-table.ts";
import { Plan } from "../install/plan.ts";
import { Remains } from "../install/remains.ts";
import { canRun, hasSuccessor, planRestore } from "../install/restore.ts";
import { printFindings } from "../print-findings.ts";
import type { Report } from "../report.ts";

function warnOfMissing(findings: Findings, binDir: string): void {
  const needed = PLUGINS.filter((plugin) => plugin.installation !== "where-absent").map((plugin) => plugin.name);
  const missing = needed.filter((name) => !hasSuccessor(`${binDir}/${name}`));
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
  return hasSuccessor(`${directories.bin}/${FLANNEL}`) || others.some((bin) => canRun(`${bin}/${FLANNEL}`));
}

/** The plugins that the configs which can still work would stop working without. */
function namesInUse(directories: Directories, removed: readonly string[]): string[] {
  const entries = readConfDir(directories.conf)
    .filter((file) => !removed.includes(file.path) && (!file.isFlannel() || keepsFlannel(directories)))
    .flatMap((file) => file.entries());
  return entries.map((entry) => typeOf(entry));
}

/** Returns the names under which our plugin stays. */
function planNames(plan: Plan, directories: Directories, removed: readonly string[], findings: Findings): string[] {
  const kept: string[] = [];
  // flannel comes last, since upstream's runs other plugins.
  for (const { name, installation } of PLUGINS.slice().reverse()) {
    const path = `${directories.bin}/${name}`;
    const isIrreplaceable = installation === "where-absent" && !hasSuccessor(path) && isOursAt(path);
    if (isIrreplaceable && namesInUse(directories, removed).includes(name)) {
      kept.push(name);
      findings.warning(
        "plugin-kept",
        `our ${name} stays, because pods could not start without it`,
        `a config names it, and ${path} replaced nothing`,
        `put upstream's ${name} in its place, and run uninstall again`,
      );
    } else planRestore(plan, path);
  }
  return kept;
}

/** The commands that remove those of our tables that exist. */
function cleanUpCommands(): string[] {
  using sockets = new Sockets();
  const present = FAMILIES.filter((family) => sockets.nft.hasTable(ownTable(family)));
  return present.map((family) => `nft delete table ${nftFamilyName(family)} ${TABLE_NAME}`);
}

function sayCleanUp(report: Report, cleanUp: readonly string[]): void {
  report.gap();
  report.say("Running pods keep their network, and may still need our nftables tables.");
  report.say("Once the last pod that flannelette added is gone, remove them:");
  for (const command of cleanUp) report.say(`  ${command}`);
}

/** Whether one of our plugins may still run, or have host ports to answer for. */
function isStillInUse(directories: Directories, findings: Findings): boolean {
  if (findings.has("plugin-kept") || findings.has("host-ports-kept") || findings.has(NOT_CHECKED)) return true;
  return directories.bins.slice(1).some((bin) => PLUGINS.some((plugin) => isOursAt(`${bin}/${plugin.name}`)));
}

function sayRemains(
  report: Report,
  directories: Directories,
  findings: Findings,
  wasInstalled: boolean,
  removed: readonly string[],
): void {
  const remains = new Remains();
  findings.attempt("what remains on disk", () => {
    remains.find(directories, wasInstalled, isStillInUse(directories, findings));
  });
  remains.omit(removed);
  remains.addTo(report);
}

function uninstallLocked(report: Report, directories: Directories, isDryRun: boolean): void {
  const plan = new Plan();
  const findings = new Findings();
  const binDir = directories.bin;
  const tool = `${binDir}/${TOOL}`;
  planSweep(plan, binDir);
  // The config goes first, so that the runtime never has it without its plugin.
  const isInstalled = isOursAt(`${binDir}/${FLANNEL}`) || isOursAt(tool);
  const removed: string[] = isInstalled ? planStockRemoval(plan, directories, keepsFlannel(directories)) : [];
  const keptNames = planNames(plan, directories, removed, findings);
  if (removed.length === 0 && (!plan.isEmpty() || isOursAt(tool))) warnOfMissing(findings, binDir);
  const portmap = `${binDir}/${PORTMAP}`;
  const hadOurPortmap = isOursAt(portmap) || nameExists(keptPath(portmap));
  plan.carryOut(report, isDryRun);

  let cleanUp: string[] = [];
  try {
    if (!keptNames.includes(PORTMAP)) report.isFine = vacateOwnTable(report, findings, directories, isDryRun);
    cleanUp = cleanUpCommands();
  } catch (error) {
    // Being refused is no failure: a rootless installation is removed from outside its namespaces.
    report.isFine = errnoOf(error) === EPERM || errnoOf(error) === EACCES;
    const fix = "if pods have host ports, run uninstall again as root, in the runtime's own namespaces";
    if (hadOurPortmap || !report.isFine)
      findings.warning("not-checked", "our nftables tables could not be read", reasonOf(error), fix);
  }
  // The tool stays for as long as it has to be run again.
  const isFinished = report.isFine && !findings.list.some((finding) => finding.id === "plugin-kept");
  if (isFinished && isOursAt(tool)) plan.remove(tool, "this tool");
  plan.carryOut(report, isDryRun);

  if (plan.isEmpty()) cleanUp = [];
  report.set("cleanUp", jsonStrings(cleanUp));
  if (cleanUp.length > 0) sayCleanUp(report, cleanUp);
  if (plan.isEmpty() && isFinished) report.say(`flannelette is not installed in ${binDir}`);
  sayRemains(report, directories, findings, !plan.isEmpty(), removed);
  printFindings(report, findings);
}

export function uninstall(report: Report, directories: Directories, isDryRun: boolean): void {
  exclusively(directories.bin, isDryRun, () => {
    uninstallLocked(report, directories, isDryRun);
  });
}
