// The plugin. The name that it is run under picks which one it is.
import { serve } from "../src/cni/serve.ts";
import { pluginNamed } from "../src/plugins/registry.ts";
import { baseName } from "../src/sys/files.ts";
import { commandLine } from "../src/sys/outside-text.ts";

process.exit(serve(pluginNamed(baseName(commandLine()[0] ?? ""))));
