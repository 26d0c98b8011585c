// flannelette uninstall
import { FLANNEL, keptPath } from "../../cni/plugin-names.ts";
import { jsonStrings } from "../../json/value.ts";
import { TABLE_NAME } from "../../rules/masquerade/nftables.ts";
import { removeIfPresent, rename } from "../../sys/files.ts";
import { nameExists } from "../install/atomic-files.ts";
import { Plan } from "../install/plan.ts";
import { isOursAt, OTHER_NAMES, readBinary, TOOL } from "../node/binaries.ts";
import type { Directories } from "../node/directories.ts";
import { Findings } from "../report/findings.ts";
import type { Report } from "../report/report.ts";

function planRemoval(plan: Plan, path: string, purpose: string): void {
  plan.add("remove", path, purpose, () => {
    removeIfPresent(path);
  });
}

/** Returns whether a plugin of this name will be there afterwards. */
function planName(plan: Plan, path: string): boolean {
  const kept = keptPath(path);
  if (nameExists(path) && !isOursAt(path)) {
    // Someone has put another plugin back already. A kept file that differs may be the only copy of its version.
    if (nameExists(kept) && readBinary(kept).equals(readBinary(path))) planRemoval(plan, kept, "already back in place");
    return true;
  }
  if (!nameExists(kept)) {
    if (nameExists(path)) planRemoval(plan, path, "it replaced nothing");
    return false;
  }
  plan.add("restore", path, "the plugin from before flannelette", () => {
    rename(kept, path);
  });
  return true;
}

function warnOfMissing(findings: Findings, binDir: string, missing: readonly string[]): void {
  const lacksFlannel = missing.includes(FLANNEL);
  findings.warning(
    "plugin-missing",
    "pods on a flannel network can be neither started nor deleted",
    `${binDir} is left without ${missing.join(", ")}${lacksFlannel ? "" : ", which upstream's flannel runs"}`,
    "install upstream's plugins there, or remove the flannel config once its pods are gone",
  );
}

export function uninstall(report: Report, directories: Directories, isDryRun: boolean): void {
  const plan = new Plan();
  const findings = new Findings();
  // flannel comes last, since upstream's needs the other two.
  const missing = [...OTHER_NAMES, FLANNEL].filter((name) => !planName(plan, `${directories.bin}/${name}`));
  const tool = `${directories.bin}/${TOOL}`;
  if (isOursAt(tool)) planRemoval(plan, tool, "this tool");

  plan.carryOut(report, isDryRun);
  const cleanUp = plan.isEmpty() ? [] : ["ip", "ip6"].map((family) => `nft delete table ${family} ${TABLE_NAME}`);
  report.set("cleanUp", jsonStrings(cleanUp));
  if (plan.isEmpty()) {
    report.say(`flannelette is not installed in ${directories.bin}`);
  } else {
    report.gap();
    report.say(
      "Running pods keep their network, and the configs stay. If flannelette masqueraded pods, they still need",
    );
    report.say("its tables. Once the last pod that it added is gone, remove those that `nft list tables` shows:");
    for (const command of cleanUp) report.say(`  ${command}`);
    if (missing.length > 0) warnOfMissing(findings, directories.bin, missing);
  }
  findings.addTo(report);
}
