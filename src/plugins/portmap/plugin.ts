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
    // STATUS always passes, since a failure would also evict the pods that have no host port.
    status: (_call) => {},
  };
}
