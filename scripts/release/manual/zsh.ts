// Completion for zsh, as a function for a directory on its fpath.
import type { CommandOutline, OptionOutline } from "./outline.ts";

const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
/** Brackets and colons are the syntax of _arguments. */
const escaped = (text: string): string => text.replace(/[\\[\]:]/g, "\\$&");

function valueAction({ value, choices }: OptionOutline): string {
  if (value === "dir") return "_files -/";
  if (value === "file") return "_files";
  return choices.length > 0 ? `(${choices.join(" ")})` : " ";
}

function specsOf(option: OptionOutline): string[] {
  const help = `[${escaped(option.description)}]`;
  const rest = option.value === "" ? help : `=${help}:${escaped(option.value)}:${valueAction(option)}`;
  return option.names.map((name) => quoted(`${option.isRepeatable ? "*" : ""}${name}${rest}`));
}

function armOf({ name, options }: CommandOutline): string {
  if (name === "help") return "  help) _describe command subcommands ;;";
  return `  ${name})\n    ${["_arguments", ...options.flatMap(specsOf)].join(" \\\n      ")}\n    ;;`;
}

export function zshCompletion(tool: CommandOutline): string {
  return `#compdef ${tool.name}

local -a subcommands=(
${tool.commands.map(({ name, description }) => `  ${quoted(`${name}:${description}`)}`).join("\n")}
)

if ((CURRENT == 2)); then
  ${["_arguments", ...tool.options.flatMap(specsOf), quoted("1:command:{_describe command subcommands}")].join(" \\\n    ")}
  return
fi

shift words
((CURRENT--))
case $words[1] in
${tool.commands.map(armOf).join("\n")}
esac
`;
}
