// DEL. It needs neither the namespace nor a valid config, and removes only what its attachment owns.
import { remainsByAlias, searchForRemains, Traces } from "../../attachments/find-remains.ts";
import { HostNetwork } from "../../attachments/host-network.ts";
import { removeLeaselessOwners } from "../../attachments/reclaim.ts";
import type { Occasion } from "../../attachments/resource-kinds.ts";
import { type Remains, teardown } from "../../attachments/teardown.ts";
import { parseAlias } from "../../attachments/veths/alias.ts";
import { findVethOf } from "../../attachments/veths/identity.ts";
import type { Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { externalIpamOf } from "../../config/bridge.ts";
import type { BridgeRole } from "../../attachments/bridge/role.ts";

function findRemains(host: HostNetwork, call: Call): Remains {
  const owner = call.attachment;
  const occasion: Occasion = call.verb === "GC" ? "unlisted" : "DEL";
  const veth = findVethOf(host.socket, owner);
  const alias = veth === undefined ? undefined : parseAlias(veth.alias);
  if (occasion === "DEL" && veth !== undefined && alias !== undefined && alias.listsAddresses) {
    return remainsByAlias(owner, veth, alias);
  }
  return searchForRemains(host, occasion, [new Traces(host, owner, veth, call.netns)]);
}

/** Returns the addresses that the pod had, as far as they are known. */
export function del(call: Call, role: BridgeRole): string[] {
  using host = new HostNetwork(call.conf, role.savedConfigs);
  const remains = findRemains(host, call);
  const released = teardown(host, remains);
  removeLeaselessOwners(host);
  const externalIpam = host.files === undefined ? externalIpamOf(call.conf) : undefined;
  // An external IPAM plugin frees by name, so it would free the address of a new ADD that has overtaken us.
  if (externalIpam !== undefined && !host.isBack(call.attachment)) runPlugin(externalIpam, "DEL", call);
  const addresses = remains.alias === undefined ? released.map((lease) => lease.address) : remains.addresses;
  return addresses.map((address) => address.text);
}
