// Builds the plugin, which has no JavaScript engine.
import { compile, requirePluginSize } from "./scriptc.ts";

export const PLUGIN = "bin/flannel.ts";

export async function compilePlugin(output: string, env = process.env): Promise<void> {
  await compile({ entry: PLUGIN, output, env });
  requirePluginSize(output);
}
