import { CNI_PATH, type TestNode } from "./node.ts";

/**
 * Installs a plugin that notes how it was called and gives prepared answers, for what no real plugin shows: the exact
 * input of a delegate, and the verbs that Debian's plugins are too old for. Unprepared verbs succeed silently.
 */
export function scriptedPlugin(node: TestNode, name: string, directory = CNI_PATH) {
  const home = `/run/scripted${directory}/${name}`;
  node.write(`${home}/calls`, "");
  node.write(
    `${directory}/${name}`,
    `#!/bin/sh
    { printf '%s\\t' "$CNI_COMMAND" "$CNI_CONTAINERID" "$CNI_NETNS" "$CNI_IFNAME" "$CNI_ARGS" "$CNI_PATH"
      /bin/cat; printf '\\0'; } >>${home}/calls
    [ ! -e "${home}/$CNI_COMMAND" ] || . "${home}/$CNI_COMMAND"\n`,
    0o755,
  );

  const on = (verb: string, script: string) => node.write(`${home}/${verb}`, script);
  const print = (value: object) => `/bin/cat <<'END'\n${JSON.stringify(value)}\nEND\n`;
  const calls = () =>
    node
      .read(`${home}/calls`)
      .split("\0")
      .slice(0, -1)
      .map((call) => {
        const [verb, id, netns, ifname, args, path, ...rest] = call.split("\t");
        const stdin = rest.join("\t");
        return { verb, id, netns, ifname, args, path, stdin, config: JSON.parse(stdin) };
      });
  return {
    /** Runs a shell script for a verb. */
    on,
    answers: (result: object) => on("ADD", print(result)),
    refuses: (verb: string, error: object) => on(verb, `${print(error)}exit 1`),
    calls,
    verbs: () => calls().map((call) => call.verb),
  };
}
