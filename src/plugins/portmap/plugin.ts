// The plugin that runs under the name portmap.
import { banner } from "../../cni/banner.ts";
import type { Plugin } from "../../cni/serve.ts";
import { addPortmap } from "./add.ts";
import { checkPortmap } from "./check.ts";
import { delPortmap, gcPortmap } from "./del.ts";

export function portmapPlugin(): Plugin {
  return {
    about: banner("portmap"),
    add: addPortmap,
    del: delPortmap,
    check: checkPortmap,
    gc: gcPortmap,
    // Whether host ports can be served has no bearing on pods without them, and a failed STATUS would evict them all.
    status: (_call) => {},
  };
}
