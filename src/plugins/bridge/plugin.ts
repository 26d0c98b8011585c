// The plugin that runs under the name bridge, and inside flannel as its delegate.
import type { BridgeRole } from "../../attachments/bridge/role.ts";
import { banner } from "../../cni/banner.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { resultAfter } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { add } from "./add.ts";
import { check } from "./check.ts";
import { del, gc } from "./del.ts";
import { status } from "./status.ts";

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
