// Starts the operator's tool. The image also has it under the name `cp`, which flannel's manifest and chart run.
import { basename } from "node:path";
import { commandLine } from "../src/sys/outside-text.ts";
import { runAsCp } from "../src/tool/commands/cp.ts";
import { runTool } from "../src/tool/program.ts";

const words = commandLine();
if (basename(words[0] ?? "") === "cp") process.exit(runAsCp(words.slice(1)));
runTool(words.slice(1));
