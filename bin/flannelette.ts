// Starts the operator's tool. The image also has it under the name `cp`, which flannel's manifest and chart run, and a
// release under the name by which kubectl finds a plugin.
import { basename } from "node:path";
import { CONVERT_YAML } from "../src/cluster/kubeconfig.ts";
import { printYamlAsJson } from "../src/cluster/yaml-to-json.ts";
import { commandLine } from "../src/sys/outside-text.ts";
import { runAsCp } from "../src/tool/commands/cp.ts";
import { runAsKubectlPlugin, runTool } from "../src/tool/program.ts";

const words = commandLine();
const name = basename(words[0] ?? "");
if (name === "cp") process.exit(runAsCp(words.slice(1)));
if (words[1] === CONVERT_YAML) printYamlAsJson(words[2] ?? "");
else if (name === "kubectl-flannelette") runAsKubectlPlugin(words.slice(1));
else runTool(words.slice(1));
