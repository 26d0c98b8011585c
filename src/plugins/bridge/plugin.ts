// The plugins that run under the names bridge and host-local.
import { VethInventory } from "../../attachments/veth-inventory.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { mergeResults } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { type AddressesInUse, noAddressesInUse } from "../../ipam/addresses-in-use.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { SystemError } from "../../sys/errno.ts";
import { VERSION } from "../../version.ts";
import { Attach } from "./add.ts";
import { runtimeCaller } from "./caller.ts";
import { check } from "./check.ts";
import { detach } from "./del.ts";
import { collectGarbage } from "./gc.ts";
import { status } from "./status.ts";

export function bridgePlugin(): Plugin {
  const caller = runtimeCaller();
  return {
    about: `CNI bridge plugin flannelette ${VERSION}`,
    add: (call) => {
      const previous = previousResult(call.conf);
      using attach = new Attach(call, caller);
      return mergeResults(previous, attach.run());
    },
    del: (call) => detach(call, caller),
    check: (call) => {
      check(call, caller);
    },
    gc: (call) => {
      collectGarbage(call, caller);
    },
    status: (call) => {
      status(call, caller);
    },
  };
}

/** For host-local, which has no bridge, and must work where netlink is closed to it. */
export function observeHost(): AddressesInUse {
  try {
    using host = openNetlink(NETLINK_ROUTE);
    return new VethInventory(host, 0).addressesInUse("");
  } catch (error) {
    if (error instanceof SystemError) return noAddressesInUse();
    throw error;
  }
}
