// Checks which config the runtime uses, and which it therefore ignores.
import type { Field } from "../../cni/config-field.ts";
import { BUILT_IN_DELEGATE, FLANNEL } from "../../cni/plugin-names.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { CONFIG_ENDINGS, type ConfigFile, typeOf, withDelegates } from "../../node/spec/conf-dir.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { NodeSetup } from "../../node/spec/setup.ts";
import { statusIfPresent } from "../../sys/files.ts";
import { disableCommand } from "./config-file.ts";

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
    const fix = `if Canal is what you want: ${disableCommand(flannel)}`;
    findings.warning("config-shadowed", `${summary}, so flannelette is not used`, order(winner, flannel), fix);
    return;
  }
  const isNodeLocal = pluginTypes(winner).some((type) => type === BUILT_IN_DELEGATE || type === "ptp");
  const effect = isNodeLocal ? "on different nodes may get the same addresses" : "do not get flannel's network";
  const fix = `${disableCommand(winner)}, then recreate the pods that it set up`;
  findings.problem("config-shadowed", `${summary}, so pods ${effect}`, order(winner, flannel), fix);
}

function checkFlannelWinner(findings: Findings, winner: ConfigFile, later: ConfigFile): void {
  const shadows = `${winner.name} shadows ${later.name}`;
  if (enforcesPolicy(later) && !enforcesPolicy(winner)) {
    const fix = `${disableCommand(winner)}, then recreate the pods; or, if the other is the leftover, ${disableCommand(later)}`;
    findings.problem("policy-bypassed", `${shadows}, so network policy is not enforced`, order(winner, later), fix);
  } else if (later.isFlannel() && later.networkName() === winner.networkName() && !later.bytes.equals(winner.bytes)) {
    const summary = `${shadows}, a different config of the same network`;
    const fix = `keep the one that you mean, as with ${disableCommand(winner)}`;
    findings.problem("config-shadowed", summary, order(winner, later), fix);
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

/** `recovered` are the configs that were found in the node's state. A plain bridge's needs no file, as under Nomad. */
export function checkPresence(
  findings: Findings,
  directories: Directories,
  files: readonly ConfigFile[],
  recovered: readonly ConfigFile[],
): void {
  const hasLostFlannel = recovered.some((file) => file.isFlannel());
  if (recovered.length > 0 && !hasLostFlannel) return;
  const install = `\`${toolCommand(directories, "install")}\` writes one`;
  const fix = `${install}, as does the kube-flannel pod; if the runtime reads another directory, pass --conf-dir`;
  if (files.length === 0) {
    const evidence = `${directories.conf} has no file ending in ${CONFIG_ENDINGS.join(", ")}`;
    // Running pods need no config, and an uninstall removes it on purpose. Only a kubelet cannot do without.
    const setup = new NodeSetup(directories);
    if (hasLostFlannel && setup.process("kubelet") === undefined && setup.process("k3s") === undefined)
      findings.warning("no-config", "there is no CNI config, so no new pod can start", evidence, fix);
    else findings.problem("no-config", "there is no CNI config", evidence, fix);
  } else if (!withDelegates(files).some((file) => file.isFlannel())) {
    const evidence = `no config in ${directories.conf} has a plugin of type ${FLANNEL}`;
    findings.warning("no-flannel-config", "pods do not use flannel", evidence, `if they should: ${fix}`);
  }
}
/** Returns the file that Multus needs: the shim talks to its daemon, and the thin plugin to the API server. */
function requiredSocketOrKubeconfig(entry: Field): string {
  if (typeOf(entry) !== "multus-shim") return entry.peek("kubeconfig").stringOr("");
  return `${entry.peek("daemonSocketDir").stringOr("/run/multus")}/multus.sock`;
}

/** Reports a config that Multus left behind when it was removed, and that fails every pod. */
export function checkMultus(findings: Findings, winner: ConfigFile): void {
  const entry = winner.multusEntry();
  const required = entry === undefined ? "" : requiredSocketOrKubeconfig(entry);
  if (required === "" || statusIfPresent(required) !== undefined) return;
  findings.problem(
    "multus-gone",
    `${winner.name} hands every pod to Multus, which cannot work`,
    `${winner.path} comes first, and needs ${required}, which does not exist`,
    `${disableCommand(winner)}  # if Multus was removed; otherwise restart its pod on this node`,
  );
}
