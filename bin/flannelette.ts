// The operator's tool.
import { commandLine } from "../src/sys/outside-text.ts";
import { runTool } from "../src/tool/program.ts";

runTool(commandLine().slice(1));
