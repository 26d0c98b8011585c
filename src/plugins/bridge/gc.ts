// GC: with a list, everything of this network that is not on it goes. Without one, only what is proven dead.
import { HostNetwork } from "../../attachments/host-network.ts";
import { reclaimDead } from "../../attachments/reclaim.ts";
import { removeUnlisted } from "../../attachments/unlisted.ts";
import type { Call } from "../../cni/call.ts";
import { forwardGc } from "../../cni/delegate.ts";
import { runAll } from "../../cni/steps.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { externalIpamOf } from "../../config/bridge.ts";
import type { BridgeRole } from "../../attachments/bridge/role.ts";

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
