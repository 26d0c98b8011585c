// Builds the operator's tool, with an engine for its npm packages.
import { compile } from "./scriptc.ts";

export const TOOL = "bin/flannelette.ts";

export function compileTool(output: string, env = process.env): Promise<void> {
  return compile({ entry: TOOL, output, dynamic: true, env });
}
