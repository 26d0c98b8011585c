// The plugin. The name that it is run under picks which one it is.
import { bridgePlugin, observeHost } from "../src/bridge/plugin.ts";
import { type Plugin, serve } from "../src/cni/serve.ts";
import { flannelPlugin } from "../src/flannel/plugin.ts";
import { hostLocalPlugin } from "../src/ipam/host-local.ts";
import { baseName } from "../src/sys/paths.ts";
import { commandLine } from "../src/sys/text.ts";

function pluginNamed(name: string): Plugin {
  if (name === "bridge") return bridgePlugin();
  if (name === "host-local") return hostLocalPlugin(observeHost);
  return flannelPlugin();
}

process.exit(serve(pluginNamed(baseName(commandLine()[0] ?? ""))));
