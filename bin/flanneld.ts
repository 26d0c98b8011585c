// The daemon. In the image it is also `install-conf`, which flannel's own manifest runs.
import { basename } from "node:path";
import { CONVERT_YAML } from "../src/cluster/kubeconfig.ts";
import { printYamlAsJson } from "../src/cluster/yaml-to-json.ts";
import { runInstallConf } from "../src/daemon/install-conf.ts";
import { runDaemon } from "../src/daemon/main.ts";
import { commandLine } from "../src/sys/outside-text.ts";

const words = commandLine();
if (basename(words[0] ?? "") === "install-conf") process.exit(runInstallConf(words.slice(1)));
if (words[1] === CONVERT_YAML) printYamlAsJson(words[2] ?? "");
else process.exit(runDaemon(words.slice(1)));
