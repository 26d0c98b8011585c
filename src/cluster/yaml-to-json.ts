// Reads YAML with the `yaml` package. That needs the embedded JavaScript engine, whose megabytes the watcher would keep
// for good, so the daemon runs its own file again for the conversion. No other file of the daemon may use the engine.
// The tool does the same, so that its other commands need not load the package.
import { MAX_YAML_BYTES } from "./kubeconfig.ts";
import { readText } from "../sys/files.ts";
import { writeStderr, writeStdout } from "../sys/process.ts";

/** Returns at once. The process ends when the conversion has. */
export function printYamlAsJson(path: string): void {
  const text = readText(path, MAX_YAML_BYTES);
  void import("yaml").then((yaml) => {
    try {
      // Kubernetes lets the last of two equal keys win.
      writeStdout(JSON.stringify(yaml.parse(text, { merge: true, uniqueKeys: false, logLevel: "error" })));
      process.exit(0);
    } catch (error) {
      writeStderr(placeIn(error instanceof Error ? error.message : ""));
      process.exit(1);
    }
  });
}

/** Takes "line 3, column 5" out of the package's message. The rest quotes the text, which may be a key or a token. */
function placeIn(message: string): string {
  const firstLine = message.split("\n")[0] ?? "";
  const parts = firstLine.split(" at line ");
  return parts.length < 2 ? "an alias has no anchor" : `line ${(parts.pop() ?? "").split(":").join("")}`;
}
