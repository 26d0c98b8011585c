// The plugin that runs under the name bridge, and inside flannel as its delegate.
import { previousResult } from "../../cni/result-parse.ts";
import { mergeResults } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { VERSION } from "../../version.ts";
import { add } from "./add.ts";
import { check } from "./check.ts";
import { del } from "./del.ts";
import { gc } from "./gc.ts";
import type { BridgeRole } from "./role.ts";
import { status } from "./status.ts";

export function bridgePlugin(role: BridgeRole): Plugin {
  return {
    about: `CNI bridge plugin flannelette ${VERSION}`,
    add: (call) => mergeResults(previousResult(call.conf), add(call, role)),
    del: (call) => del(call, role),
    check: (call) => {
      check(call, role);
    },
    gc: (call) => {
      gc(call, role);
    },
    status: (call) => {
      status(call, role);
    },
  };
}
