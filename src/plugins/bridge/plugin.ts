// The plugin that runs under the name bridge, and inside flannel as its delegate.
import { bridgeFullAdvice, MAX_PORTS } from "../../attachments/bridge/device.ts";
import type { BridgeRole } from "../../attachments/bridge/role.ts";
import { banner } from "../../cni/banner.ts";
import type { Call } from "../../cni/call.ts";
import { forwardStatus } from "../../cni/delegate.ts";
import { warn } from "../../cni/messages.ts";
import { BUILT_IN_IPAM } from "../../cni/plugin-names.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { resultAfter } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { parseBridgeConfig } from "../../config/bridge.ts";
import { parseIpamConfig } from "../../config/host-local.ts";
import { warnOfFullRanges } from "../../ipam/lease-checks.ts";
import { linkByName, listLinks } from "../../netlink/route/link.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { SystemError } from "../../sys/errno.ts";
import { add } from "./add.ts";
import { check } from "./check.ts";
import { del, gc } from "./del.ts";

function warnOfFullBridge(name: string): void {
  try {
    using host = openNetlink(NETLINK_ROUTE);
    const index = linkByName(host, name)?.index;
    if (index === undefined) return;
    if (listLinks(host).links.filter((link) => link.master === index).length >= MAX_PORTS) warn(bridgeFullAdvice(name));
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    warn(error.message);
  }
}

/** Only warns of a full bridge or range, since an error makes the node NotReady and evicts its healthy pods. */
function status(call: Call, role: BridgeRole): void {
  const config = parseBridgeConfig(call.conf, role.optionsPath);
  if (config.ipamType === BUILT_IN_IPAM) warnOfFullRanges(parseIpamConfig(call.conf));
  else if (config.ipamType !== "") forwardStatus(config.ipamType, call);
  warnOfFullBridge(config.bridge);
}

export function bridgePlugin(role: BridgeRole): Plugin {
  return {
    about: banner("bridge"),
    add: (call) => resultAfter(previousResult(call.conf), add(call, role)),
    del: (call) => del(call, role),
    check: (call) => check(call, role),
    gc: (call) => gc(call, role),
    status: (call) => status(call, role),
  };
}
