// bridge's DEL and GC. DEL needs neither the namespace nor a valid config, and removes only what its attachment owns.
import type { BridgeRole } from "../../attachments/bridge/role.ts";
import { HostNetwork } from "../../attachments/host-network.ts";
import { planFromAlias, planBySearch, FoundOwner } from "../../attachments/plan-teardown.ts";
import { reclaimDead, removeLeaselessOwners } from "../../attachments/reclaim.ts";
import type { TeardownReason } from "../../attachments/resource-kinds.ts";
import { type TeardownPlan, teardown } from "../../attachments/teardown.ts";
import { removeUnlisted } from "../../attachments/unlisted.ts";
import { parseAlias } from "../../attachments/veths/alias.ts";
import { findVethOf } from "../../attachments/veths/identity.ts";
import type { Call } from "../../cni/call.ts";
import { forwardGc, runPlugin } from "../../cni/delegate.ts";
import { runAll } from "../../cni/steps.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { externalIpamOf } from "../../config/bridge.ts";

function planDel(host: HostNetwork, call: Call): TeardownPlan {
  const owner = call.attachment;
  const reason: TeardownReason = call.verb === "GC" ? "unlisted" : "DEL";
  const veth = findVethOf(host.socket, owner);
  const alias = veth === undefined ? undefined : parseAlias(veth.alias);
  if (reason === "DEL" && veth !== undefined && alias !== undefined && alias.listsAddresses) {
    return planFromAlias(owner, veth, alias);
  }
  return planBySearch(host, reason, [new FoundOwner(host, owner, veth, call.netns)]);
}

/** Deletes the pod, and returns the addresses that it is known to have had. */
export function del(call: Call, role: BridgeRole): string[] {
  using host = new HostNetwork(call.conf, role.savedConfigs);
  const plan = planDel(host, call);
  const released = teardown(host, plan);
  removeLeaselessOwners(host);
  const externalIpam = host.files === undefined ? externalIpamOf(call.conf) : undefined;
  // An external IPAM plugin frees by name, so it would free the address of a new ADD that has overtaken us.
  if (externalIpam !== undefined && !host.isReadded(call.attachment)) runPlugin(externalIpam, "DEL", call);
  const addresses = plan.alias === undefined ? released.map((lease) => lease.address) : plan.addresses;
  return addresses.map((address) => address.text);
}

/** Removes everything of this network that the runtime's list leaves out. Without a list, it removes only dead pods. */
export function gc(call: Call, role: BridgeRole): void {
  const valid = validAttachments(call.conf);
  const externalIpam = externalIpamOf(call.conf);
  using host = new HostNetwork(call.conf, role.savedConfigs);
  runAll([
    () => {
      if (valid !== undefined) removeUnlisted(host, valid);
    },
    // A lease that names nobody can be neither listed nor unlisted.
    () => void reclaimDead(host, (lease) => valid === undefined || lease.owner.containerId === ""),
    () => {
      if (externalIpam !== undefined) forwardGc(externalIpam, call);
    },
  ]);
}
