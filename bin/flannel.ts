// The plugin. The name that it is run under picks which one it is.
import { type Plugin, serve } from "../src/cni/serve.ts";
import { bridgePlugin, observeHost } from "../src/plugins/bridge/plugin.ts";
import { flannelPlugin } from "../src/plugins/flannel/plugin.ts";
import { hostLocalPlugin } from "../src/plugins/host-local/plugin.ts";
import { baseName } from "../src/sys/files.ts";
import { commandLine } from "../src/sys/outside-text.ts";

function pluginNamed(name: string): Plugin {
  if (name === "bridge") return bridgePlugin();
  if (name === "host-local") return hostLocalPlugin(observeHost);
  return flannelPlugin();
}

process.exit(serve(pluginNamed(baseName(commandLine()[0] ?? ""))));
