// The operator's tool.
import { runTool } from "../src/cli/program.ts";
import { commandLine } from "../src/sys/text.ts";

runTool(commandLine().slice(1));
