// The plugin. The name that it is run under picks which one it is.
import { basename } from "node:path";
import { serve } from "../src/cni/serve.ts";
import { pluginNamed } from "../src/plugins/registry.ts";
import { commandLine } from "../src/sys/outside-text.ts";

process.exit(serve(pluginNamed(basename(commandLine()[0] ?? ""))));
