// The plugin that runs under the name firewall.
import { banner } from "../../cni/banner.ts";
import { FIREWALL } from "../../cni/plugin-names.ts";
import type { Plugin } from "../../cni/serve.ts";
import { addFirewall, checkFirewall } from "./add.ts";
import { delFirewall, gcFirewall } from "./del.ts";

export function firewallPlugin(): Plugin {
  return {
    about: banner(FIREWALL),
    add: addFirewall,
    del: delFirewall,
    check: checkFirewall,
    gc: gcFirewall,
    // STATUS always passes. A failure would make the node NotReady for as long as firewalld restarts.
    status: (_call) => {},
  };
}
