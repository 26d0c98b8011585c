// The fixes that several findings share. A fix is printed as its command, then its note as a shell comment.
import { isIdentifier } from "../../cni/attachment.ts";
import { hostName } from "../../sys/namespace.ts";
import { describePod, type Pod } from "../spec/pods.ts";
import { distinctNonEmpty, shellWord, someOf } from "../wording.ts";

export interface Remedy {
  /** The command runs as printed. There is none where a person has to decide. */
  readonly command: string | undefined;
  readonly note: string | undefined;
}

export function byCommand(command: string, note?: string): Remedy {
  return { command, note };
}

export function byAdvice(note: string): Remedy {
  return { command: undefined, note };
}

export function byRestartingFlanneld(): Remedy {
  const selector = `-l app=flannel --field-selector spec.nodeName=${shellWord(hostName().toLowerCase())}`;
  const note = "to restart flanneld on this node; under k3s or systemd, restart that service instead";
  return byCommand(`kubectl -n kube-flannel delete pod ${selector}`, note);
}

export function byRecreating(pod: Pod): Remedy {
  const parts = (pod.name ?? "").split("/");
  const namespace = parts[0] ?? "";
  const name = parts.slice(1).join("/");
  // Runtimes other than Kubernetes's name no namespace. A name that begins with a dash would be an option.
  if (!isIdentifier(namespace) || !isIdentifier(name)) return byAdvice(`delete and recreate ${describePod(pod)}`);
  return byCommand(`kubectl -n ${namespace} delete pod ${name}`, "to recreate the pod with a new network");
}

/** Spells a path under /proc/sys/net as sysctl(8) does, where a dot in an interface's name becomes a slash. */
export function sysctlName(path: string): string {
  const parts = path.split("/").map((part) => part.split(".").join("/"));
  return `net.${parts.join(".")}`;
}

export function bySysctl(path: string, value: string): Remedy {
  return byCommand(`sysctl -w ${shellWord(sysctlName(path))}=${value}`, "and put the same in a file in /etc/sysctl.d");
}

/** A fix lists at most this many commands, or they would bury the report. The rest show at the next run. */
const MAX_COMMANDS = 20;

export function fixText(remedies: readonly Remedy[]): string {
  const commands = distinctNonEmpty(remedies.map((remedy) => remedy.command ?? ""));
  const notes = distinctNonEmpty(remedies.map((remedy) => remedy.note ?? ""));
  if (commands.length > MAX_COMMANDS) notes.unshift(`run doctor again for the other ${commands.length - MAX_COMMANDS}`);
  const parts = [commands.slice(0, MAX_COMMANDS).join("; "), someOf(notes)];
  return parts.filter((part) => part !== "").join("  # ");
}
