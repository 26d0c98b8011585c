// The plugin that runs under the name tuning.
import { banner } from "../../cni/banner.ts";
import { TUNING } from "../../cni/plugin-names.ts";
import type { Plugin } from "../../cni/serve.ts";
import { addTuning, checkTuning } from "./add.ts";
import { delTuning, gcTuning } from "./del.ts";

export function tuningPlugin(): Plugin {
  return {
    about: banner(TUNING),
    add: addTuning,
    del: delTuning,
    check: checkTuning,
    gc: gcTuning,
    status: (_call) => {},
  };
}
