// The pods of a network: each veth that leads to one, with what the alias, the leases and the runtime's cache say of it.
import type { HostVeth } from "../../attachments/veths/inventory.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { type Lease, leaseFilesOf } from "../../ipam/store/lease-files.ts";
import { readRecord } from "../../ipam/store/records.ts";
import type { Network } from "./network.ts";
import type { CachedAttachment, RuntimeCache } from "./runtime-cache.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";

export interface Pod {
  /** The host veth, and the addresses that the pod's end has now. */
  readonly port: HostVeth;
  readonly owner: Attachment | undefined;
  /** "namespace/name" */
  readonly name: string | undefined;
  /** The addresses that the pod was given. It may have lost them since. */
  readonly addresses: readonly Prefix[];
  readonly cached: CachedAttachment | undefined;
}

/** Names a container by as much of its id as crictl shows. */
export function describeContainer(id: string): string {
  return `container ${id.slice(0, 13)}`;
}

export function podName(pod: Pod): string {
  const owner = pod.owner;
  return pod.name ?? (owner === undefined ? pod.port.link.name : describeContainer(owner.containerId));
}

/** Names a pod for findings: `shop/web-0 (10.244.1.2)`. */
export function describePod(pod: Pod): string {
  const address = pod.addresses.at(0);
  return address === undefined ? podName(pod) : `${podName(pod)} (${address.address.text})`;
}

const UUID_SHAPE = "8 4 4 4 12";
const CONTAINER_ID_LENGTH = 64;

/** Tells the runtime by how it names its containers. */
export function runtimeOf({ name, owner }: Pod): "Kubernetes" | "podman" | "Nomad" | "nerdctl" | "unknown" {
  const names = (name ?? "").split("/");
  const idParts = (owner?.containerId ?? "").split("-");
  // podman gives a name but no namespace, and its older releases the name twice.
  const isPodmans = owner !== undefined && owner.network.startsWith("podman");
  if (isPodmans || (name !== undefined && (names.length === 1 || names[0] === ""))) return "podman";
  if (names.length > 1) return "Kubernetes";
  if (idParts.map((part) => part.length).join(" ") === UUID_SHAPE) return "Nomad";
  // nerdctl puts containerd's namespace before the id.
  return idParts.length > 1 && idParts.at(-1)?.length === CONTAINER_ID_LENGTH ? "nerdctl" : "unknown";
}

function cachedAddresses(cached: CachedAttachment): Prefix[] {
  const { interfaces, ips } = cached.result;
  const position = interfaces.findIndex((link) => link.sandbox !== "" && link.name === cached.owner.ifName);
  return ips.filter((ip) => ip.interfaceIndex === position).map((ip) => ip.address);
}

/** Returns the pod behind a veth, unless that is of another network, or its ADD has not set the alias yet. */
function podBehind(port: HostVeth, network: Network, isOnBridge: boolean, cache: RuntimeCache): Pod | undefined {
  const files = network.hasLeases() ? leaseFilesOf(network.delegate) : undefined;
  const alias = port.alias;
  const labelled = alias?.owner;
  if (labelled === undefined ? port.isOurs && alias === undefined : labelled.network !== network.conf.name)
    return undefined;

  const cachedByLink = cache.behind(port.link);
  const isOwn = (prefix: Prefix): boolean => network.subnets().some((subnet) => subnet.contains(prefix.address));
  const leaseOf = (prefix: Prefix): Lease | undefined => files?.read(prefix.address);
  // A pod may add addresses of its own, such as a Service's.
  let addresses = port.addresses.filter((prefix) => isOwn(prefix) || leaseOf(prefix) !== undefined);
  if (alias !== undefined && alias.listsAddresses) addresses = [...alias.addresses];
  else if (cachedByLink !== undefined) addresses = cachedAddresses(cachedByLink);

  const first = addresses.at(0);
  const holder = labelled ?? (first === undefined ? undefined : leaseOf(first)?.owner);
  const isKnown = holder !== undefined && holder.containerId !== "";
  if (!isKnown && !addresses.some((prefix) => isOwn(prefix)) && !(isOnBridge && addresses.length > 0)) return undefined;
  const owner = isKnown ? holder : cachedByLink?.owner;
  const cached = owner === undefined ? undefined : cache.of(owner);
  const recorded = files === undefined || owner === undefined ? "" : (readRecord(files, owner)?.pod ?? "");
  return { port, owner, name: recorded === "" ? cached?.pod : recorded, addresses, cached };
}

/** Returns the pods in the order of their ADDs. A veth counts wherever it is attached, since it may have been moved. */
export function readPods(snapshot: Snapshot, network: Network, cache: RuntimeCache): Pod[] {
  const bridgeIndex = snapshot.linkNamed(network.bridge())?.index ?? -1;
  const pods: Pod[] = [];
  for (const port of snapshot.inventory.ports) {
    if (port.link.kind !== "veth" || port.link.peerNamespace === undefined) continue;
    const isOnBridge = port.link.master === bridgeIndex;
    // Canal's veths lead to addresses of flannel's subnet too, under names of their own.
    if (!isOnBridge && !port.isOurs && !port.link.name.startsWith("veth")) continue;
    const pod = podBehind(port, network, isOnBridge, cache);
    if (pod !== undefined) pods.push(pod);
  }
  return pods.sort((a, b) => a.port.link.index - b.port.link.index);
}
