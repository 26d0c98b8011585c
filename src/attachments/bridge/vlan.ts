// The VLANs of a bridge port.
import type { Vlans } from "../../config/vlans.ts";
import { addNativeVlan, addTaggedVlans, deleteVlan } from "../../netlink/route/link-requests.ts";
import type { Link, NamedLink } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { ENOENT } from "../../sys/errno.ts";

/** Sets a port's VLANs. It can be repeated. */
export function setPortVlans(host: Netlink, bridge: Link, port: NamedLink, vlans: Vlans): void {
  if (vlans.access === 0 && vlans.trunk.length === 0) return;
  const operation = `set the VLANs of ${port.name}`;
  if (!vlans.preservesDefault && bridge.defaultVlan !== 0 && bridge.defaultVlan !== vlans.access) {
    host.changeUnless(ENOENT, operation, deleteVlan(port.index, bridge.defaultVlan));
  }
  if (vlans.access !== 0) host.change(operation, addNativeVlan(port.index, vlans.access));
  for (const { first, last } of vlans.trunk) host.change(operation, addTaggedVlans(port.index, first, last));
  if (vlans.access === 0) host.change(operation, addNativeVlan(port.index, 1));
}
