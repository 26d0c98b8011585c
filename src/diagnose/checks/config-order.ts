// Which config wins, and what that hides.
import { BUILT_IN_DELEGATE, FLANNEL } from "../../cni/plugin-names.ts";
import { CONFIG_ENDINGS, type ConfigFile, typeOf, withDelegates } from "../../node/spec/conf-dir.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { disabling } from "./config-file.ts";

const POLICY_PLUGINS: readonly string[] = ["calico", "cilium-cni"];

function pluginTypes(file: ConfigFile): string[] {
  const types = file.entries().flatMap((entry) => [typeOf(entry), typeOf(entry.peek("delegate"))]);
  return types.filter((type) => type !== "");
}

function enforcesPolicy(file: ConfigFile): boolean {
  return pluginTypes(file).some((type) => POLICY_PLUGINS.includes(type));
}

/** Canal is Calico's policy on flannel's overlay, and needs no flannel plugin. */
function isCanal(file: ConfigFile): boolean {
  return enforcesPolicy(file) && file.name.includes("canal");
}

function order(winner: ConfigFile, loser: ConfigFile): string {
  return `${winner.path} sorts before ${loser.name}, and the runtime uses only the first config`;
}

function checkForeignWinner(findings: Findings, winner: ConfigFile, flannel: ConfigFile): void {
  const summary = `${winner.name} shadows ${flannel.name}`;
  if (isCanal(winner)) {
    const fix = `if Canal is what you want: ${disabling(flannel)}`;
    findings.warning("config-shadowed", `${summary}, so flannelette is not used`, order(winner, flannel), fix);
    return;
  }
  const isNodeLocal = pluginTypes(winner).some((type) => type === BUILT_IN_DELEGATE || type === "ptp");
  const effect = isNodeLocal
    ? "pods on different nodes may get the same addresses"
    : "pods do not get flannel's network";
  const fix = `${disabling(winner)}, then recreate the pods that it set up`;
  findings.problem("config-shadowed", `${summary}, so ${effect}`, order(winner, flannel), fix);
}

function checkFlannelWinner(findings: Findings, winner: ConfigFile, later: ConfigFile): void {
  if (enforcesPolicy(later) && !enforcesPolicy(winner)) {
    findings.problem(
      "policy-bypassed",
      `${winner.name} shadows ${later.name}, so network policy is not enforced`,
      order(winner, later),
      `${disabling(winner)}, then recreate the pods; or, if the other is the leftover, ${disabling(later)}`,
    );
  } else if (later.isFlannel() && later.networkName() === winner.networkName() && !later.bytes.equals(winner.bytes)) {
    findings.problem(
      "config-shadowed",
      `${winner.name} shadows ${later.name}, a different config of the same network`,
      order(winner, later),
      `keep the one that you mean, as with ${disabling(winner)}`,
    );
  }
}

export function checkConfigOrder(findings: Findings, files: readonly ConfigFile[]): void {
  // With flannel's config inside its own, Multus runs no other file.
  if (files.slice(0, 1).some((file) => file.delegates().some((delegate) => delegate.isFlannel()))) return;
  const contenders = files.filter((file) => file.multusEntry() === undefined);
  const winner = contenders.at(0);
  const flannel = contenders.find((file) => file.isFlannel());
  if (winner === undefined || flannel === undefined) return;
  if (!winner.isFlannel()) checkForeignWinner(findings, winner, flannel);
  else if (winner.entryOfType(FLANNEL) !== undefined) {
    for (const later of contenders.slice(1)) checkFlannelWinner(findings, winner, later);
  }
}

export function checkPresence(findings: Findings, directories: Directories, files: readonly ConfigFile[]): void {
  const install = `\`${toolCommand(directories, "install")}\` writes one`;
  const fix = `${install}, as does the kube-flannel pod; if the runtime reads another directory, pass --conf-dir`;
  if (files.length === 0) {
    const evidence = `${directories.conf} has no file ending in ${CONFIG_ENDINGS.join(", ")}`;
    findings.problem("no-config", "there is no CNI config", evidence, fix);
  } else if (!withDelegates(files).some((file) => file.isFlannel())) {
    const evidence = `no config in ${directories.conf} has a plugin of type ${FLANNEL}`;
    findings.warning("no-flannel-config", "pods do not use flannel", evidence, `if they should: ${fix}`);
  }
}
