// The plugin that runs under the name bandwidth.
import { banner } from "../../cni/banner.ts";
import type { Plugin } from "../../cni/serve.ts";
import { shape } from "./add.ts";
import { checkShaping } from "./check.ts";
import { collectIfbs, unshape } from "./del.ts";

export function bandwidthPlugin(): Plugin {
  return {
    about: banner("bandwidth"),
    add: (call) => shape(call),
    del: (call): string[] => {
      unshape(call);
      return [];
    },
    check: (call) => {
      checkShaping(call);
    },
    gc: (call) => {
      collectIfbs(call);
    },
    status: (_call) => {},
  };
}
