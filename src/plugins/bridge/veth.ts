// Creates the veth pair, and sets up its end on the bridge.
import { bridgeFullAdvice } from "../../attachments/bridge/device.ts";
import { setPortVlans } from "../../attachments/bridge/vlan.ts";
import { isVethOf, MAX_NAME_ATTEMPTS, vethMac, vethName } from "../../attachments/veths/identity.ts";
import { isLiveVeth } from "../../attachments/veths/peer-addresses.ts";
import { routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { ALREADY_ATTACHED, CniError, IO_FAILURE, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { RTMGRP_LINK } from "../../netlink/route/abi.ts";
import { deleteLinkIfPresent } from "../../netlink/route/link-removal.ts";
import { type LinkSpec, newVeth } from "../../netlink/route/link-requests.ts";
import {
  type Link,
  linkByIndex,
  linkByName,
  linkIndexOf,
  type NamedLink,
  requireLink,
} from "../../netlink/route/link.ts";
import { KernelError, type Netlink, watchRouting } from "../../netlink/socket.ts";
import { EEXIST, errnoOf, EXFULL, messageOf } from "../../sys/errno.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { trySysctl } from "../../sys/sysctl.ts";

/** How long to wait for an old namespace to end. One outlives its last user by an RCU grace period or two. */
const OLD_VETH_WAIT_MS = 250;

/** Creates the pair. Returns undefined if one of the two names is taken. */
function tryToCreate(
  host: Netlink,
  port: LinkSpec,
  bridge: Link,
  podEnd: LinkSpec,
  namespace: Namespace,
): NamedLink | undefined {
  const request = newVeth(port, bridge.index, podEnd, namespace.file.fd);
  try {
    // Linux 6.2 and later echo the new link. A look-up would make us wait for the kernel's work on its carrier.
    const echo = host.changeWithEcho(`add ${port.name}`, request);
    const index = echo === undefined ? requireLink(host, port.name).index : linkIndexOf(echo);
    return { index, name: port.name, mac: port.mac };
  } catch (error) {
    if (error instanceof KernelError && error.errno === EEXIST) return undefined;
    const problem = `failed to make veth pair: ${messageOf(error)}`;
    if (errnoOf(error) === EXFULL) throw new CniError(TRY_AGAIN_LATER, problem, bridgeFullAdvice(bridge.name));
    // The veth may exist although its answer was lost. An earlier attachment's veth would have an alias.
    const made = linkByName(host, port.name);
    if (made !== undefined && made.mac === port.mac && made.alias === "") deleteLinkIfPresent(host, made.index);
    throw new CniError(IO_FAILURE, problem, "");
  }
}

function refuseNameInUse(namespace: Namespace, ifName: string, hostName: string): void {
  using pod = routeSocketIn(namespace);
  if (linkByName(pod, ifName) === undefined) return;
  const problem = `container veth name (${quoted(ifName)}) peer provided (${quoted(hostName)}) already exists`;
  throw new CniError(ALREADY_ATTACHED, problem, "DEL the earlier attachment first, or choose another CNI_IFNAME");
}

/** Deletes the owner's earlier veth once its namespace has ended. Throws if that namespace stays alive. */
function removeOldVeth(host: Netlink, earlier: Link, owner: Attachment): void {
  using watch = watchRouting(RTMGRP_LINK);
  if (!watch.waitUntil(OLD_VETH_WAIT_MS, () => !isLiveVeth(host, linkByIndex(host, earlier.index)))) {
    const problem = `${earlier.name} already exists for ${owner.containerId}, duplicate allocation is not allowed`;
    throw new CniError(ALREADY_ATTACHED, problem, "its pod is alive: DEL the earlier attachment first");
  }
  deleteLinkIfPresent(host, earlier.index);
}

/** Creates the pair, and returns the host's end. A failure leaves nothing behind. */
export function createVeth(
  host: Netlink,
  owner: Attachment,
  bridge: Link,
  podEnd: LinkSpec,
  namespace: Namespace,
): NamedLink {
  const mac = vethMac(owner);
  for (let attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
    const port: LinkSpec = { name: vethName(mac, attempt), mac, mtu: podEnd.mtu };
    const veth = tryToCreate(host, port, bridge, podEnd, namespace);
    if (veth !== undefined) return veth;
    refuseNameInUse(namespace, podEnd.name, port.name);
    const rival = linkByName(host, port.name);
    if (rival !== undefined && !isVethOf(rival, owner, mac)) continue;
    if (rival !== undefined) removeOldVeth(host, rival, owner);
    const successor = tryToCreate(host, port, bridge, podEnd, namespace);
    if (successor !== undefined) return successor;
  }
  throw new CniError(TRY_AGAIN_LATER, "failed to make veth pair: its names are taken", "start the pod with a new id");
}

export function configurePort(host: Netlink, config: BridgeConfig, bridge: Link, veth: NamedLink): void {
  // A pod must not be able to advertise itself as the host's router.
  trySysctl(`ipv6/conf/${veth.name}/accept_ra`, "0");
  setPortVlans(host, bridge, veth, config.vlans);
}
