// The fixes that several findings share. A fix is printed as its command, then its note as a shell comment.
import { isIdentifier } from "../../cni/attachment.ts";
import { describePod, type Pod, runtimeOf } from "../spec/pods.ts";
import type { NodeSetup } from "../spec/setup.ts";
import { distinctNonEmpty, shellWord, someOf } from "../wording.ts";

export interface Remedy {
  /** The command runs as printed. There is none where a person has to decide. */
  readonly command: string | undefined;
  readonly note: string | undefined;
  /** These commands run once, before and after all others of a finding. Either may be "". */
  readonly first: string;
  readonly last: string;
}

export function byCommand(command: string, note?: string): Remedy {
  return { command, note, first: "", last: "" };
}

export function byAdvice(note: string): Remedy {
  return { command: undefined, note, first: "", last: "" };
}

function serviceCommand(setup: NodeSetup, service: string): string {
  return setup.usesOpenRc() ? `rc-service ${shellWord(service)} restart` : `systemctl restart ${shellWord(service)}`;
}

/** Returns the command that restarts this node's pod of a DaemonSet. */
export function restartPodCommand(setup: NodeSetup, namespace: string, label: string): string {
  return `kubectl -n ${namespace} delete pod -l ${label} --field-selector spec.nodeName=${shellWord(setup.nodeName())}`;
}

export function restartK3sCommand(setup: NodeSetup): string {
  return serviceCommand(setup, setup.k3sService());
}

function restartFlanneldCommand(setup: NodeSetup): string {
  if (setup.isK3s()) return restartK3sCommand(setup);
  const namespace = setup.process("flanneld")?.variable("POD_NAMESPACE") ?? "";
  const name = setup.process("flanneld")?.variable("POD_NAME") ?? "";
  if (isIdentifier(namespace) && isIdentifier(name)) return `kubectl -n ${namespace} delete pod ${name}`;
  if (setup.isMicroK8s()) return "snap restart microk8s.daemon-flanneld";
  if (setup.flanneldService() !== "") return serviceCommand(setup, setup.flanneldService());
  return restartPodCommand(setup, setup.isRke2() ? "kube-system" : "kube-flannel", "app=flannel");
}

export function byRestartingFlanneld(setup: NodeSetup): Remedy {
  const note = setup.isK3s()
    ? "to restart flanneld, which is part of k3s; pods keep running"
    : "to restart flanneld on this node";
  const healing = "; it mends this by itself, and if it does not, `flannelette status` tells why";
  return byCommand(restartFlanneldCommand(setup), setup.hasOurDaemon() ? note + healing : note);
}

/** Returns the command that prints flanneld's log. */
export function flanneldLogCommand(setup: NodeSetup): string {
  const service = setup.isK3s() ? setup.k3sService() : setup.flanneldService();
  if (service !== "") return `journalctl -u ${shellWord(service)}`;
  if (setup.isMicroK8s()) return "snap logs microk8s.daemon-flanneld";
  return `kubectl -n ${setup.isRke2() ? "kube-system" : "kube-flannel"} logs -l app=flannel`;
}

function recreateCommand(pod: Pod): string | undefined {
  const runtime = runtimeOf(pod);
  const parts = (pod.name ?? "").split("/");
  const namespace = parts[0] ?? "";
  const name = parts.slice(1).join("/");
  const id = pod.owner?.containerId ?? "";
  // A name that begins with a dash would be an option.
  if (runtime === "Kubernetes")
    return isIdentifier(namespace) && isIdentifier(name) ? `kubectl -n ${namespace} delete pod ${name}` : undefined;
  if (runtime === "unknown" || !isIdentifier(id)) return undefined;
  if (runtime === "podman") return `podman network reload ${id}`;
  if (runtime === "Nomad") return `nomad alloc stop ${id}`;
  const idParts = id.split("-");
  return `nerdctl --namespace ${idParts.slice(0, -1).join("-")} restart ${idParts.at(-1) ?? ""}`;
}

export function byRecreating(pod: Pod): Remedy {
  const command = recreateCommand(pod);
  if (command === undefined) return byAdvice(`delete and recreate ${describePod(pod)}`);
  return byCommand(command, "to recreate the pod with a new network");
}

/** Spells a path under /proc/sys/net as sysctl(8) does, where a dot in an interface's name becomes a slash. */
export function sysctlName(path: string): string {
  const parts = path.split("/").map((part) => part.split(".").join("/"));
  return `net.${parts.join(".")}`;
}

export function bySysctl(path: string, value: string): Remedy {
  const setting = `${shellWord(sysctlName(path))}=${value}`;
  // This name sorts after 99-sysctl.conf, so its setting wins at the next boot.
  return byCommand(`sysctl -w ${setting}; mkdir -p /etc/sysctl.d; echo ${setting} >>/etc/sysctl.d/zz-flannel.conf`);
}

/** A fix lists at most this many commands, or they would bury the report. The rest show at the next run. */
const MAX_COMMANDS = 20;

export function fixText(remedies: readonly Remedy[]): string {
  const commands = distinctNonEmpty(remedies.map((remedy) => remedy.command ?? ""));
  const notes = distinctNonEmpty(remedies.map((remedy) => remedy.note ?? ""));
  if (commands.length > MAX_COMMANDS) notes.unshift(`run doctor again for the other ${commands.length - MAX_COMMANDS}`);
  const first = distinctNonEmpty(remedies.map((remedy) => remedy.first));
  const last = distinctNonEmpty(remedies.map((remedy) => remedy.last));
  const parts = [[...first, ...commands.slice(0, MAX_COMMANDS), ...last].join("; "), someOf(notes)];
  return parts.filter((part) => part !== "").join("  # ");
}
