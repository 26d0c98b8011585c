// The plugin that runs under the name bandwidth.
import { banner } from "../../cni/banner.ts";
import type { Plugin } from "../../cni/serve.ts";
import { collectIfbs, unshape } from "./del.ts";
import { checkShaping, shape } from "./shape.ts";

export function bandwidthPlugin(): Plugin {
  return {
    about: banner("bandwidth"),
    add: shape,
    del: unshape,
    check: checkShaping,
    gc: collectIfbs,
    status: (_call) => {},
  };
}
