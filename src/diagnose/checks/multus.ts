// Multus in front of flannel's config. When Multus is removed, its config often stays, and then fails every pod.
import type { Field } from "../../cni/config-field.ts";
import { statusIfPresent } from "../../sys/files.ts";
import { type ConfigFile, typeOf } from "../../node/spec/conf-dir.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { disabling } from "./config-file.ts";

const DEFAULT_SOCKET_DIRECTORY = "/run/multus";

/** The thin plugin talks to the API server itself, and the shim to its daemon. */
function requiredSocketOrKubeconfig(entry: Field): string | undefined {
  if (typeOf(entry) === "multus-shim")
    return `${entry.peek("daemonSocketDir").stringOr(DEFAULT_SOCKET_DIRECTORY)}/multus.sock`;
  const kubeconfig = entry.peek("kubeconfig").stringOr("");
  return kubeconfig === "" ? undefined : kubeconfig;
}

export function checkMultus(findings: Findings, winner: ConfigFile): void {
  const entry = winner.multusEntry();
  const lifeline = entry === undefined ? undefined : requiredSocketOrKubeconfig(entry);
  if (lifeline === undefined || statusIfPresent(lifeline) !== undefined) return;
  findings.problem(
    "multus-gone",
    `${winner.name} hands every pod to Multus, which cannot work`,
    `${winner.path} comes first, and needs ${lifeline}, which does not exist`,
    `${disabling(winner)}  # if Multus was removed; otherwise restart its pod on this node`,
  );
}
